import hashlib

import pytest

from rankscope.client.fetch.download import download_run
from rankscope.errors import UserError
from rankscope.storage import Location
from rankscope.storage.manifest import Artifact, Manifest
from rankscope.storage.store import NoSuchObject, StorageUnavailable

RUN = Location.parse("s3://profiles/ml/first/run-1/")
PATH = "pods/train-0/trainer-41.pt.trace.json.gz"


class Bucket(dict):
    failure = failure_to_list = None

    def get(self, key):
        return b"".join(self.stream(key))

    def sizes(self, prefix):
        return {key: len(body) for key, body in self.items() if key.startswith(prefix)}

    def stream(self, key):
        if self.failure:
            raise self.failure
        if key not in self:
            raise NoSuchObject(f"There is no {key}.")
        yield from (self[key][:3], self[key][3:])

    def folders(self, prefix):
        if failure := self.failure or self.failure_to_list:
            raise failure
        below = (key.removeprefix(prefix) for key in self if key.startswith(prefix))
        return sorted({key.partition("/")[0] for key in below if "/" in key})


def bucket(path=PATH):
    artifact = Artifact(
        path=path, pod="train-0", collector="torch", bytes=5, sha256=hashlib.sha256(b"trace").hexdigest()
    )
    about = {"namespace": "ml", "name": "first", "run": "run-1", "phase": "Succeeded", "message": ""}
    manifest = Manifest(**about, spec={}, window={}, versions={}, pods=[], artifacts=[artifact])
    return Bucket({RUN.key("manifest.json"): manifest.encode(), RUN.key(path): b"trace"})


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_folder_mirrors_the_run(tmp_path):
    store = bucket()
    download_run(store, RUN, tmp_path / "run")
    assert {RUN.key(path): data for path, data in files(tmp_path / "run").items()} == store


@pytest.mark.parametrize(
    ("store", "complaint"),
    [
        (Bucket(bucket() | {RUN.key(PATH): b"other"}), "checksum"),
        (Bucket(bucket() | {RUN.key("manifest.json"): b"[]"}), "not a Rankscope manifest"),
        (Bucket(), "There is no"),
        (bucket("../outside"), "not a path inside the run"),
    ],
)
def test_a_bad_run_leaves_a_sentence_and_no_file(tmp_path, store, complaint):
    with pytest.raises(UserError, match=complaint):
        download_run(store, RUN, tmp_path / "run")
    assert files(tmp_path) == {}


def test_only_files_that_are_not_whole_are_fetched_again(tmp_path):
    store = bucket()
    download_run(store, RUN, tmp_path)
    (tmp_path / PATH).write_bytes(b"TRACE")
    download_run(store, RUN, tmp_path)
    del store[RUN.key(PATH)]
    download_run(store, RUN, tmp_path)
    assert (tmp_path / PATH).read_bytes() == b"trace"


def test_a_broken_transfer_is_tried_again_and_counted_once(tmp_path):
    breaks = [RUN.key(PATH)]

    class Flaky(Bucket):
        def stream(self, key):
            if key in breaks:
                breaks.clear()
                yield b"tr"
                raise StorageUnavailable("The connection broke.")
            yield from super().stream(key)

    amounts = []
    download_run(Flaky(bucket()), RUN, tmp_path, amounts.append)
    assert ((tmp_path / PATH).read_bytes(), sum(amounts)) == (b"trace", 5)
