"""The files below a folder. Links to folders are followed, and no folder is searched twice."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path


def walk(top: Path, notes: list[str]) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As os.walk, without hidden files. Links come last, so that a folder goes by its own name where it can."""
    waiting, seen = deque([top]), set[Path]()

    def note(error: OSError) -> None:
        notes.append(f"Skipped {error.filename}: {error.strerror}.")

    while waiting:
        for name, folders, files in os.walk(waiting.popleft(), onerror=note):
            folder, real = Path(name), Path(os.path.realpath(name))
            if real in seen:
                folders.clear()
                continue
            seen.add(real)
            folders.sort()
            files = sorted(file for file in files if not file.startswith("."))
            broken = [file for file in files if not os.path.exists(folder / file) and os.path.islink(folder / file)]
            notes += (f"Skipped {folder / file}: it is a link that leads nowhere." for file in broken)
            yield folder, folders, [file for file in files if file not in broken]
            for link in filter(os.path.islink, (folder / name for name in folders)):
                if not Path(os.path.realpath(top)).parent.is_relative_to(os.path.realpath(link)):
                    waiting.append(link)
                else:
                    notes.append(f"Skipped {link}: it is a link to a folder above {top}.")


def files_among(paths: Sequence[Path], is_wanted: Callable[[Path], bool]) -> list[Path]:
    """Each once, of those that are named and those in the folders that are."""
    inside = (
        sorted(folder / name for folder, _, names in walk(path, []) for name in names) if path.is_dir() else [path]
        for path in paths
    )
    return list({os.path.realpath(file): file for files in inside for file in files if is_wanted(file)}.values())
