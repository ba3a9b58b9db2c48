"""The second pass: the whole stacks of the rank that the findings name, and of a few of its peers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec

from rankscope.diagnosis.evidence import Evidence
from rankscope.records.analysis import Analysis, Cause
from rankscope.records.frame import Place
from rankscope.records.probe_evidence import PodEvidence, ProcessEvidence
from rankscope.report.flames import Flame, Shares, flame
from rankscope.stacks import places
from rankscope.stacks.model import Stack
from rankscope.storage.location import POD_PROBE, pod_path
from rankscope.storage.manifest import Manifest

Read = Callable[[str], bytes | None]  # a file of the run, by its path; None if it cannot be had

MAX_BYTES = 16 << 20  # of a pod's evidence
_MAX_PEERS = 3


def flames(evidence: Evidence, analysis: Analysis, manifest: Manifest | None, read: Read) -> list[Flame]:
    if not (timings := evidence.timings):
        return []
    finding = next((finding for finding in analysis.findings if finding.rank in timings.means), None)
    named = {finding.rank for finding in analysis.findings}
    suspect = finding.rank if finding and finding.rank is not None else timings.ranks[0].number
    like = next(peers for peers in timings.peer_sets if any(rank.number == suspect for rank in peers))
    healthy = [rank.number for rank in (like if len(like) > 1 else timings.ranks) if rank.number not in named]
    numbers = [suspect, *(healthy[:_MAX_PEERS] if finding else ())]

    probed = _probed(manifest, numbers, read) if manifest else {}
    shares: dict[int, Shares]
    if suspect in probed:
        shares = {number: places.shares_by_stack(process) for number, process in probed.items()}
    else:
        shares = {number: _of_places(timings.sampled[number].places) for number in numbers if number in timings.sampled}
    if not (own := shares.pop(suspect, None)):
        return []
    found = [flame(f"Rank {suspect}", own, peers := _mean(shares.values()))]
    if peers:
        found.append(flame(f"Its peers: {', '.join(f'rank {number}' for number in shares)}", peers, own, "less"))
    if suspect in probed and any(finding.cause is Cause.DATA_LOADING for finding in analysis.findings):
        workers = (places.shares_by_stack(process, of_a_worker=True) for process in probed[suspect].workers)
        found.append(flame(f"The loader's workers of rank {suspect}", _mean(workers)))
    return [flame for flame in found if flame.boxes]


def _probed(manifest: Manifest, numbers: Sequence[int], read: Read) -> dict[int, ProcessEvidence]:
    traces = {
        (artifact.pod, artifact.container, artifact.pid): artifact.rank
        for artifact in manifest.artifacts
        if artifact.pod and artifact.collector == "torch" and artifact.rank is not None and artifact.rank in numbers
    }
    stored, found = {file.path: file.bytes for file in manifest.derived}, {}
    for pod in dict.fromkeys(pod for pod, _, _ in traces):
        if 0 < stored.get(path := pod_path(pod, POD_PROBE), 0) <= MAX_BYTES:
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                for process in msgspec.json.decode(read(path) or b"", type=PodEvidence).processes:
                    if (rank := traces.get((pod, process.container, process.pid))) is not None:
                        found[rank] = process
    return {number: found[number] for number in numbers if number in found}


def _of_places(places: Sequence[Place]) -> Shares:
    """Of a trace's Python events and of py-spy, only the innermost frames are kept."""
    return {(place.activity, str(place.where)): place.share for place in places}


def _mean(graphs: Iterable[Shares]) -> Shares:
    filled, total = [graph for graph in graphs if graph], defaultdict[Stack, float](float)
    for graph in filled:
        for stack, share in graph.items():
            total[stack] += share / len(filled)
    return total
