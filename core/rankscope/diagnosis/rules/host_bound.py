"""All ranks lose time in Python, outside any operator."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low

from rankscope import thresholds
from rankscope.diagnosis import breakdowns, input_wait, lines
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import WORK, Claim, Owner, Part, StepLedger
from rankscope.diagnosis.lines import Line
from rankscope.diagnosis.timings import Timings
from rankscope.messages.phrases import duration
from rankscope.messages.wording import some
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.stacks import frames

_MAX_LINES = 3
_ADVICE = "Move that Python work to a thread or another process, or do it less often."
_FETCH_AHEAD = "Fetch the next batches in the background, as a DataLoader with workers does."


@dataclass(frozen=True)
class _Loss:
    share: float  # of a step, as measured
    line: Line | None
    evidence: str
    advice: str = _ADVICE
    further: str = ""
    whole: str = "a step"  # that the line's share is of


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (timings := evidence.timings) or not all(rank.digest.has_phases for rank in timings.ranks):
        return
    for loss in _losses(timings, _lost_us(timings, ledger.taken_us(Part.HOST))):
        is_input = loss.line is not None and loss.line.place.activity == frames.INPUT
        kind, cause = (
            (FindingType.INPUT_BOUND, Cause.DATA_LOADING) if is_input else (FindingType.HOST_BOUND, Cause.HOST)
        )
        # A trace counts Python inside the model with the pass that it interrupts.
        if cost := ledger.claim(Owner(kind, cause, line=loss.line), {Part.HOST: loss.share * timings.step_us}, WORK):
            message, advice = _message(_who(timings), cost, loss.line), _FETCH_AHEAD if is_input else loss.advice
            finding = Finding(kind, message, loss.evidence, advice, cost.share, cause, further=loss.further)
            yield lines.explained(finding, loss.line, whole=loss.whole)


def _losses(timings: Timings, lost_us: float) -> Iterator[_Loss]:
    step, on_gpus, who = timings.step_us, not timings.profile.on_cpus, _who(timings).capitalize()
    measured = f"{who} spends at least {duration(lost_us)} of a {duration(step)} step outside any operator"
    measured += f", while its {timings.pacer.digest.device_word} idles." if on_gpus else "."
    samples, left = timings.samples_of(timings.ranks), lost_us / step
    turns = timings.turns.lost_us / step / len(timings.turns.peers) if timings.turns else 0
    named = set[str]()
    for line in lines.shared(samples, Cause.HOST, thresholds.HOST_AT_A_LINE)[:_MAX_LINES]:
        # A collection or a compiler inside the model is no operator either, though the trace counts it with the pass.
        # But on a GPU it may run while the device is still busy.
        is_in_a_pass = line.has_a_reason and not on_gpus and line.place.share > 2 * turns
        share = line.place.share if is_in_a_pass else min(left, line.place.share)
        is_the_loader = line.place.activity == frames.INPUT and input_wait.lost_us(timings)
        if (
            share >= thresholds.HOST_AT_A_LINE
            and not is_the_loader
            and median_low(lines.shares_at(samples, line)) >= share / 2
        ):
            left -= share
            named.add(line.place.function)
            yield _Loss(share, line, measured)
    if loss := _in_the_model(timings, left):
        left -= loss.share
        yield loss
    if loss := _each_at_its_own(timings, left, named, measured):
        left -= loss.share
        yield loss
    least = (
        thresholds.HOST_ON_GPUS if on_gpus else max(thresholds.HOST_ON_CPUS, thresholds.UNEXPLAINED_ON_CPUS_US / step)
    )
    if timings.pacer.digest.has_only_ranges:
        least = thresholds.HOST_ON_GPUS
    if breakdown := timings.ranks[0].digest.breakdown:
        least = breakdowns.min_idle_share(breakdown)
    if left >= least:
        how = (
            "A capture with the probe, or py-spy," if timings.pacer.digest.platform else "The stacks option, or py-spy,"
        )
        yield _Loss(left, None, measured, further="" if samples else f"{how} shows what it is.")


def _in_the_model(timings: Timings, idle_share: float) -> _Loss | None:
    """On a CPU the trace counts such Python with the forward pass. On a GPU it costs only while the device idles."""
    samples = timings.samples_of(timings.ranks)
    if timings.profile.on_cpus:
        line = lines.python_in_the_model(
            samples, min(rank.digest.python_us for rank in timings.ranks) / timings.step_us
        )
    else:
        line = lines.python_in_the_model(samples, timings.profile.phases.host / timings.step_us)
        line = line if line and line.place.share <= 1.1 * idle_share else None
    if (
        not line
        or (share := line.place.share) < thresholds.HOST_AT_A_LINE
        or median_low(lines.shares_at(samples, line)) < share / 2
    ):
        return None
    evidence = f"{_who(timings).capitalize()} runs no operator for that long, though it is inside the model."
    advice = "Work that out once and keep it, move it to the loader's workers, or write it with tensor operations."
    return _Loss(share, line, evidence, advice)


def _each_at_its_own(timings: Timings, left: float, named: set[str], measured: str) -> _Loss | None:
    """The ranks lose the same time in different functions, so that no rank waits for another."""
    slow = {straggler.rank.number for straggler in timings.stragglers}
    tops = []
    for rank in sorted(timings.ranks[: lines.MAX_PEERS], key=lambda rank: rank.number in slow):
        shared = lines.shared(timings.samples_of([rank]), Cause.HOST, thresholds.HOST_AT_A_LINE)
        own = (line for line in shared if line.place.function not in named and line.place.activity != frames.INPUT)
        if left < thresholds.HOST_AT_A_LINE or (top := next(own, None)) is None:
            return None
        tops.append((rank.number, top))
    first, first_line = tops[0]
    others = {str(line.where): number for number, line in tops if line.place.function != first_line.place.function}
    if not others:
        return None
    elsewhere = some(f"rank {number} in {where}" for where, number in others.items())
    evidence = f"{measured} They do so in different functions. Fix all of them to speed up the step: {elsewhere}."
    share = min(left, *(line.place.share for _, line in tops))
    return _Loss(share, first_line, evidence, whole=f"rank {first}'s step")


def _lost_us(timings: Timings, taken_us: float) -> float:
    """What every rank loses in the same step. Beyond that it is a straggler's or an imbalance."""
    host = timings.lineup.spent(Cause.HOST)
    by_turns = float(host.mean(axis=1).min() - host.min(axis=0).mean())
    least = min(timings.ranks, key=lambda rank: timings.means[rank.number].host)
    lost = timings.means[least.number].host - taken_us
    if breakdown := least.digest.breakdown:  # a GPU may also idle with its queue full, and then not for the host
        lost = min(lost, breakdown.idle.host + breakdown.idle.between_operators)
    return max(0.0, lost - by_turns)


def _who(timings: Timings) -> str:
    if len(timings.ranks) == 1:
        return "the trainer"
    return "every captured rank" if timings.some_unseen else "every rank"


def _message(who: str, cost: Claim, line: Line | None) -> str:
    activity = line.place.activity if line else None
    if activity == frames.INPUT:
        return f"the job waits for its input {cost} of each step"
    # A compiler runs operators too, so its share may be more than the step's outside them.
    return f"{who} spends {cost} of each step in Python" + (
        "" if activity == frames.COMPILING else ", outside any operator"
    )
