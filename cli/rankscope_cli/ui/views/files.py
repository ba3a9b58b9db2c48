"""A finished run's files, and what a browser can do with each."""

from collections.abc import Iterable
from dataclasses import dataclass

from rankscope.api.status import FindingEntry
from rankscope.client.fetch.merge import spell_ranks
from rankscope.storage.layout import first_traces
from rankscope.storage.location import FLAME_GRAPH, REPORT, is_safe_name
from rankscope.storage.manifest import Artifact, Manifest

# In the address of a file, where a run has its ProfileSession's name. None of those begins so.
JOB_FILES, INCIDENT_FILES = "__job", "_"  # the second leads a watch's name
MERGE_BYTES = 256 * 2**20  # gzipped. The browser holds them, and Perfetto unpacks them to many times that.

_RANKS_OFFERED = 8
_SHOWN = {".svg": "image/svg+xml", ".txt": "text/plain; charset=utf-8"}
_TIMELINES = (".trace.json", ".trace.json.gz", "trace_view.json")


@dataclass(frozen=True)
class Files:
    all: list[Artifact]
    has_report: bool
    has_flame_graph: bool
    ranks_to_open: str  # empty if the run has no torch traces


def listed_files(manifest: Manifest) -> dict[str, Artifact]:
    return {artifact.path: artifact for artifact in manifest.files if is_safe_name(artifact.path)}


def shown_as(path: str) -> str | None:
    """The content type of a file that opens in the browser. All others are downloads."""
    if path == REPORT:
        return "text/html; charset=utf-8"
    return next((kind for ending, kind in _SHOWN.items() if path.endswith(ending)), None)


def download_name(run: str, artifact: Artifact) -> str:
    """Pods give their files the same names."""
    rank = [] if artifact.rank is None else [f"rank-{artifact.rank}"]
    return "_".join([run, *rank, *artifact.path.removeprefix("pods/").split("/")])


def is_timeline(artifact: Artifact) -> bool:
    return artifact.bytes > 0 and artifact.path.endswith(_TIMELINES)


def files_view(manifest: Manifest, findings: Iterable[FindingEntry]) -> Files:
    found = listed_files(manifest)
    ordered = sorted(found.values(), key=lambda artifact: (artifact.rank is None, artifact.rank or 0, artifact.path))
    return Files(ordered, REPORT in found, FLAME_GRAPH in found, _ranks_to_open(manifest, findings))


def _ranks_to_open(manifest: Manifest, findings: Iterable[FindingEntry]) -> str:
    """The ranks that the findings name, then others to set them against, as far as a browser can take them."""
    traces = first_traces(manifest)
    named = [finding.rank for finding in findings if finding.rank is not None and finding.rank in traces]
    chosen: list[int] = []
    for rank in list(dict.fromkeys([*named[: _RANKS_OFFERED // 2], *traces]))[:_RANKS_OFFERED]:
        if not chosen or sum(traces[traced].bytes for traced in (*chosen, rank)) <= MERGE_BYTES:
            chosen.append(rank)
    return ",".join(spell_ranks(chosen))


def file_text(artifact: Artifact) -> str:
    return artifact.path + ("" if artifact.rank is None else f" rank {artifact.rank}")
