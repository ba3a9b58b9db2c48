"""What the collectors other than torch add to the report. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rankscope.analysis.collected import Collected
from rankscope.devices import readings
from rankscope.devices.gpu_report import overview
from rankscope.devices.network_report import network_sections
from rankscope.diagnosis.evidence import Evidence
from rankscope.diagnosis.hangs.findings import StillRank
from rankscope.messages.phrases import ranks_named
from rankscope.messages.wording import count, some
from rankscope.records.analysis import Analysis, FindingType
from rankscope.records.hang_state import RankState
from rankscope.records.traffic import Traffic
from rankscope.report import Section
from rankscope.stacks import formats
from rankscope.stacks.model import PodStacks, Stack
from rankscope.storage.location import FLAME_GRAPH
from rankscope.storage.manifest import Manifest

_GROUPS_SHOWN = 12


def sections(manifest: Manifest, collected: Collected, evidence: Evidence, analysis: Analysis) -> Iterator[Section]:
    yield from where_ranks_are(evidence.still_ranks)
    if evidence.stack_groups:
        yield _stacks(evidence, urgent=any(finding.type is FindingType.HANG for finding in analysis.findings))
    if collected.stored.data.get("xla"):
        yield _xla(manifest.run)
    if (gpus := collected.gpus) and gpus.readings:
        yield overview(gpus.readings, gpus.interval_seconds, readings.FILE)
    nodes = {entry.pod: entry.node for entry in manifest.pods}
    yield from network_sections(nodes, collected.sent_by_pods("gpuMetrics", Traffic))
    for part in collected.stored.contributions:
        yield from part.sections


def where_ranks_are(ranks: Sequence[StillRank]) -> list[Section]:
    """Of a job that stands still. The rarest places come first, since the fault is among them."""
    alike = defaultdict[object, list[StillRank]](list)
    for rank in ranks:
        state, call = rank.state, rank.state.call
        # The ranks of a layout wait in thousands of groups at once, all in the same call.
        doing = call and (call.kind, call.number, call.sizes, call.is_open, bool(state.stack) or call.group)
        worker = state.worker_place and str(state.worker_place)
        alike[tuple(state.stack), worker, doing, None if state.stack or doing else _without_a_place(state)].append(rank)
    groups = sorted(alike.values(), key=len)
    shown = [*groups[:-1][: 2 * _GROUPS_SHOWN - 1], *groups[-1:]]
    blocks = [(ranks_named([rank.number for rank in group]).capitalize(), _place_of(group)) for group in shown]
    intro = "The rarest places first, and in a stack the innermost call last."
    return [Section("Where each rank is", intro, blocks=blocks, urgent=True)] if blocks else []


def _without_a_place(state: RankState) -> str:
    return f"It {state.ended}." if state.ended else "It does not answer." if state.is_silent else "No open call."


def _place_of(alike: Sequence[StillRank]) -> str:
    state = alike[0].state
    lines = list(map(str, state.stack))
    if place := state.worker_place:
        lines.append(f"A loader's worker is in {place}")
    if call := state.call:
        which = "Its first open call" if call.is_open else "Its last call"
        groups = {rank.state.call.group for rank in alike if rank.state.call}
        group = f"group {call.group}" if len(groups) == 1 else count(len(groups), "group")
        lines.append(f"{which}: {call.kind} #{call.number} of {group} {call.sizes}".strip())
    return "\n".join(lines) or _without_a_place(state)


def flame_graph(collected: Collected, evidence: Evidence) -> bytes:
    """Of the whole job."""
    merged = Counter[Stack]()
    for stacks in collected.sent_by_pods("pyspy", PodStacks).values():
        for stack, samples in stacks.folded:
            merged[tuple(stack)] += samples
    return formats.flame_graph(f"All of {count(len(evidence.stacks), 'process')}", merged)


def _stacks(evidence: Evidence, urgent: bool) -> Section:
    groups = evidence.stack_groups
    shown = groups if len(groups) <= _GROUPS_SHOWN else groups[: _GROUPS_SHOWN // 2] + groups[-_GROUPS_SHOWN // 2 :]
    blocks = [
        (f"{count(len(group), 'process')}: {some(group, 8)}", "\n".join(group[0].dominant.stack)) for group in shown
    ]
    intro = f"Where each main thread was most often, the innermost call last. {FLAME_GRAPH} merges all their samples."
    return Section("Python stacks", intro, blocks=blocks, urgent=urgent)


def _xla(run: str) -> Section:
    intro = f"The profiles are in plugins/profile/{run}/, as TensorBoard and xprof expect them."
    commands = "rankscope get NAME --out run\ntensorboard --logdir run/bucket    # or: xprof --logdir run/bucket"
    return Section("XLA profiles", intro, blocks=[("To open all hosts", commands)])
