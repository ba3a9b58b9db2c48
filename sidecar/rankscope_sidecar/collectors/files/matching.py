"""Which files match, and which have settled. Pure."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from rankscope_sidecar.files.untrusted import Version

PARTIAL = ".tmp"  # Kineto writes under this suffix, and renames


def matches(path: str, glob: str) -> bool:
    """Whether the glob names the file, or a folder above it."""
    parts, reached = path.split("/"), {0}
    for piece in glob.split("/"):
        if piece == "**":
            reached = set(range(min(reached), len(parts) + 1))
        elif piece not in ("", "."):
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], piece)}
        if not reached:
            return False
    return True


def unit(path: str) -> str:
    """What is whole only together: an Ascend profile's folder, or else the file alone."""
    parts = path.split("/")
    for depth, part in enumerate(parts[:-1], 1):
        if part.startswith("PROF_") or part.endswith("_ascend_pt"):
            return "/".join(parts[:depth])
    return path


def last_changes(files: Mapping[str, Version]) -> dict[str, float]:
    """When each file's unit last changed."""
    latest: dict[str, float] = {}
    for path, version in files.items():
        latest[unit(path)] = max(latest.get(unit(path), 0), version.changed)
    return {path: latest[unit(path)] for path in files}


def wanted(changes: Mapping[str, float], globs: Iterable[str], since: float) -> list[str]:
    """Newest first. A partial file stands for the file that it will become."""
    newest_first = sorted(changes, key=lambda path: -changes[path])
    paths = dict.fromkeys(path.removesuffix(PARTIAL) for path in newest_first if changes[path] >= since)
    return [path for path in paths if any(matches(path, glob) for glob in globs)]
