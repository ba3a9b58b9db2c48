"""Which ResourceQuotas count a pod, and how much they leave for its sidecar. No I/O."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from rankscope.cluster import Json
from rankscope.cluster.launchers import launched_nodes
from rankscope.cluster.pods import index_in
from rankscope.cluster.quantities import quantity
from rankscope.cluster.trainers import words_of
from rankscope_operator.webhook.inject.pod_resources import Side, is_best_effort, running, stated, total


def _scopes(quota: Json) -> list[Json]:
    spec = quota.get("spec") or {}
    named = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or ()]
    return named + ((spec.get("scopeSelector") or {}).get("matchExpressions") or [])


def _is_in_scope(scope: Json, spec: Json, best_effort: bool) -> bool:
    has_deadline, priority = spec.get("activeDeadlineSeconds") is not None, spec.get("priorityClassName")
    is_listed = priority in (scope.get("values") or ())
    by_priority = {"In": is_listed, "NotIn": not is_listed, "Exists": bool(priority), "DoesNotExist": not priority}
    return {
        "Terminating": has_deadline,
        "NotTerminating": not has_deadline,
        "BestEffort": best_effort,
        "NotBestEffort": not best_effort,
        "PriorityClass": by_priority.get(scope["operator"], True),
    }.get(scope["scopeName"], True)  # to count one too many costs only a smaller sidecar


def _counts(quota: Json, spec: Json, best_effort: bool) -> bool:
    return all(_is_in_scope(scope, spec, best_effort) for scope in _scopes(quota))


def must_stay_best_effort(spec: Json, quotas: Sequence[Json]) -> bool:
    """Whether a sidecar with resources would bring the pod under a quota that does not count it now."""
    return is_best_effort(spec) and any(
        _counts(quota, spec, False) and not _counts(quota, spec, True) for quota in quotas
    )


def pods_to_come(pod: Json) -> int:
    """How many of its job's pods may be admitted after this one, by its launcher's flags and its index."""
    sizes = (
        launched_nodes(
            " ".join(words_of(container)),
            {variable["name"]: variable.get("value") for variable in container.get("env") or ()},
        )
        for container in pod["spec"]["containers"]
    )
    marks = (pod["metadata"].get("annotations") or {}) | (pod["metadata"].get("labels") or {})
    return max(0, max(sizes) - 1 - (index_in(marks) or 0))


def rooms(spec: Json, quotas: Sequence[Json], side: Side, name: str, to_come: int) -> Iterator[tuple[Decimal, str]]:
    """What each quota leaves for the sidecar, with the quota's name. The job's `to_come` further pods get as much."""
    if stated(spec, side, name) is not None:
        return  # the pod's own figure is counted, whatever its containers have
    overhead = quantity((spec.get("overhead") or {}).get(name, 0))
    for quota in quotas:
        hard, used = (quota.get("spec") or {}).get("hard") or {}, (quota.get("status") or {}).get("used") or {}
        for key in hard.keys() & {f"{side}.{name}", name if side == "requests" else None}:
            left = quantity(hard[key]) - quantity(used.get(key, 0)) - overhead
            # A quota that refuses even the plain pod says nothing about the sidecar, and may be out of date.
            if _counts(quota, spec, is_best_effort(spec)) and left >= (plain := total(spec, side, name)):
                pods = 1 + min(to_come, (left - plain) // (plain + overhead) if plain else to_come)
                yield (left + overhead) / pods - overhead - running(spec, side, name), quota["metadata"]["name"]
