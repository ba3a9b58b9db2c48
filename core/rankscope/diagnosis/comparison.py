"""How a job's step has changed since a baseline."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median, stdev

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis import differences, throughput
from rankscope.diagnosis.lines import Sampled
from rankscope.diagnosis.stragglers.lateness import loader_takes_the_cores
from rankscope.messages.phrases import IN_CAUSE, as_stored, by_cause, duration, percent
from rankscope.records.analysis import (
    Cause,
    Change,
    Comparison,
    Contribution,
    Finding,
    FindingType,
    History,
    Profile,
    Rank,
)
from rankscope.records.summary import ASCEND, NO_WORK, NSYS, PHASE_NAMES, XLA, Phases

_FULL_LIST = 8  # a digest that is short of room keeps fewer than twelve
_PROFILERS = {"": "PyTorch's profiler", XLA: "XLA's profiler", NSYS: "Nsight Systems", ASCEND: "Ascend's profiler"}


def profile(ranks: list[Rank], means: dict[int, Phases], sampled: Mapping[int, Sampled]) -> Profile:
    rank = min(ranks, key=lambda rank: means[rank.number].collectives)
    pacer, places = rank.digest, sampled[rank.number].places if rank.number in sampled else ()
    phases, steps = pacer.mean, pacer.steps
    variance = sum(band.steps * (band.mean.total - phases.total) ** 2 for band in pacer.bands) / max(1, steps - 1)
    # The tallies cover the whole trace, with its part steps at either end.
    steps_in_trace = max(steps, pacer.seconds * 1e6 / phases.total)
    kernels: dict[str, float] = defaultdict(float)
    for tally in pacer.kernels:
        kernels[tally.name] += round(tally.us / steps_in_trace, 1)
    spread = (variance / steps) ** 0.5
    return replace(
        Profile(len(ranks), steps, phases, spread, dict(kernels), pacer.device is None, pacer.has_phases),
        profiler=pacer.profiler,
        own_operators=differences.of_rows(pacer.own_operators, pacer.kernels),
        own_kernels=differences.of_rows(pacer.own_kernels, pacer.kernels),
        own_lines=differences.of_places(places, phases.total),
    )


def of_another_profiler(baseline: Profile, profilers: Iterable[str]) -> str | None:
    """Why a run of these profilers cannot be compared with it. Samples are no profiler's, and compare with any."""
    if baseline.is_sampled or not (used := set(profilers)) or baseline.profiler in used:
        return None
    then, now = (_PROFILERS.get(profiler, profiler) for profiler in (baseline.profiler, min(used)))
    return (
        f"the baseline was recorded with {then}, and this run with {now}. Each slows a job by its own amount, and has "
        "its own names for the work. Record both runs with one profiler."
    )


def compare(name: str, before: Profile, after: Profile) -> Comparison:
    step = Change("step", before.phases.total, after.phases.total)
    if before.is_sampled or after.is_sampled:
        return Comparison(name, step, [], [], throughput.change(before, after), differences.explain(before, after))

    # Only the top kernels are known. One that is missing from a full list took no longer than the last on it.
    def known(profile: Profile, kernel: str) -> float | None:
        return profile.kernels.get(kernel, None if len(profile.kernels) >= _FULL_LIST else 0.0)

    kernels = [Change(kernel, known(before, kernel), known(after, kernel)) for kernel in before.kernels | after.kernels]
    turns = (
        [Change("waiting for a late rank", before.turns_us, after.turns_us)]
        if before.turns_us or after.turns_us
        else []
    )
    return Comparison(
        name,
        step,
        [*map(Change, PHASE_NAMES, _measured(before), _measured(after)), *turns],
        sorted(kernels, key=lambda change: -abs(_min_growth(change, before, after)))[:12],
        throughput.change(before, after),
        differences.explain(before, after),
    )


def _measured(profile: Profile) -> list[float | None]:
    phases = replace(profile.phases, collectives=profile.phases.collectives - profile.turns_us)
    times = zip(PHASE_NAMES, phases.values, strict=True)
    return [us if profile.has_phases or name == "collectives" else None for name, us in times]


def _by_cause(profile: Profile, by_phase: bool) -> dict[Cause, float]:
    """Waiting for a rank that is late counts in the phase in which it is late."""
    collectives = profile.phases.collectives - profile.turns_us
    if not by_phase:
        return {Cause.UNKNOWN: profile.phases.total - collectives, Cause.COMMUNICATION: collectives}
    spent = by_cause(profile.phases) | {Cause.COMMUNICATION: collectives}
    if profile.turns_cause in spent:
        spent[profile.turns_cause] += profile.turns_us
    return spent


