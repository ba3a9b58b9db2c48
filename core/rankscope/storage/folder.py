"""A folder on a disk, read and written as a run's folder in a bucket is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rankscope.storage.atomic import replacing
from rankscope.storage.location import Location
from rankscope.storage.store import NoSuchObject, StorageRefused

_CHUNK = 1 << 20


class FolderStore:
    """The parts of a Store that need no grant. Keys are paths below the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.location = Location("file", str(folder.absolute()))

    @contextmanager
    def _errors(self, action: str, key: str) -> Iterator[Path]:
        try:
            yield self.folder / key
        except OSError as error:
            kind = NoSuchObject if isinstance(error, FileNotFoundError) and action == "read" else StorageRefused
            raise kind(f"Could not {action} {self.folder / key}: {error.strerror}.") from None

    def put(self, key: str, body: bytes, content_type: str) -> None:
        with self._errors("write", key) as path, replacing(path) as partial:
            partial.write_bytes(body)

    def get(self, key: str) -> bytes:
        return b"".join(self.stream(key))

    def stream(self, key: str) -> Iterator[bytes]:
        with self._errors("read", key) as path, path.open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK), b"")

    def sizes(self, prefix: str) -> dict[str, int]:
        with self._errors("list", prefix) as path:
            return {
                str(file.relative_to(self.folder)): file.stat().st_size for file in path.rglob("*") if file.is_file()
            }
