"""From the paths that a user names to trace files, each once, with what a manifest says of them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from rankscope.errors import UserError
from rankscope.manifest import Artifact, Manifest, read_manifest
from rankscope.outcomes import Outcome
from rankscope.storage._layout import BUCKET, first_traces, rank_traces, trace_name
from rankscope.storage.location import MANIFEST
from rankscope.wording import count, some

_SUFFIXES = (".json", ".gz", ".trace")
_NO_PROBLEM = (Outcome.CAPTURED, Outcome.NO_RANK, Outcome.NOT_SAMPLED)


@dataclass(frozen=True)
class Source:
    path: Path
    named: bool  # by the user, rather than found in a folder
    artifact: Artifact | None = None
    node: str | None = None


@dataclass
class Discovery:
    sources: list[Source] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[tuple[str, str]] = field(default_factory=list)  # pods of the run that did not deliver


class _Run:
    """A folder with a manifest."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.nodes = {entry.pod: entry.node for entry in manifest.pods}
        self.traces = {folder / artifact.path: artifact for _, artifact in rank_traces(manifest)}
        if folder.name == BUCKET:
            self.traces |= {folder.parent / trace_name(rank): one for rank, one in first_traces(manifest).items()}
        self.listed = {folder / artifact.path for artifact in (*manifest.artifacts, *manifest.derived)}


def discover(paths: Sequence[Path]) -> Discovery:
    found = Discovery()

    @cache
    def run_at(folder: Path) -> _Run | None:
        try:
            return _Run(folder, read_manifest((folder / MANIFEST).read_bytes()))
        except OSError:
            return None
        except ValueError as error:
            if (folder / "pods").is_dir():  # other programs have a manifest.json too
                found.notes.append(f"{folder / MANIFEST} is not used. {error}")
            return None

    sources: dict[object, Source] = {}
    runs: dict[Path, _Run] = {}
    for path, named in _files(paths, found.notes):
        whole = Path(os.path.abspath(path))
        nearby = filter(None, map(run_at, (whole.parent / BUCKET, *whole.parents)))
        run = next((run for run in nearby if whole in run.traces or whole in run.listed), None)
        if run and (artifact := run.traces.get(whole)):
            runs[run.folder] = run
            source = Source(path, named, artifact, run.nodes.get(artifact.pod or ""))
            sources.setdefault((run.folder, artifact.path), source)
        elif named or not run:
            sources.setdefault(_identity(path), Source(path, named))
    if len(runs) > 1:
        raise UserError(f"These are {len(runs)} runs: {some(runs)}. Name one, or give two to rankscope compare.")
    for run in runs.values():
        found.problems = [(entry.pod, entry.message) for entry in run.manifest.pods if entry.outcome not in _NO_PROBLEM]
        if absent := [rank for rank, one in rank_traces(run.manifest) if (run.folder, one.path) not in sources]:
            found.notes.append(f"The manifest lists {count(len(absent), 'more trace')}, of rank {some(absent)}.")
    found.sources = list(sources.values())
    return found


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:  # reading it will say why
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def _files(paths: Sequence[Path], notes: list[str]) -> Iterator[tuple[Path, bool]]:
    for path in paths:
        if not os.path.exists(path):
            raise UserError(f"There is no file or folder {path}.")
        if not path.is_dir():
            yield path, True
            continue
        inside: list[Path] = []
        walk = os.walk(path, onerror=lambda error: notes.append(f"Skipped {error.filename}: {error.strerror}."))
        for folder, folders, names in walk:
            folders[:] = [name for name in folders if not name.startswith(".")]
            inside += (Path(folder, name) for name in names if name[0] != "." and name.lower().endswith(_SUFFIXES))
        # Opening a pipe that nobody writes to would wait for ever.
        yield from ((file, False) for file in sorted(inside, key=_natural) if not file.is_fifo())
