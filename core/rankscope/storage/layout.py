"""A downloaded run's folder. HTA takes every *.json and *.gz at its top for a rank, so all else is below."""

import re
from pathlib import Path

from rankscope.records.protocol import XPLANE
from rankscope.storage.manifest import Artifact, Manifest

OWN = ".rankscope"  # what `rankscope run` keeps beside a run
EARLIER = "earlier"  # where it moves the runs that a folder held before
BUCKET = "bucket"
MERGED = "merged"


def trace_name(rank: int) -> str:
    return f"rank-{rank}.json.gz"


def rank_traces(manifest: Manifest) -> list[tuple[int, Artifact]]:
    """The torch traces by rank. Of two that claim one rank, a whole one comes first."""
    traces = [
        (artifact.rank, artifact)
        for artifact in manifest.artifacts
        if artifact.collector == "torch" and artifact.rank is not None and not artifact.path.endswith(XPLANE)
    ]
    return sorted(traces, key=lambda pair: (pair[0], pair[1].damaged))


def first_traces(manifest: Manifest) -> dict[int, Artifact]:
    first: dict[int, Artifact] = {}
    for rank, artifact in rank_traces(manifest):
        first.setdefault(rank, artifact)
    return first


def default_folder(manifest: Manifest) -> Path:
    return Path(re.sub(r"[^\w.-]", "_", f"{manifest.name}-{manifest.run}"))
