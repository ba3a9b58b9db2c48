"""A pod's requests and limits, added up as the API server adds them. No I/O."""

from decimal import Decimal
from typing import Literal

from rankscope.cluster import Json
from rankscope.cluster.quantities import quantity

Side = Literal["requests", "limits"]

COMPUTE = ("cpu", "memory")  # only these decide a pod's class
ZERO = Decimal(0)


def stated(holder: Json, side: Side, name: str) -> Decimal | None:
    """Of a container, or of a pod's spec. A request that is left out equals the limit."""
    resources = holder.get("resources") or {}
    amounts = (resources.get("limits") or {}) | (resources.get(side) or {})
    return quantity(amounts[name]) if name in amounts else None


def running(spec: Json, side: Side, name: str) -> Decimal:
    """Of the containers that run together, as the sidecar will with them."""
    native_sidecars = (
        container for container in spec.get("initContainers") or () if container.get("restartPolicy") == "Always"
    )
    return sum((stated(container, side, name) or ZERO for container in (*spec["containers"], *native_sidecars)), ZERO)


def total(spec: Json, side: Side, name: str) -> Decimal:
    """The pod's own figure if it has one, and else the most that its containers need at any time."""
    if (own := stated(spec, side, name)) is not None:
        return own
    most, started = running(spec, side, name), ZERO
    for container in spec.get("initContainers") or ():
        amount = stated(container, side, name) or ZERO
        most = max(most, started + amount)
        if container.get("restartPolicy") == "Always":
            started += amount
    return most


def has_own_budget(spec: Json) -> bool:
    return any(stated(spec, "requests", name) is not None for name in COMPUTE)


def _deciding_the_class(spec: Json) -> list[Json]:
    return [spec] if has_own_budget(spec) else [*spec["containers"], *(spec.get("initContainers") or ())]


def is_guaranteed(spec: Json) -> bool:
    pairs = [
        (stated(container, "requests", name), stated(container, "limits", name))
        for container in _deciding_the_class(spec)
        for name in COMPUTE
    ]
    return all(limit and request == limit for request, limit in pairs)


def is_best_effort(spec: Json) -> bool:
    holders = _deciding_the_class(spec)
    return not any(
        stated(holder, "requests", name) or stated(holder, "limits", name) for holder in holders for name in COMPUTE
    )
