"""Files in a folder that a trainer can write to. Nothing there is trusted to be what its name says."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from rankscope import names

CHUNK = 1 << 20
_MAX_ENTRIES = 20_000
_MAX_DEPTH = 16


class SharedFile(NamedTuple):
    folder: str
    name: str


def listed_in(variable: str) -> dict[str, str]:
    """The folder of each container that the webhook prepared for a profiler."""
    pairs = (pair.partition("=") for pair in os.environ.get(variable, "").split())
    return {container: place for container, _, place in pairs}


def why_unprepared(annotation: str) -> str:
    """Why the webhook listed no folder for the profiler that this annotation asks for."""
    return os.environ.get(names.UNPREPARED_VARIABLE) or f"It lacks the annotation {annotation}: enabled."


@contextmanager
def opened(folder: str, parts: list[str]) -> Iterator[int]:
    """The descriptor of a folder below `folder`, reached through no link."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            above, descriptor = (
                descriptor,
                os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor),
            )
            os.close(above)
        yield descriptor
    finally:
        os.close(descriptor)


@dataclass(frozen=True, slots=True)
class Version:
    """Differs whenever a file was written to or replaced."""

    size: int
    changed: float  # the ctime, which a writer cannot set back

    @classmethod
    def of(cls, status: os.stat_result) -> "Version":
        return cls(status.st_size, status.st_ctime)


@dataclass
class Tree:
    files: dict[str, Version] = field(default_factory=dict)  # plain ones, by their path below the folder
    closed: list[str] = field(default_factory=list)  # folders that the sidecar may not read
    cut_short: bool = False


def tree(folder: str, below: str = "") -> Tree:
    found, waiting, seen = Tree(), [below.split("/") if below else []], 0
    while waiting and seen <= _MAX_ENTRIES:
        parts = waiting.pop()
        try:
            with opened(folder, parts) as descriptor, os.scandir(descriptor) as entries:
                for entry in entries:
                    seen += 1
                    if seen > _MAX_ENTRIES or len(parts) > _MAX_DEPTH:
                        found.cut_short = True
                        break
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(status.st_mode):
                            waiting.append([*parts, entry.name])
                        elif stat.S_ISREG(status.st_mode):
                            found.files["/".join([*parts, entry.name])] = Version.of(status)
        except PermissionError:
            found.closed.append("/".join(parts))
        except OSError:
            continue  # it was removed, or a link took its place
    return found


def regular_files(folder: str, prefix: str) -> dict[str, int]:
    """Name and size of each plain file whose name starts with the prefix."""
    found = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.name.startswith(prefix) and entry.is_file(follow_symlinks=False):
                    found[entry.name] = entry.stat(follow_symlinks=False).st_size
    return found


def open_regular(folder: str, name: str) -> BinaryIO:
    """A link could lead to the sidecar's token, and a pipe would block for ever, so both are refused."""
    *parents, last = name.split("/")
    with opened(folder, parents) as parent:
        descriptor = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{name} is not a plain file")
    return os.fdopen(descriptor, "rb", buffering=0)


def chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The first `size` bytes. Several readers may share the file."""
    offset = 0
    while offset < size and (chunk := os.pread(file.fileno(), min(CHUNK, size - offset), offset)):
        offset += len(chunk)
        yield chunk


def read_text(folder: str, name: str) -> str | None:
    """The start of a small file, if it can be read."""
    with suppress(OSError), open_regular(folder, name) as file:
        return file.read(CHUNK).decode(errors="replace")
    return None


def put(folder: str, name: str, text: str, mtime: float | None = None) -> None:
    """Make a file appear whole, readable by a trainer of any UID."""
    partial_file = f".{name}.draft"
    remove(folder, partial_file)
    with open(f"{folder}/{partial_file}", "xb", buffering=0) as file:
        file.write(text.encode())
        os.fchmod(file.fileno(), 0o644)
        if mtime is not None:
            os.utime(file.fileno(), (mtime, mtime))
    os.rename(f"{folder}/{partial_file}", f"{folder}/{name}")


def remove(folder: str, name: str) -> None:
    with suppress(OSError):
        os.unlink(f"{folder}/{name}")
