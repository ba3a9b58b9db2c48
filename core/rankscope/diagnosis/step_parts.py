"""Divide the job's mean step into the parts of its ledger, by the best evidence that the run has."""

from statistics import fmean

import numpy as np

from rankscope.diagnosis import breakdowns
from rankscope.diagnosis.evidence import Evidence
from rankscope.diagnosis.ledger import PART_OF, WORK, Part, StepLedger
from rankscope.diagnosis.lines import MAX_PEERS
from rankscope.diagnosis.peers import sample_across_nodes
from rankscope.diagnosis.stalls import Recurring
from rankscope.diagnosis.timings import Timings
from rankscope.messages.phrases import by_cause
from rankscope.records.summary import Phases


def ledger_of(evidence: Evidence) -> StepLedger:
    timings, by_rank = evidence.timings, breakdowns.of_ranks(evidence)
    usual = breakdowns.typical(by_rank, breakdowns.starved_us) if by_rank else None
    if timings:
        parts = _of_timings(timings)
    elif evidence.sampled_profile:
        parts = {Part.UNDIVIDED: evidence.sampled_profile.phases.total or 1.0}
    else:  # with no step at all, any length gives the same shares
        parts = {Part.UNDIVIDED: usual.breakdown.step_us if usual else 1.0}
    step_us = sum(parts.values())
    if usual:
        _split_off_launch_gaps(parts, usual.share(usual.breakdown.idle.launches) * step_us)
    stalled = _stalled(evidence, parts)
    parts[Part.STALLS] = (step_us - sum(stalled.values())) * sum(recurring.steps_lost for recurring in evidence.stalls)
    # What one stage of a pipeline loses, the others spend waiting.
    has_stages = timings and len(timings.peer_sets) > 1
    return StepLedger(parts, (Part.UNEVEN, Part.COMMUNICATION) if has_stages else (), stalled)


def _stalled(evidence: Evidence, parts: dict[Part, float]) -> dict[Part, float]:
    """How much of each part is a rare stall that happened to fall in the window."""
    timings, found = evidence.timings, dict.fromkeys(Part, 0.0)
    slow = {straggler.rank.number for straggler in timings.stragglers} if timings else set()
    longest = {}  # of those on each beat, which run side by side
    for recurring in sorted(evidence.stalls, key=lambda recurring: recurring.stalls.mean_us):
        longest[recurring.stalls.every] = recurring
    for recurring in longest.values():
        us, own = _in_the_window_us(recurring, evidence), PART_OF[recurring.cause]
        waiting = [Part.STRAGGLERS, Part.UNEVEN] if recurring.ranks[0] in slow else [Part.UNEVEN]
        for part in (*((own, *WORK, *waiting) if recurring.is_shared else (*waiting, own)), Part.UNDIVIDED):
            moved = min(us, parts.get(part, 0) - found[part])
            found[part], us = found[part] + moved, us - moved
    return found if sum(found.values()) < sum(parts.values()) else {}


def _in_the_window_us(recurring: Recurring, evidence: Evidence) -> float:
    if evidence.timings:
        digest = evidence.timings.pacer.digest
        return recurring.in_a_trace_us(digest.step_times, digest.steps) if digest.step_times else 0
    figures = evidence.probes[recurring.ranks[0]]
    return recurring.in_samples_us(figures) if evidence.sampled_profile and figures.steps else 0


def _of_timings(timings: Timings) -> dict[Part, float]:
    parts = {PART_OF[cause]: us for cause, us in by_cause(_typical_work(timings)).items()}
    parts[Part.COMMUNICATION] = timings.least_wait_us
    parts[Part.STRAGGLERS] = timings.step_us * sum(straggler.share for straggler in timings.stragglers)
    # The parts come from different ranks, whose steps are not exactly as long as the pacer's.
    scale = min(1.0, timings.step_us / (sum(parts.values()) or 1))
    parts = {part: us * scale for part, us in parts.items()}
    return parts | {Part.UNEVEN: max(0.0, timings.step_us - sum(parts.values()))}


def _typical_work(timings: Timings) -> Phases:
    """With the stragglers fixed: the median rank of each step, and the mean over the stages."""
    fixed, by_stage = timings.fixed, []
    for rows in map(fixed.rows, timings.peer_sets):
        median = np.argsort(fixed.work[rows], axis=0, kind="stable")[(len(rows) - 2) // 2]
        by_stage.append(fixed.phases[rows[median], np.arange(fixed.steps)].mean(axis=0))
    # The steps that are lined up may be only the start of the window.
    slow = {straggler.rank.number for straggler in timings.stragglers}
    healthy = sample_across_nodes([rank for rank in timings.ranks if rank.number not in slow], about=MAX_PEERS)
    whole = list(map(fmean, zip(*(timings.means[rank.number].values for rank in healthy), strict=True)))
    later = whole - timings.lineup.phases[timings.lineup.rows(healthy)].mean(axis=(0, 1))
    return Phases(*(np.mean(by_stage, axis=0) + later).clip(min=0).tolist())


def _split_off_launch_gaps(parts: dict[Part, float], gaps_us: float) -> None:
    """A trace counts them with the phase that the host is in."""
    parts[Part.LAUNCH_GAPS] = 0
    for part in (Part.COMPUTE, Part.OPTIMIZER, Part.UNDIVIDED):
        moved = min(parts.get(part, 0), gaps_us - parts[Part.LAUNCH_GAPS])
        parts[part] = parts.get(part, 0) - moved
        parts[Part.LAUNCH_GAPS] += moved
