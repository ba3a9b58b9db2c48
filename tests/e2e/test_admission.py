"""Whatever the pod, the LimitRanges and the quotas: what the API server admits without us, it admits with us."""

import json
import os
import random
import uuid
from collections import Counter

import pytest
from kubernetes.client import ApiException

from rankscope import names
from rankscope.cluster.quantities import quantity
from tests.waiting import eventually

SEEDS = os.environ.get("SEEDS", "0").split()
NAMESPACES, PODS = 60, 16
GPU, DISK = "nvidia.com/gpu", "ephemeral-storage"
AMOUNTS = {
    "cpu": ["10m", "100m", "500m", "1", "2", "2300m", "4", "8"],
    "memory": ["16Mi", "100Mi", "256Mi", "500M", "1Gi", "1200Mi", "2Gi", "8Gi"],
    DISK: ["1Mi", "64Mi", "200Mi", "1Gi", "2Gi", "3Gi", "4Gi", "20Gi"],
    GPU: ["1", "1", "1", "1", "2", "2", "4", "8"],
}


def some_names(chance, odds=(0.6, 0.6, 0.25, 0.25)):
    return [name for name, likely in zip(AMOUNTS, odds, strict=True) if chance.random() < likely]


def limit_range(chance, kind):
    item = {"type": kind}
    for name in some_names(chance):
        low, request, limit, high = (
            chance.randint(0, 2),
            chance.randint(2, 3),
            chance.randint(3, 4),
            chance.randint(4, 7),
        )
        options = {"min": (low, 0.25), "max": (high, 0.6)}
        if kind == "Container":
            options |= {"defaultRequest": (limit if name == GPU else request, 0.3), "default": (limit, 0.4)}
        for bound, (at, likely) in options.items():
            if chance.random() < likely:
                item.setdefault(bound, {})[name] = AMOUNTS[name][at]
        if chance.random() < 0.25:
            item.setdefault("maxLimitRequestRatio", {})[name] = chance.choice(["1", "1.1", "2", "4"])
    return {"limits": [item]}


def quota(chance):
    scope = chance.choice([None, None, None, "NotBestEffort", "NotBestEffort", "Terminating", "NotTerminating"])
    hard = {"pods": chance.choice(["0", "9", "9", "9"]) if scope else "9"}
    for name in some_names(chance, (0.5, 0.5, 0 if scope else 0.3, 0 if scope else 0.3)):
        sides = ["requests."] if name == GPU else chance.sample(["", "requests.", "limits."], chance.randint(1, 2))
        hard |= {side + name: chance.choice(AMOUNTS[name][4:]) for side in sides}
    return {"hard": hard, "scopes": [scope] if scope else []}


def resources(chance, style, names):
    found = {"requests": {}, "limits": {}}
    for name in names:
        request = chance.randint(1, 4)
        limit = request if style == "equal" or name == GPU else request + chance.randint(0, 1)
        found["requests"][name] = AMOUNTS[name][request]
        if style != "requests" or name == GPU:
            found["limits"][name] = AMOUNTS[name][limit]
    return found


def pod_spec(chance):
    style = chance.choice(["none", "equal", "equal", "apart", "apart", "requests"])
    stated = [] if style == "none" else some_names(chance, (0.9, 0.9, 0.3, 0.3))

    def container(name, **fields):
        return {"name": name, "image": "trainer:1", "resources": resources(chance, style, stated), **fields}

    extras = [container("setup"), container("proxy", restartPolicy="Always")]
    spec = {"containers": [container("trainer")], "initContainers": chance.sample(extras, chance.choice([0, 0, 1, 2]))}
    if chance.random() < 0.25:
        budget = {name: chance.choice(AMOUNTS[name][3:7]) for name in chance.choice([["cpu", "memory"], ["memory"]])}
        spec["resources"] = dict.fromkeys(chance.choice([["limits"], ["requests"], ["requests", "limits"]]), budget)
    return spec | ({"activeDeadlineSeconds": 60} if chance.random() < 0.3 else {})


def prepare(core, chance):
    """Returns a new namespace, and those of its random rules that are valid."""
    namespace, rules = f"a-{uuid.uuid4().hex[:8]}", []
    core.create_namespace({"metadata": {"name": namespace}})
    wanted = [(core.create_namespaced_limit_range, limit_range(chance, kind)) for kind in ("Container", "Pod")]
    for number, (create, spec) in enumerate([*wanted, (core.create_namespaced_resource_quota, quota(chance))]):
        if chance.random() < 0.6:
            try:
                create(namespace, {"metadata": {"name": f"rule-{number}"}, "spec": spec})
                rules.append(spec)
            except ApiException as error:
                assert error.status == 422
    return namespace, rules


def dry_run(core, namespace, spec, label):
    """The pod as it would be admitted, or the text of its refusal."""
    body = {"metadata": {"name": "job", "labels": {names.INJECT_LABEL: label}}, "spec": spec}
    try:
        return core.api_client.sanitize_for_serialization(core.create_namespaced_pod(namespace, body, dry_run="All"))
    except ApiException as error:
        return json.loads(error.body)["message"]


def harm(plain, injected):
    if isinstance(injected, str):
        return injected
    if not (found := [one for one in injected["spec"].get("initContainers", ()) if one["name"] == names.SIDECAR]):
        return None if names.SKIPPED_ANNOTATION in injected["metadata"].get("annotations", {}) else "no reason"
    limits, classes = found[0]["resources"].get("limits", {}), [pod["status"]["qosClass"] for pod in (plain, injected)]
    is_pinned = classes[1] == "Guaranteed" and "resources" not in plain["spec"] and quantity(limits["cpu"]) % 1 == 0
    if quantity(limits.get(GPU, 0)) or is_pinned or (classes[0] == "Guaranteed") != (classes[1] == "Guaranteed"):
        return f"{limits}, {classes}"
    return None


@pytest.mark.parametrize("seed", list(map(int, SEEDS)))
def test_injection_never_turns_an_admitted_pod_into_a_refused_one(tenant, seed):
    chance, core, tally = random.Random(seed), tenant.core, Counter()
    for namespace, rules in [prepare(core, chance) for _ in range(NAMESPACES)]:
        eventually(lambda: core.list_namespaced_service_account(namespace).items)  # noqa: B023
        eventually(lambda: all(one.status.used for one in core.list_namespaced_resource_quota(namespace).items))  # noqa: B023
        for spec in [pod_spec(chance) for _ in range(PODS)]:
            if isinstance(plain := dry_run(core, namespace, spec, "disabled"), str):
                continue
            injected = dry_run(core, namespace, spec, "enabled")
            assert not harm(plain, injected), json.dumps([rules, spec])
            is_skipped = names.SKIPPED_ANNOTATION in injected["metadata"].get("annotations", {})
            tally["left alone" if is_skipped else "injected under rules" if rules else "injected"] += 1
    # To leave every pod alone would pass too.
    assert tally["injected under rules"] > max(150, 3 * tally["left alone"]) and tally["left alone"], tally
