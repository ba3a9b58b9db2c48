"""All ranks lose time in Python, outside any operator."""

from collections.abc import Iterator
from statistics import median_low

from rankscope.diagnosis import breakdowns, input_wait, lines
from rankscope.diagnosis.evidence import Evidence, Statement, Timings
from rankscope.messages.phrases import as_stored, duration, percent
from rankscope.messages.wording import some
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.stacks import frames

_MIN_SHARE = 0.06  # if one function of the user's takes that much
# Otherwise it may be the Python between small operators, which no one change removes.
_MIN_SHARE_ON_GPUS = 0.20
_MIN_SHARE_ON_CPUS = 0.40
_MIN_US_ON_CPUS = 50_000
_MAX_LINES = 3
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
    named = set[str]()
    for line in lines.shared(samples, Cause.HOST, _MIN_SHARE)[:_MAX_LINES]:
        # A collection or a compiler inside the model is no operator either, though the trace counts it with the pass.
        # But on a GPU it may run while the device is still busy.
        is_in_a_pass = line.has_a_reason and not on_gpus and line.place.share > 2 * turns
        share = line.place.share if is_in_a_pass else min(left, line.place.share)
        is_the_loader = line.place.activity == frames.INPUT and input_wait.lost_us(timings)
        if share >= _MIN_SHARE and not is_the_loader and median_low(lines.shares_at(samples, line)) >= share / 2:
            left -= share
            named.add(line.place.function)
            yield lines.explained(_at(line, share, who, measured), line)
    if finding := _in_the_model(timings, left):
        left -= finding.share or 0
        yield finding
    if finding := _each_at_its_own(timings, left, named, measured):
        left -= finding.share or 0
        yield finding
    least = _MIN_SHARE_ON_GPUS if on_gpus else max(_MIN_SHARE_ON_CPUS, _MIN_US_ON_CPUS / step)
    if breakdown := timings.ranks[0].digest.breakdown:
        least = breakdowns.least_idle_share(breakdown)
    if left >= least:
        advice = _ADVICE + ("" if samples else " The stacks option, or py-spy, shows what it is.")
        yield Finding(FindingType.HOST_BOUND, _message(who, left), measured, advice, as_stored(left), Cause.HOST)


def _in_the_model(timings: Timings, idle_share: float) -> Finding | None:
    """On a CPU the trace counts such Python with the forward pass. On a GPU it costs only while the device idles."""
    samples = timings.samples_of(timings.ranks)
    if timings.profile.on_cpus:
        line = lines.python_in_the_model(
            samples, min(rank.digest.python_us for rank in timings.ranks) / timings.step_us
        )
    else:
        line = lines.python_in_the_model(samples, timings.profile.phases.host / timings.step_us)
        line = line if line and line.place.share <= 1.1 * idle_share else None
    if not line or (share := line.place.share) < _MIN_SHARE or median_low(lines.shares_at(samples, line)) < share / 2:
        return None
    who = _who(timings)
    evidence = f"{who.capitalize()} runs no operator for that long, though it is inside the model."
    advice = "Work that out once and keep it, move it to the loader's workers, or write it with tensor operations."
    found = Finding(FindingType.HOST_BOUND, _message(who, share), evidence, advice, as_stored(share), Cause.HOST)
    return lines.explained(found, line)


def _each_at_its_own(timings: Timings, left: float, named: set[str], measured: str) -> Finding | None:
    """The ranks lose the same time in different functions, so that no rank waits for another."""
    slow = {one.rank.number for one in timings.stragglers}
    tops = []
    for rank in sorted(timings.ranks[: lines.MAX_PEERS], key=lambda rank: rank.number in slow):
        shared = lines.shared(timings.samples_of([rank]), Cause.HOST, _MIN_SHARE)
        own = (line for line in shared if line.place.function not in named and line.place.activity != frames.INPUT)
        if left < _MIN_SHARE or (top := next(own, None)) is None:
            return None
        tops.append((rank.number, top))
    if not (
        others := {str(line.where): number for number, line in tops if line.place.function != tops[0][1].place.function}
    ):
        return None
    share = min(left, *(line.place.share for _, line in tops))
    elsewhere = some(f"rank {number} in {where}" for where, number in others.items())
    evidence = f"{measured} They do so in different functions. Fix all of them to speed up the step: {elsewhere}."
    found = Finding(
        FindingType.HOST_BOUND, _message(_who(timings), share), evidence, _ADVICE, as_stored(share), Cause.HOST
    )
    return lines.explained(found, tops[0][1], whole=f"rank {tops[0][0]}'s step")


def _lost_us(timings: Timings) -> float:
    """What every rank loses in the same step. Beyond that it is a straggler's, an imbalance, or another rule's."""
    host = timings.lineup.spent(Cause.HOST)
    by_turns = float(host.mean(axis=1).min() - host.min(axis=0).mean())
    least = min(timings.ranks, key=lambda rank: timings.means[rank.number].host)
    lost = timings.means[least.number].host - breakdowns.claimed_us(least.digest).host
    if breakdown := least.digest.breakdown:  # a GPU may also idle with its queue full, and then not for the host
        lost = min(lost, breakdown.idle.host + breakdown.idle.between_operators)
    return max(0.0, lost - by_turns)


def _who(timings: Timings) -> str:
    if len(timings.ranks) == 1:
        return "the trainer"
    return "every captured rank" if timings.some_unseen else "every rank"


def _message(who: str, share: float) -> str:
    return f"{who} spends {percent(share)} of each step in Python, outside any operator"


def _at(line: lines.Line, share: float, who: str, measured: str) -> Finding:
    if line.place.activity != frames.INPUT:
        # A compiler runs operators too, so its share may be more than the step's outside them.
        message = (
            _message(who, share).partition(", outside")[0]
            if line.place.activity == frames.COMPILING
            else _message(who, share)
        )
        return Finding(FindingType.HOST_BOUND, message, measured, _ADVICE, as_stored(share), Cause.HOST)
    message = f"the job waits for its input {percent(share)} of each step"
    advice = "Fetch the next batches in the background, as a DataLoader with workers does."
    return Finding(FindingType.INPUT_BOUND, message, measured, advice, as_stored(share), Cause.DATA_LOADING)
