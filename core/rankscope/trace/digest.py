"""Shrink a Summary to what the diagnosis needs, in a size that does not grow with the trace."""

from collections import defaultdict
from itertools import pairwise
from statistics import fmean

import msgspec

from rankscope.summary import MAX_DIGEST_BYTES, Band, Digest, Group, Phases, Step, Summary, Tally, mean_of
from rankscope.trace._series import series_of
from rankscope.trace.kinds import POINT_TO_POINT
from rankscope.wording import clip

_SINGLES = 6  # the steps with the most work stay apart: they show a rank that is slow only now and then
_WIDE_BANDS = 10
_TIMES = 24


def _cuts(size: int, parts: int) -> list[tuple[int, int]]:
    return [(low, high) for low, high in pairwise(size * part // parts for part in range(parts + 1)) if low < high]


def _bands(steps: list[Step]) -> list[Band]:
    ranked = [Band(1, step.phases) for step in sorted(steps, key=lambda step: -step.phases.work)]
    rest = ranked[_SINGLES:]
    groups = [[band] for band in ranked[:_SINGLES]] + [rest[low:high] for low, high in _cuts(len(rest), _WIDE_BANDS)]
    return [Band(len(group), Phases(*map(round, mean_of(group).values))) for group in groups]


def _groups(summary: Summary) -> list[Group]:
    used = defaultdict(list)
    for collective in summary.collectives:
        used[collective.group, collective.kind in POINT_TO_POINT].append(collective)
    return [
        Group(
            key,
            clip(found[0].group_name, 40),
            found[0].group_size,
            min(2**53, sum(c.bytes * c.count for c in found)),
            direct,
        )
        for (key, direct), found in used.items()
    ][:12]


def digest(summary: Summary) -> Digest:
    times = [step.phases.total for step in summary.steps]
    tallies = summary.kernels if summary.device else summary.operators
    collectives = [
        msgspec.structs.replace(item, group_name=clip(item.group_name, 40), us=round(item.us))
        for item in sorted(summary.collectives, key=lambda item: -item.us)
    ]
    result = Digest(
        seconds=min(summary.seconds, 1e9),
        bands=_bands(summary.steps),
        step_times=[round(fmean(times[low:high])) for low, high in _cuts(len(times), _TIMES)],
        groups=_groups(summary),
        world_size=summary.world_size,
        step_mark=summary.step_mark,
        series=series_of(summary),
        shape=summary.shape,
        damaged=bool(summary.damage),
        device=summary.device,
        launches=summary.launches,
        kernels=[Tally(short_name(item.name), item.count, round(item.us)) for item in tallies[:12]],
        collectives=collectives[:6],
        peak_bytes=max((peak.allocated_bytes for peak in summary.memory), default=None),
    )
    while len(msgspec.json.encode(result)) > MAX_DIGEST_BYTES:
        longest = max(
            ("kernels", "collectives", "groups"), key=lambda name: len(msgspec.json.encode(getattr(result, name)))
        )
        result = msgspec.structs.replace(result, **{longest: getattr(result, longest)[:-1]})
    return result


def short_name(name: str) -> str:
    """Kernels' names differ deep inside their template arguments, so the noise goes before the end is cut off."""
    for noise in ("void ", "at::native::", "(anonymous namespace)::", "at::", "c10::", "std::"):
        name = name.replace(noise, "")
    return clip(name, 100)
