"""All ranks lose time in Python, outside any operator."""

from collections.abc import Iterator
from statistics import median_low

from rankscope import _frames
from rankscope.diagnosis import _budget, _input, _lines
from rankscope.diagnosis._evidence import Evidence, Statement, Timings
from rankscope.diagnosis.model import Cause, Finding, FindingType
from rankscope.diagnosis.phrases import duration, percent

_LEAST_SHARE = 0.06  # if one function of the user's takes that much
# Otherwise it may be the Python between small operators, which no one change removes.
_LEAST_SHARE_ON_GPUS = 0.20
_LEAST_SHARE_ON_CPUS = 0.40
_LEAST_US_ON_CPUS = 50_000
_MOST_LINES = 3
_ADVICE = "Move that Python work to a thread or another process, or do it less often."


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (timings := evidence.timings) or not all(rank.digest.has_phases for rank in timings.ranks):
        return
    lost, step, on_gpus = _lost_us(timings), timings.step_us, not timings.profile.on_cpus
    who = _who(timings)
    measured = f"{who.capitalize()} spends at least {duration(lost)} of a {duration(step)} step outside any operator"
    measured += ", while its GPU idles." if on_gpus else "."
    samples, left = timings.samples_of(timings.ranks), lost / step
    turns = timings.turns.lost_us / step / len(timings.turns.peers) if timings.turns else 0
    for line in _lines.shared(samples, Cause.HOST, _LEAST_SHARE)[:_MOST_LINES]:
        # A collection or a compiler inside the model is no operator either, though the trace counts it with the pass.
        # But on a GPU it may run while the device is still busy.
        is_in_a_pass = line.has_a_reason and not on_gpus and line.place.share > 2 * turns
        share = line.place.share if is_in_a_pass else min(left, line.place.share)
        is_the_loader = line.place.activity == _frames.INPUT and _input.lost_us(timings)
        if share >= _LEAST_SHARE and not is_the_loader and median_low(_lines.shares_at(samples, line)) >= share / 2:
            left -= share
            yield _lines.explained(_at(line, share, who, measured), line)
    least = _LEAST_SHARE_ON_GPUS if on_gpus else max(_LEAST_SHARE_ON_CPUS, _LEAST_US_ON_CPUS / step)
    if budget := timings.ranks[0].digest.budget:
        least = _budget.least_idle_share(budget)
    if left >= least:
        advice = _ADVICE + ("" if samples else " The stacks option, or py-spy, shows what it is.")
        yield Finding(FindingType.HOST_BOUND, _message(who, left), measured, advice, round(left, 3), Cause.HOST)


def _lost_us(timings: Timings) -> float:
    """What every rank loses in the same step. Beyond that it is a straggler's, an imbalance, or another rule's."""
    host = timings.lineup.spent(Cause.HOST)
    by_turns = float(host.mean(axis=1).min() - host.min(axis=0).mean())
    least = min(timings.ranks, key=lambda rank: timings.means[rank.number].host)
    lost = timings.means[least.number].host - _budget.claimed_us(least.digest).host
    if budget := least.digest.budget:  # a GPU may also idle with its queue full, and then not for the host
        lost = min(lost, budget.idle.host + budget.idle.between_operators)
    return max(0.0, lost - by_turns)


def _who(timings: Timings) -> str:
    if len(timings.ranks) == 1:
        return "the trainer"
    return "every captured rank" if timings.some_unseen else "every rank"


def _message(who: str, share: float) -> str:
    return f"{who} spends {percent(share)} of each step in Python, outside any operator"


def _at(line: _lines.Line, share: float, who: str, measured: str) -> Finding:
    if line.place.activity != _frames.INPUT:
        return Finding(FindingType.HOST_BOUND, _message(who, share), measured, _ADVICE, round(share, 3), Cause.HOST)
    message = f"the job waits for its input {percent(share)} of each step"
    advice = "Fetch the next batches in the background, as a DataLoader with workers does."
    return Finding(FindingType.INPUT_BOUND, message, measured, advice, round(share, 3), Cause.DATA_LOADING)
