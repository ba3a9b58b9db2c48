"""From the paths that a user names to trace files, each once, with what a manifest says of them."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from rankscope.analysis.scratch import Scratch
from rankscope.analysis.walking import walk
from rankscope.errors import UserError
from rankscope.messages.wording import count, some
from rankscope.records.protocol import RANK_SUMMARY, XPLANE
from rankscope.storage.layout import BUCKET, EARLIER, OWN, first_traces, trace_name
from rankscope.storage.location import MANIFEST
from rankscope.storage.manifest import Artifact, Manifest, read_manifest
from rankscope.trace.readers import is_searched_for, without_copies

# How the name of each rank's trace ends, by its collector.
_TRACES = {"torch": "", "files": "", "xla": XPLANE, "nsys": RANK_SUMMARY, "ascend": RANK_SUMMARY}


@dataclass(frozen=True)
class Source:
    path: Path
    name: str  # as the user knows it
    named: bool  # by the user, rather than found in a folder
    artifact: Artifact | None = None


class StoredRun:
    """A folder with a manifest."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.traces = {
            folder / artifact.path: artifact
            for artifact in manifest.artifacts
            if artifact.collector in _TRACES and artifact.rank is not None
            if artifact.path.endswith(_TRACES[artifact.collector])
        }
        if folder.name == BUCKET:
            self.traces |= {
                folder.parent / trace_name(rank): artifact for rank, artifact in first_traces(manifest).items()
            }
        self._held: dict[str, bytes] = {}
        self.listed = {folder / artifact.path for artifact in manifest.files} | {folder / MANIFEST}

    def read(self, name: str) -> bytes | None:
        """None if the manifest does not list it. Raises OSError."""
        if name in self._held or self.folder / name not in self.listed:
            return self._held.get(name)
        return (self.folder / name).read_bytes()

    def hold(self, name: str) -> bytes | None:
        """The same, and it can still be read once the folder has been removed."""
        if (body := self.read(name)) is not None:
            self._held[name] = body
        return body


@dataclass
class Discovery:
    sources: list[Source] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    run: StoredRun | None = None  # that some of the sources belong to
    is_whole_run: bool = False  # True if the run itself was named, and not only some of its files


def holds_a_run(folder: Path) -> bool:
    for manifest in folder / BUCKET / MANIFEST, folder / MANIFEST:
        with suppress(OSError, ValueError):
            return bool(read_manifest(manifest.read_bytes()))
    return False


def discover(paths: Sequence[Path], scratch: Scratch, archives: Collection[Path]) -> Discovery:
    found, name_of = Discovery(), scratch.name_of

    @cache
    def run_at(folder: Path) -> StoredRun | None:
        try:
            return StoredRun(folder, read_manifest((folder / MANIFEST).read_bytes()))
        except OSError:
            return None
        except ValueError as error:
            if (folder / "pods").is_dir():  # other programs have a manifest.json too
                found.notes.append(f"{name_of(folder / MANIFEST)} is not used. {error}")
            return None

    sources: dict[object, Source] = {}
    runs: dict[Path, StoredRun] = {}
    for given in paths:
        given = given.parent if given.name == MANIFEST and given.is_file() else given
        root = Path(os.path.abspath(given))
        if named_run := run_at(root / BUCKET) or run_at(root):
            runs[named_run.folder], found.is_whole_run = named_run, True
        for path, named in _files(given, found.notes, scratch):
            if path in archives:
                continue
            whole = Path(os.path.abspath(path))
            nearby = filter(None, [named_run] if named_run else map(run_at, (whole.parent / BUCKET, *whole.parents)))
            run = next((run for run in nearby if whole in run.traces or whole in run.listed), None)
            if run and not named:
                runs[run.folder], found.is_whole_run = run, found.is_whole_run or run.folder.is_relative_to(root)
            if run and (artifact := run.traces.get(whole)):
                runs[run.folder] = run
                sources.setdefault((run.folder, artifact.path), Source(path, name_of(path), named, artifact))
            elif named or not (run or named_run):
                sources.setdefault(_identity(path), Source(path, name_of(path), named))
    if len(runs) > 1:
        raise UserError(
            f"These are {len(runs)} runs: {some(map(name_of, runs))}. Name one, or give two to rankscope compare."
        )
    found.run = next(iter(runs.values()), None)
    if found.run:
        listed = {artifact.path: artifact.rank for artifact in found.run.traces.values()}
        if absent := [rank for path, rank in listed.items() if (found.run.folder, path) not in sources]:
            found.notes.append(f"The manifest lists {count(len(absent), 'more trace')}, of rank {some(absent)}.")
    # A profiler may write the same events in two forms, or a rank in several files.
    loose = {Path(os.path.abspath(source.path)): source for source in sources.values() if not source.artifact}
    kept = {loose[path] for path in without_copies(list(loose))}
    found.sources = [source for source in sources.values() if source.artifact or source in kept]
    return found


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:  # reading it will say why
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def _files(path: Path, notes: list[str], scratch: Scratch) -> Iterator[tuple[Path, bool]]:
    """Each with whether the user named it."""
    if not os.path.exists(path):
        raise UserError(f"There is no file or folder {path}.")
    if not path.is_dir():
        yield path, True
        return
    inside: list[Path] = []
    for folder, folders, names in walk(path, notes):
        if OWN in folders and EARLIER in folders:
            folders.remove(EARLIER)
            if BUCKET not in folders:
                name = scratch.name_of(folder)
                raise UserError(f"The last run in {name} captured nothing. Older ones are in {name}/{EARLIER}.")
        folders[:] = [name for name in folders if not name.startswith(".")]
        inside += (folder / name for name in names if is_searched_for(name))
    # Opening a pipe that nobody writes to would wait for ever.
    yield from ((file, False) for file in sorted(inside, key=_natural) if not file.is_fifo())
