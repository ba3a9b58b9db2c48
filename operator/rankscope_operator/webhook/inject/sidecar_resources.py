"""The sidecar's requests and limits, such that a pod that is admitted without it is admitted with it. No I/O.

The pod also keeps its class, and the sidecar gets no accelerator. A LimitRange fills in whatever a container leaves
out, so a zero is often written where nothing is wanted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from rankscope.cluster import Json
from rankscope.cluster.quantities import quantity
from rankscope_operator.settings import SidecarSettings
from rankscope_operator.webhook.inject import quotas
from rankscope_operator.webhook.inject.pod_resources import (
    COMPUTE,
    ZERO,
    Side,
    has_own_budget,
    is_guaranteed,
    running,
    stated,
    total,
)

_DISK = "ephemeral-storage"
# With lower limits, an upload could get the sidecar killed, or its log could get the pod evicted.
_MIN_LIMITS = {"cpu": Decimal("0.05"), "memory": Decimal(128 << 20), _DISK: Decimal(128 << 20)}
_UNBOUNDED = Decimal("Infinity")
_BY_A_LIMIT_RANGE = "A LimitRange of its namespace leaves the sidecar too little {name}."
_BY_KUEUE = (
    "Kueue's topology-aware scheduling chose its node by its template, and kept no {name} there for the sidecar. The "
    "sidecar needs none if the pod is not Guaranteed and no LimitRange sets a minimum: give a container a limit of "
    "{name} above its request, or state the pod's own resources."
)


class NoRoom(Exception):
    pass


@dataclass(frozen=True)
class NamespaceRules:
    limit_ranges: Sequence[Json] = ()  # the items of all of them
    quotas: Sequence[Json] = ()
    pods_to_come: int = 0  # of the same job, for which the quotas must keep room
    is_placed: bool = False  # on its node already, by the requests of its template

    def bounds(self, kind: str, bound: str, name: str) -> list[Decimal]:
        items = (item.get(bound) or {} for item in self.limit_ranges if item.get("type") == kind)
        return [quantity(amounts[name]) for amounts in items if name in amounts]

    @property
    def required(self) -> set[str]:
        """The resources that every container is given, or must state."""
        items = (item for item in self.limit_ranges if item.get("type") == "Container")
        bounds = ("default", "defaultRequest", "min", "max", "maxLimitRequestRatio")
        return {name for item in items for bound in bounds for name in item.get(bound) or ()}


def sidecar_resources(spec: Json, sidecar: SidecarSettings, rules: NamespaceRules) -> Json:
    """Raises NoRoom."""
    # Requests of ours could exceed a pod's own budget, or change which quotas count it.
    wants_nothing = has_own_budget(spec) or quotas.must_stay_best_effort(spec, rules.quotas)
    wanted: Json = {"requests": {}, "limits": {}}
    if not wants_nothing:
        requests = sidecar.limits if is_guaranteed(spec) else sidecar.requests
        wanted = {"requests": sidecar.limits | requests, "limits": sidecar.limits}

    resources: Json = {}
    for name in sorted(wanted["requests"].keys() | rules.required):
        asked = {side: quantity(amounts[name]) for side, amounts in wanted.items() if name in amounts}
        usual_limit = quantity(sidecar.limits.get(name, 0)) or max(
            rules.bounds("Container", "default", name), default=ZERO
        )
        for side, amount in _fit(spec, rules, name, asked, usual_limit).items():
            text = wanted[side][name] if amount == asked.get(side) else _text(name, amount)
            resources.setdefault(side, {})[name] = text
    return resources


def _fit(
    spec: Json, rules: NamespaceRules, name: str, asked: dict[str, Decimal], usual_limit: Decimal
) -> dict[str, Decimal]:
    least = max(rules.bounds("Container", "min", name), default=ZERO)
    ratio = min(rules.bounds("Container", "maxLimitRequestRatio", name), default=None)
    is_given_a_limit = bool(ratio or rules.bounds("Container", "default", name))
    if name not in _MIN_LIMITS:
        if least or ratio:
            raise NoRoom(f"A LimitRange of its namespace would give the sidecar {name}, which the job needs.")
        return {"requests": ZERO, "limits": ZERO} | asked
    # To the kubelet, a limit of zero is none.
    if not asked and not least and not ratio and (name == _DISK or not has_own_budget(spec)):
        return {"requests": ZERO, "limits": ZERO} if is_given_a_limit else {"requests": ZERO}

    most_request, request_cause = _room(spec, rules, "requests", name)
    request = max(least, min(asked.get("requests", ZERO), most_request))
    if request > most_request:
        raise NoRoom(request_cause)
    # A pod's minimum holds for its limit too, once any container has one.
    would_be_too_low = not total(spec, "limits", name) and rules.bounds("Pod", "min", name)
    if not is_given_a_limit and ("limits" not in asked or would_be_too_low):
        return {"requests": request}

    must_be_equal = name in COMPUTE and is_guaranteed(spec) and not has_own_budget(spec)
    ratio = Decimal(1) if must_be_equal else ratio
    limit, cause = min(
        (
            max(usual_limit, least, _MIN_LIMITS[name] if not usual_limit else ZERO),
            _BY_A_LIMIT_RANGE.format(name=name),
        ),
        _room(spec, rules, "limits", name),
        (most_request * ratio if ratio else _UNBOUNDED, request_cause),
    )
    step = _step(name)
    limit = limit.quantize(step, ROUND_FLOOR)
    if must_be_equal and name == "cpu" and limit % 1 == 0:
        # The kubelet would give whole CPUs to the sidecar alone, and under full-pcpus-only reject the pod for it.
        is_at_the_minimum = limit == least and limit + step <= min(most_request, _room(spec, rules, "limits", name)[0])
        limit += step if is_at_the_minimum else -step
    if limit < max(least, min(usual_limit or _UNBOUNDED, _MIN_LIMITS[name])):
        raise NoRoom(cause)

    # One step more than a ratio needs, since the API server divides in floating point.
    needed = [
        limit / ratio + step if ratio else ZERO,
        *(size + step for size in _for_pod_ratios(spec, rules, name, limit)),
    ]
    request = min(limit, max(request, *needed).quantize(step, ROUND_CEILING))
    if request > most_request:
        raise NoRoom(request_cause)
    return {"requests": request, "limits": limit}


def _for_pod_ratios(spec: Json, rules: NamespaceRules, name: str, limit: Decimal) -> list[Decimal]:
    """The requests that keep the whole pod's limit within each ratio of its request."""
    if stated(spec, "limits", name) is not None:
        return []
    whole = running(spec, "limits", name) + limit
    ratios = rules.bounds("Pod", "maxLimitRequestRatio", name)
    return [
        whole / ratio - running(spec, "requests", name)
        for ratio in ratios
        if whole / ratio >= total(spec, "requests", name)
    ]