def _min_growth(change: Change, before: Profile, after: Profile) -> float:
    if change.before_us is None:
        return max(0, (change.after_us or 0) - min(before.kernels.values()))
    if change.after_us is None:
        return min(0, min(after.kernels.values()) - change.before_us)
    return change.after_us - change.before_us


def _told(change: Change | Contribution) -> str:
    now = duration(change.after_us or 0)
    if change.before_us is None:
        return f"{change.name} takes {now}, and was not among the longest before."
    return f"{change.name} went from {duration(change.before_us)} to {now}."


def _grown(comparison: Comparison, before: Profile, after: Profile, least_us: float) -> Sequence[Change | Contribution]:
    """The kernels, or else the operators, that have grown most. Runs of earlier releases have only their totals."""
    if (found := comparison.explanation) and (rows := found.kernels or found.operators):
        return [row for row in rows[:-1] if row.change_us > least_us and row.name not in NO_WORK]
    return [change for change in comparison.kernels if _min_growth(change, before, after) > least_us]


def is_beyond_noise(before: Profile, after: Profile) -> bool:
    noise: float = (before.spread_us**2 + after.spread_us**2) ** 0.5
    return after.phases.total - before.phases.total >= thresholds.REGRESSION_ABOVE_NOISE * noise


def _growth(before: Profile, after: Profile) -> tuple[float, bool]:
    """Of a step, or 0 if it is too small to matter; and whether it stands out from the noise."""
    before = throughput.for_the_same_work(before, after)
    growth = after.phases.total - before.phases.total
    return growth if 0 < thresholds.REGRESSION * before.phases.total <= growth else 0, is_beyond_noise(before, after)


def uncaptured(own: Profile, other: Profile) -> str | None:
    """A clause on the ranks that a run lacks. Where it does not tell its job's size, that is the other run's."""
    if own.ranks >= (size := own.job_size or other.job_size or other.ranks):
        return None
    return f"only {own.ranks:,} of {size:,} ranks {'was' if own.ranks == 1 else 'were'} captured"


def _where(before: Profile, after: Profile) -> tuple[str, Cause | None]:
    """A rank that was not captured shows only as the others' time in collectives, whatever it spends its own on."""
    if before.is_sampled or after.is_sampled:
        return "in a phase that only traces of both runs would show", None
    cause = _grown_most(before, after)[0]
    if cause is Cause.COMMUNICATION and uncaptured(after, before):
        return f"{_phase(cause)}, unless that is waiting for a rank that was not captured", None
    if uncaptured(before, after) and after.ranks > before.ranks and cause is not Cause.COMMUNICATION:
        return f"{_phase(cause)}, unless a rank that was not captured then already spent as much there", None
    return _phase(cause), cause


def slower(comparison: Comparison, before: Profile, after: Profile) -> str:
    if speeds := throughput.with_another_batch(before, after):
        return throughput.both(speeds, comparison.baseline)
    return f"a step is {percent(after.phases.total / before.phases.total - 1)} slower than in {comparison.baseline}"


def doubt(comparison: Comparison, before: Profile, after: Profile) -> str | None:
    """For a step that has grown, where that may be chance. It is no finding, and no all-clear either."""
    growth, is_clear = _growth(before, after)
    if not growth or is_clear:
        return None
    return (
        f"{slower(comparison, before, after)}, but the steps vary too much to be sure: capture more of them; "
        f"the growth is mostly {_where(throughput.for_the_same_work(before, after), after)[0]}"
    )


def gain(before: Profile, after: Profile) -> str | None:
    """A clause for a job that has become faster, by the same measure as a regression."""
    saving, is_clear = _growth(after, before)
    if not (saving and is_clear):
        return None
    if throughput.with_another_batch(before, after):
        return "that is a gain"
    ratio, speeds = before.phases.total / after.phases.total, throughput.speeds(before, after)
    more = speeds.clause if speeds else f"it makes {throughput.amount_of(ratio, 'steps')} a second"
    clause = f"that is a gain: {more}"
    where, cause = _where(after, before)
    return f"{clause}, and saves the time mostly {where}" if cause else clause


