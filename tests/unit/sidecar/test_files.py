import gzip
import os
from pathlib import Path

import pytest

from rankscope.storage.location import is_safe_name
from rankscope_sidecar.collectors.files.matching import last_changes, matches, wanted
from rankscope_sidecar.files.untrusted import Version, open_regular
from rankscope_sidecar.upload.object_names import safe_name
from tests.unit.sidecar.collecting import Collecting

TRACE = b"""{"schemaVersion": 1, "distributedInfo": {"rank": 2, "world_size": 4}, "traceEvents": [
{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 77, "tid": 77, "ts": 1, "dur": 5}], "traceName": "t"}"""


@pytest.fixture
def write(folder, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_OUTPUT_FOLDERS", f"trainer={folder}")

    def write(name, data=b"data"):
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    return write


def files(**options):
    return Collecting("files", {"settle": "1s", "timeout": "2s"} | options)


@pytest.mark.parametrize(
    ("path", "glob", "expected"),
    [
        ("a/b.json", "**", True),
        ("a/b.json", "*.json", False),
        ("b.json", "**/*.json", True),
        ("a/b/c.json", "./a/**/*.json", True),
        ("PROF_1/device_0/data", "PROF_*", True),
        ("a/b", "../**", False),
    ],
)
def test_globs(path, glob, expected):
    assert matches(path, glob) is expected


def test_a_profile_s_folder_settles_as_one_and_a_draft_stands_for_its_file():
    changes = last_changes({"PROF_1/a": Version(1, 1), "PROF_1/b/c": Version(1, 9), "t.json.tmp": Version(1, 5)})
    assert changes["PROF_1/a"] == 9
    assert wanted(changes, ["*.json"], since=0) == ["t.json"]
    assert wanted(changes, ["**"], since=6) == ["PROF_1/a", "PROF_1/b/c"]


def test_any_path_gets_a_safe_name_of_its_own():
    names = {safe_name(path) for path in ("a b", "a?b", "a_b", "é/...", "\udcff", "x/" * 300 + "y")}
    assert len(names) == 6 and all(map(is_safe_name, names))


def test_only_torch_traces_are_gzipped_and_all_are_analysed(write):
    others = {"k.ncu-rep": b"ncu", "host.trace.json.gz": gzip.compress(b"{}"), "h_ascend_pt/trace_view.json": TRACE}
    paths = {write(name, data): data for name, data in (others | {"t.json": TRACE}).items()}
    write("u.json.gz", gzip.compress(TRACE))
    run = files(timeout="1m").run()
    assert run.told == ""
    assert {name: run.stored[f"files/{name}"] for name in others} == others
    assert gzip.decompress(run.stored["files/t.json.gz"]) == gzip.decompress(run.stored["files/u.json.gz"]) == TRACE
    assert {upload.name for upload in run.capture.uploads if upload.digest} == {"files/t.json.gz", "files/u.json.gz"}
    assert [(trainer.pid, trainer.rank) for trainer in run.result.trainers] == [(77, 2)]
    assert not run.capture.spent and all(path.read_bytes() == data for path, data in paths.items())


def test_files_that_are_not_whole_are_left_out(write):
    write("cut.json", TRACE[:-30])
    write("cut.json.gz", gzip.compress(TRACE)[:-9])
    write("whole")
    with write("open.ncu-rep").open("ab"):
        run = files().run()
    assert (list(run.stored), run.outcomes) == (["files/whole"], ["TimedOut"])
    assert "cut.json, cut.json.gz, open.ncu-rep" in run.told


def test_a_file_that_changes_during_its_upload_is_sent_again(write):
    path, run = write("report"), files(timeout="1m")
    run.on_upload = lambda name: path.read_bytes() == b"data" and path.write_bytes(b"more data")
    assert run.run().stored == {"files/report": b"more data"}
    assert [(upload.bytes, upload.damaged) for upload in run.capture.uploads] == [(9, False)]


def test_links_and_pipes_are_never_opened(write, folder, tmp_path):
    (tmp_path / "token").write_text("secret")
    Path(folder, "file").symlink_to(tmp_path / "token")
    Path(folder, "above").symlink_to(tmp_path)
    os.mkfifo(f"{folder}/pipe")
    run = files(timeout="0s").run()
    assert (run.stored, run.outcomes) == ({}, ["Empty"])
    for name in ("file", "above/token", "pipe"):
        with pytest.raises(OSError):
            open_regular(folder, name)


def test_an_ending_pod_delivers_at_once_up_to_the_limit(write):
    for name in "abc":
        write(name)
    run = files(settle="5m", maxFiles=2)
    run.capture.terminating.set()
    assert len(run.run().stored) == 2 and "left out 1 file" in run.told