def _room(spec: Json, rules: NamespaceRules, side: Side, name: str) -> tuple[Decimal, str]:
    """The most that the sidecar may state, and what to say if that is too little."""
    theirs, by_a_range = running(spec, side, name), _BY_A_LIMIT_RANGE.format(name=name)
    rooms = [(most, by_a_range) for most in rules.bounds("Container", "max", name)]
    if (own := stated(spec, side, name)) is None:
        rooms += [(most - theirs, by_a_range) for most in rules.bounds("Pod", "max", name)]
        if rules.is_placed and side == "requests":  # a pod that grew might not fit, and could go nowhere else
            rooms.append((total(spec, side, name) - theirs, _BY_KUEUE.format(name=name)))
    else:  # the containers' requests must fit in it together, and their limits one by one
        cause = f"Its own resources and a LimitRange of its namespace leave the sidecar too little {name}."
        rooms.append((own - theirs if side == "requests" else own, cause))
    for left, quota in quotas.rooms(spec, rules.quotas, side, name, rules.pods_to_come):
        rooms.append((left, f"With the sidecar it would have exceeded quota {quota}, in {side}.{name}."))
    return min(rooms, default=(_UNBOUNDED, by_a_range))


def _step(name: str) -> Decimal:
    return Decimal("0.001") if name == "cpu" else Decimal(1)


def _text(name: str, amount: Decimal) -> str:
    return f"{(amount / _step(name)).to_integral_value(ROUND_FLOOR):f}{'m' if name == 'cpu' and amount else ''}"
