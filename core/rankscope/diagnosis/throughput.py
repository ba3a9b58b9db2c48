"""Two runs whose steps train on different amounts are compared by their speed, and not by their steps."""

from dataclasses import dataclass

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.messages.phrases import duration, percent
from rankscope.messages.wording import figure
from rankscope.records.analysis import Profile, ThroughputChange
from rankscope.records.summary import Phases

_TIMES = {2: "twice", 3: "three times", 4: "four times", 5: "five times", 6: "six times", 8: "eight times"}


@dataclass(frozen=True)
class Speeds:
    """What two runs train on in a step, in the finer unit that both have."""

    unit: str
    before: Profile
    after: Profile
    work_before: float
    work_after: float

    @property
    def has_another_batch(self) -> bool:
        """Sequences vary in length by chance, so tokens have to differ by more."""
        least = thresholds.OTHER_BATCH if self.unit == "samples" else thresholds.OTHER_TOKENS
        return abs(self.work_after / self.work_before - 1) >= least

    @property
    def step_ratio(self) -> float:
        return self.after.phases.total / self.before.phases.total

    @property
    def ratio(self) -> float:
        return self.work_after / self.work_before / self.step_ratio if self.has_another_batch else 1 / self.step_ratio

    @property
    def clause(self) -> str:
        return f"it trains on {amount_of(self.ratio, self.unit)} a second"

    @property
    def figures(self) -> str:
        then, now = self.before.phases.total, self.after.phases.total
        return (
            f"A step of {self.work_before:,.0f} {self.unit} took {duration(then)}, and one of {self.work_after:,.0f} "
            f"takes {duration(now)}: {figure(self.work_before / then * 1e6)} {self.unit} a second, and now "
            f"{figure(self.work_after / now * 1e6)}."
        )


def speeds(before: Profile, after: Profile) -> Speeds | None:
    if not (before.phases.total and after.phases.total and before.samples and after.samples):
        return None
    by_samples = Speeds("samples", before, after, before.samples, after.samples)
    if not (before.tokens and after.tokens):
        return by_samples
    by_tokens = Speeds("tokens", before, after, before.tokens, after.tokens)
    return by_samples if by_samples.has_another_batch and _are_alike(by_samples, by_tokens) else by_tokens


def _are_alike(by_samples: Speeds, by_tokens: Speeds) -> bool:
    """Whether the samples have a small change that the tokens bear out, and cannot show by themselves."""
    growths = [speed.work_after / speed.work_before for speed in (by_samples, by_tokens)]
    return not by_tokens.has_another_batch and abs(growths[1] / growths[0] - 1) < thresholds.OTHER_BATCH


def change(before: Profile, after: Profile) -> ThroughputChange | None:
    if (found := speeds(before, after)) is None:
        return None
    rates = found.work_before / before.phases.total, found.work_after / after.phases.total
    return ThroughputChange(found.unit, *(round(1e6 * rate, 3) for rate in rates))


def with_another_batch(before: Profile, after: Profile) -> Speeds | None:
    found = speeds(before, after)
    return found if found and found.has_another_batch else None


def for_the_same_work(before: Profile, after: Profile) -> Profile:
    """The earlier run, with its times scaled to what a step of the later one trains on."""
    if (found := with_another_batch(before, after)) is None:
        return before
    times = found.work_after / found.work_before
    return replace(
        before,
        phases=Phases(*(us * times for us in before.phases.values)),
        spread_us=before.spread_us * times,
        turns_us=before.turns_us * times,
        samples=after.samples,
        tokens=after.tokens,
    )


def _times(ratio: float) -> str:
    is_whole = abs(ratio / round(ratio) - 1) < 0.05
    return _TIMES.get(round(ratio), f"{round(ratio):,} times") if is_whole else f"{ratio:.1f} times"


def amount_of(ratio: float, unit: str) -> str:
    if ratio >= 1.9:
        return f"{_times(ratio)} as many {unit}"
    if abs(ratio - 1) < thresholds.REGRESSION:
        return f"about as many {unit}"
    return f"{percent(abs(ratio - 1))} {'more' if ratio > 1 else 'fewer'} {unit}"


def length_of(ratio: float) -> str:
    if ratio >= 1.9:
        return f"{_times(ratio)} as long"
    if abs(ratio - 1) < thresholds.REGRESSION:
        return "about as long"
    return f"{percent(abs(ratio - 1))} {'longer' if ratio > 1 else 'shorter'}"


def both(found: Speeds, baseline: str) -> str:
    as_or_than = "than" if abs(found.step_ratio - 1) >= thresholds.REGRESSION and found.step_ratio < 1.9 else "as"
    return f"the step is {length_of(found.step_ratio)} {as_or_than} in {baseline}, and {found.clause}"
