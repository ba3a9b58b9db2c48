"""Traces under a bucket's prefix, against real MinIO and the GCS emulator."""

import gzip
import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import rankscope
from rankscope import UserError
from rankscope.analysis import scratch
from rankscope.storage import Location, open_store
from tests.e2e.test_storage import KEYS, minio, with_key  # noqa: F401
from tests.unit.core.analysis.test_handed_over import TRACES, WRITERS, nothing_is_left, slow_rank, tar_of  # noqa: F401


class Prefix:
    def __init__(self, scheme, access):
        self.location, self.endpoint = Location(scheme, "profiles", uuid.uuid4().hex), access.endpoint
        self.store, self.url = open_store(self.location, access), self.location.url

    def put(self, files):
        for name, body in files.items():
            self.store.put(self.location.key(name), body, "application/octet-stream")

    def analyze(self, name=""):
        return rankscope.analyze(self.url + name, endpoint=self.endpoint)

    def command(self, *words):
        program = Path(sys.executable).with_name("rankscope")
        return subprocess.run([program, *words, "--endpoint", self.endpoint], capture_output=True, text=True)


@pytest.fixture(params=["s3", "gs"])
def prefix(request, minio, gcs, tmp_path_factory, monkeypatch):  # noqa: F811
    (key := tmp_path_factory.mktemp("google") / "key.json").write_text(json.dumps(gcs.key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(key))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEYS.access_key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEYS.secret_access_key)
    return Prefix(request.param, minio if request.param == "s3" else with_key(gcs))


@pytest.mark.parametrize("format", WRITERS)
def test_every_format_reads_as_it_does_from_a_folder(prefix, tmp_path, format):
    WRITERS[format](tmp_path)
    prefix.put({str(file.relative_to(tmp_path)): file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()})
    result = prefix.analyze()
    assert slow_rank(result) == 1 and all(rank.file.startswith(prefix.url) for rank in result.ranks)
    assert [rank.digest for rank in result.ranks] == [rank.digest for rank in rankscope.analyze(tmp_path).ranks]


def test_a_prefix_is_a_folder_or_one_object_and_what_is_left_out_is_named(prefix):
    prefix.put(TRACES | {"job/model.safetensors": b"weights", "job-2/rank0.json": TRACES["job/rank0.json"]})
    prefix.put({"all of it.tar.gz": gzip.compress(tar_of(TRACES))})
    result = prefix.analyze("job")
    assert slow_rank(result) == 1 and not any("More than one" in note for note in result.notes)
    assert any("Left out" in note and "model.safetensors" in note for note in result.notes)
    assert [rank.file for rank in prefix.analyze("job/rank1.json").ranks] == [f"{prefix.url}job/rank1.json"]
    assert prefix.analyze("all of it.tar.gz").ranks[1].file == f"{prefix.url}all of it.tar.gz/job/rank1.json"


def test_the_commands_and_compare_take_prefixes(prefix, tmp_path):
    prefix.put(TRACES | {"before.tar": tar_of(TRACES)})
    before, after = f"{prefix.url}before.tar", f"{prefix.url}job"
    assert rankscope.compare(before, after, endpoint=prefix.endpoint).verdict.startswith("no regression")
    done = prefix.command("compare", before, after)
    assert done.returncode == 0 and "no regression" in done.stdout.lower(), done.stderr
    done = prefix.command("analyze", after, "--baseline", before, "--json", "--report", tmp_path / "report.html")
    assert f"{after}/rank1.json" in done.stdout and "Straggler" in (tmp_path / "report.html").read_text(), done.stderr


def test_an_empty_prefix_and_one_past_a_limit_are_refused(prefix, monkeypatch):
    with pytest.raises(UserError, match="and no other file"):
        prefix.analyze()
    prefix.put(TRACES)
    monkeypatch.setattr(scratch, "MAX_FILES", 1)
    with pytest.raises(UserError, match=r"more files than the limit of 1\. Name a prefix"):
        prefix.analyze()
