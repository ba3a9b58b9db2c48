"""Unpack the zip and tar archives among the paths that a user names, within limits and into folders of their own."""

import os
import re
import shutil
import stat
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO

from rankscope.analysis import dumps, logs
from rankscope.analysis.discovery import holds_a_run
from rankscope.analysis.scratch import PastALimit, Scratch, below
from rankscope.analysis.walking import files_among
from rankscope.errors import UserError
from rankscope.messages.wording import clip, some
from rankscope.trace.readers import compression, is_searched_for

MAX_RATIO = 200  # of the unpacked size to the archive's. A trace shrinks 10 to 40 times, and zeros 1,000 times or more.
MAX_DEPTH = 2  # as with an archive of each node's archive

_SMALL_BYTES = 256 << 20  # up to which any ratio will do
_MAX_HEADER_BYTES = 1 << 20
_SUFFIX = re.compile(r"\.(zip|tar(\.(gz|zstd?|xz|bz2))?|t(gz|zst|xz|bz2?))$", re.IGNORECASE)
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_OF_MACOS = re.compile(r"(^|/)(__MACOSX/|\._[^/]*$|\.DS_Store$)")
_DAMAGE: tuple[type[Exception], ...] = (
    *compression.ERRORS,
    zipfile.BadZipFile,
    tarfile.TarError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for what is no plain file
    same_as: str = ""  # the member of which it is a hard link


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It would read a long name of any stated size into memory."""
        if self.size < 0 or (not self.isreg() and self.size > _MAX_HEADER_BYTES):
            raise PastALimit(f"has a header that claims {self.size:,} bytes, and the limit is {_MAX_HEADER_BYTES:,}.")
        return super()._proc_member(archive)  # type: ignore[misc,no-any-return]


def is_wanted(name: str) -> bool:
    """Whether the name alone shows that a file may be read: a trace, a log or an archive."""
    return bool(is_searched_for(name) or logs.is_a_log(name) or _SUFFIX.search(name))


def _is_an_archive(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return compression.head_of(file).startswith(_ZIP) or (
                    compression.unpacked(file, []).read(262)[257:] == b"ustar"
                )
    return False


def unpack_among(paths: Sequence[Path], scratch: Scratch, depth: int = 0) -> tuple[list[Path], set[Path]]:
    """The paths with a folder for each archive, and the archives themselves.

    In a folder they go by their suffixes, since a checkpoint is a zip archive too.
    """
    found, archives = [], set[Path]()
    for path in paths:
        is_named = _is_an_archive(path)
        found += [] if is_named else [path]
        for archive in [path] if is_named else _lying_in(path):
            if not archives.isdisjoint((archive, archive.resolve())):
                continue
            archives |= {archive, archive.resolve()}
            name = scratch.name_of(archive)
            try:
                if depth >= MAX_DEPTH:
                    raise PastALimit(f"lies inside {MAX_DEPTH} archives, which is the limit.")
                folder = _unpack(archive, scratch, beside_its_files=not is_named)
            except UserError as error:
                refusal = f"{name} {error}" + (" Unpack what you need of it." if isinstance(error, PastALimit) else "")
                if is_named:
                    raise UserError(refusal) from None
                scratch.notes.append(f"{refusal} It is skipped.")
            else:
                folders, inner = unpack_among([folder], scratch, depth + 1)
                found, archives = found + folders, archives | inner
    return found, archives


def _lying_in(folder: Path) -> list[Path]:
    if not folder.is_dir() or holds_a_run(folder):
        return []
    return files_among([folder], lambda file: bool(_SUFFIX.search(file.name)) and file.is_file())


def _unpack(archive: Path, scratch: Scratch, beside_its_files: bool) -> Path:
    """Raises UserError. A damaged archive is read as far as it goes."""
    name, left_out, damage = scratch.name_of(archive), defaultdict[str, list[str]](list), list[str]()
    folder, total = scratch.folder_for(name), 0
    near = (
        (archive.parent, archive.with_name(_SUFFIX.sub("", archive.name) or archive.name)) if beside_its_files else ()
    )

    def admit(files: int, size: int) -> None:
        nonlocal total
        if (total := total + size) > max(_SMALL_BYTES, MAX_RATIO * archive.stat().st_size):
            raise PastALimit(f"unpacks to more than {MAX_RATIO} times its size, which is the limit.")
        scratch.reserve(folder, files, size)

    try:
        with archive.open("rb") as file:
            is_a_zip = compression.head_of(file).startswith(_ZIP)
            for member in _of_a_zip(file, admit) if is_a_zip else _of_a_tar(compression.unpacked(file, damage), admit):
                if not _OF_MACOS.search(member.name) and (why := _extract(member, folder, near)):
                    left_out[why].append(clip(ascii(member.name)[1:-1], 200))
    except PastALimit:
        shutil.rmtree(folder)
        raise
    except _DAMAGE as error:
        damage.append(str(error).removesuffix("."))
    if damage and not left_out and not any(folder.iterdir()):
        raise UserError(f"is not an archive that can be read: {damage[0]}.")
    scratch.notes += [f"{name} could not be read to its end: {damage[0]}."] if damage else []
    scratch.notes += (f"Left out of {name}, {why}: {some(members)}." for why, members in left_out.items())
    return folder


def _of_a_zip(file: BinaryIO, admit: Callable[[int, int], None]) -> Iterator[_Member]:
    """zipfile gives no more of a member than its header states."""
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        admit(len(entries), sum(entry.file_size for entry in entries if _is_taken(entry.filename, entry.file_size)))
        for entry in entries:
            if not entry.filename.endswith(("/", "\\")):
                is_a_link = stat.S_ISLNK(entry.external_attr >> 16)
                yield _Member(entry.filename, entry.file_size, None if is_a_link else partial(_open, archive, entry))


def _open(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.flag_bits & 1:
        raise zipfile.BadZipFile("they need a password")
    if entry.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):  # zipfile unpacks these with no bound on memory
        raise zipfile.BadZipFile("only stored and deflated members are read")
    return archive.open(entry)


def _of_a_tar(file: BinaryIO, admit: Callable[[int, int], None]) -> Iterator[_Member]:
    """A tar has no index, so each header is checked before what follows it is read."""
    with tarfile.open(fileobj=file, mode="r|", tarinfo=_BoundedHeader, bufsize=1 << 16) as archive:
        for entry in archive:
            admit(1, max(0, entry.size))
            if not entry.isdir():
                opener = partial(archive.extractfile, entry) if entry.isreg() else None
                yield _Member(entry.name, entry.size, opener, entry.linkname if entry.islnk() else "")


def _is_taken(name: str, size: int) -> bool:
    return size <= dumps.MAX_BYTES or is_wanted(name.rpartition("/")[2])


def _extract(member: _Member, folder: Path, near: Sequence[Path]) -> str | None:
    """Why it is left out, if it is."""
    if not (target := below(folder, member.name)):
        return "as their names lead outside it"
    if not _is_taken(member.name, member.size):
        return "as they are large and not named like traces or logs"
    with suppress(OSError):
        copies = (place / target.relative_to(folder) for place in near)
        if any(copy.is_file() and (member.same_as or copy.stat().st_size == member.size) for copy in copies):
            return "as files of the same names and sizes lie beside it"
    original = below(folder, member.same_as)
    if not member.open and not original:
        return "as they are links or devices"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # a tar's later member replaces the earlier
        if original:
            os.link(original, target)
        elif member.open and (source := member.open()):
            with source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)
    except tarfile.TarError:
        raise  # what was written of it is read like any file that is cut off
    except _DAMAGE as error:
        with suppress(OSError):
            target.unlink()
        cause = error.strerror if isinstance(error, OSError) else str(error).partition(" for file ")[0]
        return f"as they cannot be unpacked ({cause or 'damaged'})"
    return None
