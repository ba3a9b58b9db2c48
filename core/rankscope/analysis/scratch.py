"""Temporary copies of what the user named, and the names by which the user knows their files."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from rankscope.errors import UserError
from rankscope.messages.wording import size

MAX_BYTES = 64 << 30  # of all copies together
MAX_FILES = 100_000
_SPARE_BYTES = 256 << 20  # of the disk


class PastALimit(UserError):
    """The text completes a sentence that begins with the name of an archive or a prefix."""


class Scratch(ExitStack):
    """Leaving it removes the copies. Their names can still be asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []  # on what was left out
        self._origins: dict[Path, str] = {}
        self._bytes = self._files = 0

    def folder_for(self, origin: str) -> Path:
        """It has the origin's own last name, which may tell a rank."""
        last = origin.rstrip("/").rpartition("/")[2].strip(".")[-60:] or "files"
        folder = Path(self.enter_context(TemporaryDirectory(prefix="rankscope-")), last)
        folder.mkdir()
        self._origins[folder] = origin.rstrip("/")
        return folder

    def reserve(self, folder: Path, files: int, needed: int) -> None:
        """Raises PastALimit."""
        if self._files + files > MAX_FILES:
            raise PastALimit(f"has more files than the limit of {MAX_FILES:,}.")
        if self._bytes + needed > MAX_BYTES:
            raise PastALimit(f"holds more than the limit of {size(MAX_BYTES)}.")
        if needed > _SPARE_BYTES // 256 and needed > (free := shutil.disk_usage(folder).free) - _SPARE_BYTES:
            raise PastALimit(f"needs {size(needed)} more in $TMPDIR, which has {size(free)} free.")
        self._files, self._bytes = self._files + files, self._bytes + needed

    def _copy_with(self, path: Path) -> Path | None:
        return next((folder for folder in (path, *path.parents) if folder in self._origins), None)

    def holds(self, path: Path) -> bool:
        return bool(self._origins and self._copy_with(path))

    def name_of(self, path: Path) -> str:
        """As in traces.zip/rank0.json, or s3://bucket/traces/rank0.json."""
        if not self._origins or not (folder := self._copy_with(path)):
            return str(path)
        return "/".join((self._origins[folder], *path.relative_to(folder).parts))


def below(folder: Path, name: str) -> Path | None:
    """Where a member or an object goes. None if its name leads out of the folder. A copy never holds a link."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return None if not parts or ".." in parts or "\0" in name else folder.joinpath(*parts)
