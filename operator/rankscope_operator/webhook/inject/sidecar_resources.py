"""The sidecar's requests and limits, such that the pod keeps its class and still passes its LimitRanges. No I/O."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, Decimal

from rankscope.cluster import Json
from rankscope.cluster.quantities import quantity
from rankscope_operator.settings import SidecarSettings

_LEAST_MEMORY = 128 << 20  # with less, an upload could get the sidecar killed


class NoRoom(Exception):
    pass


def sidecar_resources(spec: Json, sidecar: SidecarSettings, ranges: Sequence[Json]) -> Json:
    """`ranges` has the items of the namespace's LimitRanges."""
    if spec.get("resources"):
        return {}  # the pod's own budget decides its class, and requests of ours could exceed it
    guaranteed = all(map(_is_guaranteed, [*spec["containers"], *(spec.get("initContainers") or ())]))
    requests, limits = dict(sidecar.limits if guaranteed else sidecar.requests), dict(sidecar.limits)
    for name in limits.keys() & requests.keys():
        request, limit = asked = quantity(requests[name]), quantity(limits[name])
        least = max(_bounds(ranges, "Container", "min", name), default=Decimal(0))
        theirs = sum(quantity(c.get("resources", {}).get("limits", {}).get(name, 0)) for c in spec["containers"])
        room = [most - theirs for most in _bounds(ranges, "Pod", "max", name)]
        limit = min(max(limit, least), *_bounds(ranges, "Container", "max", name), *room, Decimal("Infinity"))
        if limit < max(least, min(asked[1], Decimal(_LEAST_MEMORY) if name == "memory" else Decimal("0.05"))):
            raise NoRoom(f"A LimitRange of its namespace leaves the sidecar too little {name}.")
        ratios = [
            ratio for kind in ("Container", "Pod") for ratio in _bounds(ranges, kind, "maxLimitRequestRatio", name)
        ]
        request = min(limit, max(request, least, *(limit / ratio for ratio in ratios)))
        if (request, limit) != asked:
            requests[name], limits[name] = _text(name, request), _text(name, limit)
    return {"requests": requests, "limits": limits}


def _bounds(ranges: Sequence[Json], kind: str, bound: str, name: str) -> list[Decimal]:
    return [quantity(item[bound][name]) for item in ranges if item.get("type") == kind and name in item.get(bound, ())]


def _text(name: str, amount: Decimal) -> str:
    scale, unit = (1000, "m") if name == "cpu" else (1, "")
    return f"{(amount * scale).quantize(Decimal(1), ROUND_CEILING)}{unit}"


def _is_guaranteed(container: Json) -> bool:
    resources = container.get("resources") or {}
    limits, requests = resources.get("limits") or {}, resources.get("requests") or {}
    return all(
        name in limits and 0 < quantity(limits[name]) == quantity(requests.get(name, limits[name]))
        for name in ("cpu", "memory")
    )