def without_regression(comparison: Comparison, before: Profile, after: Profile) -> str | None:
    """What is worth saying of a job that is no slower."""
    gained = gain(before, after)
    if speeds := throughput.with_another_batch(before, after):
        return "; ".join(filter(None, (throughput.both(speeds, comparison.baseline), gained)))
    shorter = percent(1 - after.phases.total / before.phases.total)
    return gained and f"a step is {shorter} shorter than in {comparison.baseline}; {gained}"


def _grown_most(before: Profile, after: Profile) -> tuple[Cause, float, float]:
    """With its time before and after."""
    then, now = (_by_cause(profile, before.has_phases and after.has_phases) for profile in (before, after))
    cause = max(now, key=lambda cause: now[cause] - then[cause])
    if after.on_cpus and cause is Cause.COMPUTE and loader_takes_the_cores(after.phases, before.phases):
        cause = Cause.DATA_LOADING
    return cause, then[cause], now[cause]


def _phase(cause: Cause) -> str:
    return "outside collectives" if cause is Cause.UNKNOWN else IN_CAUSE[cause]


def is_usual(step_us: float, earlier_us: Sequence[float]) -> bool:
    """Runs of a healthy job differ by more than the steps of one run show. The fewer there are, the less is known."""
    if not (runs := len(earlier_us)):
        return False
    usual, spread = median(earlier_us), stdev(earlier_us) if runs > 1 else 0
    least = max(thresholds.REGRESSION, thresholds.REGRESSION_IN_FIRST_RUNS - thresholds.REGRESSION * (runs - 1))
    return step_us <= usual + max(least * usual, (thresholds.REGRESSION_ABOVE_NOISE + 4 / runs) * spread)


def since_before(history: History) -> Finding:
    share = history.since_us / history.before_us - 1
    return Finding(
        FindingType.REGRESSION,
        f"a step is {percent(share)} slower than it was",
        f"By the probe, and with no profiler running, a step took {duration(history.before_us)} and then "
        f"{duration(history.since_us)}.",
        "Look at what changed at that time: the data, the storage, the nodes, or the job's own schedule.",
        as_stored(share),
    )


def regression(comparison: Comparison, before: Profile, after: Profile) -> Finding | None:
    growth, is_clear = _growth(before, after)
    if not (growth and is_clear):
        return None
    if speeds := throughput.with_another_batch(before, after):
        same = throughput.for_the_same_work(before, after)
        where, sure_cause = _where(same, after)
        return Finding(
            FindingType.REGRESSION,
            slower(comparison, before, after),
            f"{speeds.figures} For the same work, the time has grown mostly {where}.",
            "Look at what changed: the batch, the number of ranks, or the code.",
            as_stored(growth / same.phases.total),
            sure_cause,
        )
    if before.is_sampled or after.is_sampled:
        share = growth / before.phases.total
        return Finding(
            FindingType.REGRESSION,
            slower(comparison, before, after),
            f"By the probe, a step took {duration(before.phases.total)} and now takes {duration(after.phases.total)}.",
            "Compare the lines that the two runs' verdicts name.",
            as_stored(share),
        )
    cause, then, now = _grown_most(before, after)
    phase = _phase(cause)
    evidence = (
        f"A step took {duration(before.phases.total)} and now takes {duration(after.phases.total)}. "
        f"The time {phase} went from {duration(then)} to {duration(now)}."
    )
    grown = _grown(comparison, before, after, growth / 10)
    if cause is not Cause.COMMUNICATION and after.turns_us - before.turns_us > growth / 2:
        evidence += " That is on the rank which is last in a step: ranks now take turns being late."
    elif grown and cause in (Cause.COMPUTE, Cause.OPTIMIZER, Cause.UNKNOWN):
        evidence += f" {_told(grown[0])}"
    lacks = {"the baseline": uncaptured(before, after), "this run": uncaptured(after, before)}
    evidence += "".join(f" In {run}, {clause}." for run, clause in lacks.items() if clause)
    if before.ranks != after.ranks and not any(lacks.values()):
        evidence += f" The baseline had {before.ranks} ranks, and this run {after.ranks}."
    where, sure_cause = _where(before, after)
    share = growth / before.phases.total
    return Finding(
        FindingType.REGRESSION,
        f"{slower(comparison, before, after)}, mostly {where}",
        evidence,
        "Look at what changed in that phase: the code, the image, the data or the nodes. Compare only runs with the "
        "same torch options, since those cost time too."
        if sure_cause
        else "Profile the whole job both times. Only that shows which rank the others wait for.",
        as_stored(share),
        sure_cause,
    )
