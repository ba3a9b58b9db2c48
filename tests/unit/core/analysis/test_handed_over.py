"""Files as people hand them over: compressed, linked, or in archives."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import shutil
import struct
import tarfile
import tempfile
import zipfile

import pytest

import rankscope
from rankscope import UserError
from rankscope.analysis import scratch
from rankscope.trace.readers.compression import zstd
from tests.fakes import ascend_profile, nsys_export, xspace
from tests.fakes.lockstep import timeline

PACKERS = {"gz": gzip.compress, "zst": zstd.compress, "xz": lzma.compress, "bz2": bz2.compress}
STEPS = timeline(2, steps=5, backward={1: 25})
LOG = (
    b'[rank1]: Traceback (most recent call last):\n[rank1]:   File "train.py", line 7, in main\n[rank1]: KeyError: 3\n'
)


def kineto(rank):
    names = {"backward": "aten::mm", "all_reduce": "gloo:all_reduce", "optimizer": "Optimizer.step#SGD.step"}
    events = [
        {"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": start, "dur": end - start}
        for step in STEPS[rank]
        for part, name in names.items()
        for start, end in [step[part]]
    ]
    return json.dumps({"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events}).encode()


TRACES = {f"job/rank{rank}.json": kineto(rank) for rank in range(2)}


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


def put(folder, files):
    for name, body in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(body)
    return folder


def tar_of(files, *more):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for entry in more:
            archive.addfile(entry)
        for name, body in files.items():
            archive.addfile(header(name, size=len(body)), io.BytesIO(body))
    return stream.getvalue()


def header(name, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry


def zip_of(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return stream.getvalue()


def slow_rank(result):
    [straggler] = (finding for finding in result.findings if finding.type == "Straggler")
    assert len(result.ranks) == 2
    return straggler.rank


def write_xla(folder):
    for rank, steps in enumerate(STEPS):
        planes = xspace.tpu(steps), xspace.host(steps)
        put(folder, {f"rank{rank}.xplane.pb": b"".join(part for plane in planes for part in plane.parts())})


WRITERS = {
    "kineto": lambda folder: put(folder, TRACES),
    "xla": write_xla,
    "nsys": lambda folder: nsys_export.write(folder / "job.sqlite", STEPS),
    "ascend": lambda folder: ascend_profile.write(folder, STEPS),
    "ascend-db": lambda folder: ascend_profile.write(folder, STEPS, "db"),
}


@pytest.mark.parametrize("archive", ["zip", "gztar"])
@pytest.mark.parametrize("format", WRITERS)
def test_every_format_is_read_from_an_archive_and_through_a_link(tmp_path, format, archive):
    for name in "job", "links":
        (tmp_path / name).mkdir()
    WRITERS[format](tmp_path / "job")
    (tmp_path / "links/latest").symlink_to("../job")
    packed = shutil.make_archive(tmp_path / "packed", archive, tmp_path, "job")
    plain, *others = (rankscope.analyze(place) for place in (tmp_path / "job", tmp_path / "links", packed))
    for other in others:
        assert slow_rank(other) == 1 and [rank.digest for rank in other.ranks] == [rank.digest for rank in plain.ranks]


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("format", WRITERS)
def test_every_format_is_read_in_every_compression(tmp_path, format, suffix):
    WRITERS[format](tmp_path)
    (tmp_path / "kernel_details.csv").write_text("name,us")
    plain = rankscope.analyze(tmp_path)
    for file in [file for file in tmp_path.rglob("*") if file.is_file()]:
        file.with_name(f"{file.name}.{suffix}").write_bytes(PACKERS[suffix](file.read_bytes()))
        file.unlink()
    packed = rankscope.analyze(tmp_path)
    assert slow_rank(packed) == 1 and [rank.digest for rank in packed.ranks] == [rank.digest for rank in plain.ranks]
    assert len(packed.notes) == len(plain.notes)


def test_a_stream_that_is_cut_off_is_read_as_far_as_it_goes(tmp_path):
    whole = kineto(0)
    put(tmp_path, {"a.json.zst": zstd.compress(whole[:-200]) + zstd.compress(whole[-200:])[:-9], "b.xz": b"\xfd7zXZ"})
    result = rankscope.analyze(tmp_path)
    assert result.ranks[0].digest.damaged and result.ranks[0].digest.steps >= 2
    assert any("b.xz cannot be read: it is cut off" in note for note in result.notes)


def test_links_are_followed_once_and_what_is_left_out_is_named(tmp_path):
    put(tmp_path, {"far/trace.json": kineto(1), "job/a/trace.json": kineto(0), "job/more.7z": b"7z\xbc\xaf"})
    for name, target in {
        "b": "../far",
        "again": "a",
        "a/loop": "..",
        "up": "..",
        "gone": "absent",
        "self": "self",
    }.items():
        (tmp_path / "job" / name).symlink_to(target)
    result = rankscope.analyze(tmp_path / "job")
    assert [os.path.relpath(rank.file, tmp_path) for rank in result.ranks] == ["job/a/trace.json", "job/b/trace.json"]
    assert [name for name in ("up", "gone", "self", "more.7z") if f"job/{name}" not in " ".join(result.notes)] == []


ARCHIVES = {"t.zip": zip_of, "t.tar": tar_of} | {
    f"t.tar.{suffix}": lambda files, pack=pack: pack(tar_of(files)) for suffix, pack in PACKERS.items()
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_read_named_or_in_a_folder_and_its_members_keep_their_names(tmp_path, name):
    of_macos = {"__MACOSX/job/._rank0.json": b"\0\5\x16\7", "job/._rank1.json": b"\0\5\x16\7"}
    put(tmp_path, {name: ARCHIVES[name](TRACES | of_macos | {"job/config.json": b"{}"})})
    for named in tmp_path / name, tmp_path:
        result = rankscope.analyze(named)
        assert slow_rank(result) == 1 and result.ranks[1].file == f"{tmp_path / name}/job/rank1.json"
        assert [note.split()[0] for note in result.notes if "skipped" in note] == [f"{tmp_path / name}/job/config.json"]
        assert "rankscope-" not in result.to_html().replace(str(tmp_path), "")


def test_archives_are_compared_and_serve_as_baselines(tmp_path):
    put(tmp_path, {"a.zip": zip_of({"node0.tgz": gzip.compress(tar_of(TRACES))}), "b": tar_of(TRACES)})
    assert rankscope.compare(tmp_path / "a.zip", tmp_path / "b").verdict.startswith("no regression")
    assert rankscope.analyze(tmp_path / "b", baseline=tmp_path / "a.zip").comparison.step.change_us == 0


def test_an_archive_beside_its_own_files_adds_no_rank(tmp_path):
    result = rankscope.analyze(put(tmp_path, TRACES | {"job.zip": zip_of(TRACES)}))
    assert slow_rank(result) == 1 and any("lie beside it" in note for note in result.notes)
    assert not any("More than one" in note for note in result.notes)


def test_logs_and_dumps_are_found_in_an_archive(tmp_path):
    put(tmp_path, {"logs.zip": zip_of({"out/train.log.zst": zstd.compress(LOG)})})
    [finding] = rankscope.analyze(tmp_path / "logs.zip").findings
    assert finding.rank == 1 and "KeyError" in finding.message and "logs.zip/out/train.log.zst" in finding.evidence
    put(tmp_path, {"dumps.tar": tar_of({"trace_0": b'{"pg_status": ', "trace": b'{"pg_status": {}}'})})
    with pytest.raises(UserError, match=r"dumps\.tar/trace is a dump whose name"):
        rankscope.analyze(tmp_path / "dumps.tar")


def test_no_member_is_written_outside_its_folder(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    climbing = "../" * 12 + str(outside / "climbed.json")
    links = (
        header("way", type=tarfile.SYMTYPE, linkname=str(outside)),
        header("hard.json", type=tarfile.LNKTYPE, linkname=climbing),
    )
    members = TRACES | {climbing: b"x", "way/linked.txt": b"x", str(outside / "absolute.txt"): b"x"}
    put(tmp_path, {"t.tar": tar_of(members, *links), "t.zip": zip_of(members | {"..\\..\\back.txt": b"x"})})
    for name, words in ("t.tar", ["lead outside", "links or devices: way, hard.json"]), ("t.zip", ["back.txt"]):
        result = rankscope.analyze(tmp_path / name)
        assert slow_rank(result) == 1 and all(word in " ".join(result.notes) for word in words)
    assert not list(outside.iterdir())


def with_stated_size(archive, size):
    at = archive.rindex(b"PK\1\2") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda: header("a.json", size=1 << 40).tobuf(), "200 times its size"),
        (lambda: header("long", size=1 << 32, type=tarfile.GNUTYPE_LONGNAME).tobuf(), "header that claims"),
        (lambda: with_stated_size(zip_of({"a.json": b"{}"}), 1 << 31), "200 times its size"),
        (lambda: with_stated_size(zip_of({"a.json": bytes(1 << 22)}), 10), "Bad CRC"),
        (lambda: zip_of({f"{at}.json": b"" for at in range(21)}), "more files than the limit of 20"),
        (lambda: tar_of({f"{at}.json": b"" for at in range(21)}), "more files than the limit of 20"),
        (lambda: zip_of({"a.json": bytes(1 << 19), "b.json": bytes(1 << 20)}), "more than the limit of 1 MiB"),
        (lambda: zip_of(TRACES)[:-30], "not an archive that can be read: it is cut off"),
        (lambda: zip_of({"b.zip": zip_of({"c.zip": zip_of(TRACES)})}), r"t/b\.zip/c\.zip lies inside 2 archives"),
    ],
)
def test_an_archive_past_a_limit_or_with_false_headers_is_refused(tmp_path, monkeypatch, body, cause):
    monkeypatch.setattr(scratch, "MAX_FILES", 20)
    monkeypatch.setattr(scratch, "MAX_BYTES", 1 << 20)
    with pytest.raises(UserError, match=cause):
        rankscope.analyze(put(tmp_path, {"t": body()}) / "t")


def test_a_tar_that_is_cut_off_gives_what_it_has(tmp_path):
    whole = tar_of(TRACES | {"last.bin": bytes(200_000)})
    result = rankscope.analyze(put(tmp_path, {"t.tar": whole[:-100_000]}) / "t.tar")
    assert slow_rank(result) == 1 and "t.tar could not be read to its end" in " ".join(result.notes)


def test_two_profilers_traces_in_one_folder_are_not_ranks_of_one_job(tmp_path):
    alone = rankscope.analyze(put(tmp_path, TRACES))
    nsys_export.write(tmp_path / "job/report.sqlite", timeline(1, steps=5))
    mixed = rankscope.analyze(tmp_path)
    assert (mixed.verdict, len(mixed.ranks)) == (alone.verdict, 2)
    assert any("Those of Nsight Systems are left out" in note and "report.sqlite" in note for note in mixed.notes)


def test_a_guessed_rank_is_told_by_its_pid_where_a_file_holds_several(tmp_path):
    nsys_export.write(tmp_path / "report.sqlite", STEPS)
    [note] = (note for note in rankscope.analyze(tmp_path).notes if "inferred" in note)
    assert len(set(re.findall(r"PID (\d+) in \S+report.sqlite as rank", note))) == 2
