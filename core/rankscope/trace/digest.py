"""Shrink a Summary to what the diagnosis needs, in a size that does not grow with the trace."""

from collections import defaultdict
from itertools import pairwise
from statistics import fmean
from typing import Any

import msgspec

from rankscope.messages.wording import clip
from rankscope.records.summary import (
    MAX_DIGEST_BYTES,
    Band,
    Digest,
    Group,
    OwnTime,
    Phases,
    Step,
    Summary,
    Tally,
    mean_of,
)
from rankscope.trace.kinds import POINT_TO_POINT
from rankscope.trace.names import short_name
from rankscope.trace.own_times import first_of
from rankscope.trace.series import series_of

_SINGLES = 6  # the steps with the most work stay apart: they show a rank that is slow only now and then
_WIDE_BANDS = 10
_TIMES = 24
_DETAILS = ("breakdown", "places", "bandwidths", "annotations")
_DETAIL_BYTES = 1050
_OWN_TIMES_BYTES = 400  # at least
_OWN_TIMES = 16  # rows of each, at most
_WORTH = {"losses": 8, "places": 3}  # a byte of these, in bytes of the other lists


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
        unread_device=summary.unread_device,
        lacks_device=summary.lacks_device,
        python_us=summary.python_us,
        platform=summary.platform,
        transports=summary.transports,
    )
    result = _with_details(result, summary)
    while _size(result) > MAX_DIGEST_BYTES - _OWN_TIMES_BYTES * bool(summary.own_kernels or summary.own_operators):
        shrinking = [name for name in ("kernels", "collectives", "groups") if getattr(result, name)]
        longest = max(shrinking or _DETAILS, key=lambda name: _size(getattr(result, name) or ""))
        shorter = None if longest == "breakdown" else getattr(result, longest)[:-1]
        result = msgspec.structs.replace(result, **{longest: shorter})
    return _with_own_times(result, summary)


def _with_own_times(result: Digest, summary: Summary) -> Digest:
    """They fill the room that is left, the longest first. A kernel that the digest names already goes by its place."""
    places: dict[str | int, int] = {tally.name: at for at, tally in enumerate(result.kernels)}
    room = MAX_DIGEST_BYTES - _size(result)
    lists = [
        [OwnTime(places.get(row.name, row.name), row.us) for row in first_of(rows, _OWN_TIMES)]
        for rows in (summary.own_kernels, summary.own_operators)
    ]
    while _size(lists) > room and (longer := max(lists, key=_size)):
        longer[:] = first_of(longer, len(longer) - 2) if len(longer) > 2 else []
    return msgspec.structs.replace(result, own_kernels=lists[0], own_operators=lists[1])


def with_all_own_times(summary: Summary) -> Digest:
    """For a digest that is not sent anywhere, so that a comparison leaves less unexplained."""
    lists = {"own_kernels": summary.own_kernels, "own_operators": summary.own_operators}
    return msgspec.structs.replace(digest(summary), **lists)


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))


def _with_details(result: Digest, summary: Summary) -> Digest:
    """Every list begins with what matters most. Those that only fill tables give way before the losses and places."""
    breakdown = summary.breakdown
    lists: dict[str, list[Any]] = {
        "losses": breakdown.losses[:] if breakdown else [],
        "places": summary.places[:],
        "copies": breakdown.copies[:4] if breakdown else [],
        "products": breakdown.products[:3] if breakdown else [],
        "bandwidths": summary.bandwidths[:4],
        "annotations": summary.annotations[:6],
    }
    bare = breakdown and msgspec.structs.replace(breakdown, losses=[], copies=[], products=[])
    while _size(list(lists.values())) + _size(bare) > _DETAIL_BYTES and any(lists.values()):
        lists[max(lists, key=lambda name: (_size(lists[name]) - 2) / _WORTH.get(name, 1))].pop()
    if breakdown:
        breakdown = msgspec.structs.replace(
            breakdown, **{name: lists.pop(name) for name in ("losses", "copies", "products")}
        )
    return msgspec.structs.replace(result, breakdown=breakdown, **{name: lists[name] for name in _DETAILS[1:]})
