"""Which operators, kernels and lines explain the difference between two runs' steps."""

from collections import defaultdict
from collections.abc import Sequence

from rankscope import thresholds
from rankscope.records.analysis import Contribution, Explanation, OwnTimes, Profile
from rankscope.records.frame import Place
from rankscope.records.summary import LEFT_OUT, OwnTime, Tally

REST = "(the rest)"

_MAX_ROWS = 12


def of_rows(rows: Sequence[OwnTime], kernels: Sequence[Tally] = ()) -> OwnTimes | None:
    """A row may stand for one of the digest's `kernels` by its place."""
    names = dict(enumerate(tally.name for tally in kernels))
    times = {name: row.us for row in rows if (name := names.get(row.name) if isinstance(row.name, int) else row.name)}
    return OwnTimes(times, max((row.us for row in rows if row.name == LEFT_OUT), default=0)) if times else None


def of_places(places: Sequence[Place], step_us: float) -> OwnTimes | None:
    """A function counts with all of its lines, and is named by the busiest. Only the longest few are ever known."""
    shares, busiest = defaultdict[tuple[str, str], float](float), dict[tuple[str, str], str]()
    for place in sorted(places, key=lambda place: -place.share):
        shares[key := (place.function, place.where.file)] += place.share
        busiest.setdefault(key, str(place.where))
    if not shares:
        return None
    unseen = min(min(place.share for place in places), max(0.0, 1 - sum(shares.values())))
    return OwnTimes({busiest[key]: round(share * step_us) for key, share in shares.items()}, round(unseen * step_us))


def explain(before: Profile, after: Profile) -> Explanation | None:
    whole = before.phases.total, after.phases.total
    found = Explanation(
        _contributions(before.own_operators, after.own_operators, *whole),
        _contributions(before.own_kernels, after.own_kernels, *whole),
        _contributions(_with_the_lines_of(after.own_lines, before.own_lines), after.own_lines, *whole),
    )
    return found if found.operators or found.kernels or found.lines else None


def _with_the_lines_of(after: OwnTimes | None, before: OwnTimes | None) -> OwnTimes | None:
    """An edit moves the lines below it, so a function is known again without its line's number."""
    if not before or not after:
        return None
    now = {name.rpartition(":")[0]: name for name in after.us}
    return OwnTimes({now.get(name.rpartition(":")[0], name): us for name, us in before.us.items()}, before.others_us)


def _contributions(
    before: OwnTimes | None, after: OwnTimes | None, before_us: float, after_us: float
) -> list[Contribution]:
    """Those that go the step's way come first, the largest first. With the last, they add up to its change."""
    if not before or not after:
        return []
    whole, least = after_us - before_us, thresholds.WORTH_A_ROW * max(before_us, after_us)
    changed = (_contribution(name, before, after) for name in before.us | after.us)
    rows = sorted((row for row in changed if abs(row.change_us) >= least), key=lambda row: -abs(row.change_us))
    rows = sorted(rows[:_MAX_ROWS], key=lambda row: row.change_us * (-1 if whole >= 0 else 1))
    return [*rows, Contribution(REST, None, None, whole - sum(row.change_us for row in rows))]


def _contribution(name: str, before: OwnTimes, after: OwnTimes) -> Contribution:
    """Where one run does not list it, this is the least by which it has changed."""
    then, now = (times.us.get(name, None if times.others_us else 0.0) for times in (before, after))
    if then is None:
        return Contribution(name, then, now, max(0.0, (now or 0) - before.others_us))
    return Contribution(name, then, now, min(0.0, after.others_us - then) if now is None else now - then)
