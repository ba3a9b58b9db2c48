"""Whether a namespace's quotas hold the whole job with its sidecars. A dry run shows only that one more pod fits."""

from collections.abc import Iterable
from decimal import Decimal

import msgspec

from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.targets.inventory import Entry
from rankscope.cluster import Json
from rankscope.cluster.pods import Container, Pod
from rankscope.cluster.quantities import quantity
from rankscope.messages.text import text_of
from rankscope.messages.wording import count, size
from rankscope_cli.doctor.admission import ROOM_ADVICE, Trial
from rankscope_cli.doctor.model import Check, Result

_COUNTED = {f"{side}{name}" for side in ("", "requests.", "limits.") for name in ("cpu", "memory")}


def _use(containers: Iterable[Container | None], key: str) -> Decimal:
    side, _, name = key.rpartition(".")
    amounts = (item.resources.get(side or "requests", {}).get(name, 0) for item in containers if item)
    return sum(map(quantity, amounts), Decimal(0))


def judge(entry: Entry, admitted: list[Pod], sidecar: Container, quotas: list[Json]) -> Check:
    """Every pod is taken to be as large as the largest."""
    pods = entry.size or len(entry.workers)
    for quota in quotas:
        status = quota.get("status") or {}
        for key in sorted(_COUNTED & status.get("hard", {}).keys()):
            own = sum(_use([*pod.spec.containers, pod.sidecar], key) for pod in entry.pods)
            room = quantity(status["hard"][key]) - quantity(status.get("used", {}).get(key, 0)) + own
            plain = pods * max(_use(pod.spec.containers, key) for pod in (*entry.workers, *admitted))
            if plain <= room < (needed := plain + pods * _use([sidecar], key)):
                short = size(float(needed - room)) if key.endswith("memory") else f"{float(needed - room):g}"
                message = (
                    f"The ResourceQuota {quota['metadata']['name']} holds its {count(pods, 'pod')}, but not with their "
                    f"sidecars: {key} is {short} short. Its last pods get a smaller sidecar or none, or are refused."
                )
                return Check("quota", Result.FAILED, message, ROOM_ADVICE)
    return Check("quota", Result.OK, "No ResourceQuota refuses its pods because of their sidecars.")


def check_quota(cluster: Connection, entry: Entry, trials: list[Trial], probe: Trial) -> Check:
    try:
        quotas = cluster.call("list the quotas", cluster.path("resourcequotas"))["items"]
    except ApiRefused as error:
        return Check("quota", Result.SKIPPED, text_of(error))
    if not quotas:
        return Check("quota", Result.OK, "The namespace has none.")
    # One with scopes counts only some pods, by rules that only the API server applies.
    plain = [quota for quota in quotas if not (quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"))]
    # The dry run has already reported a pod that the webhook left alone.
    tried = (None if trial.note else trial.pod for trial in (*trials, probe))
    *admitted, probed = (pod and msgspec.convert(pod, Pod) for pod in tried)
    sidecar = next((pod.sidecar for pod in (*entry.workers, *admitted, probed) if pod and pod.sidecar), None)
    if not (plain and sidecar and (entry.workers or any(admitted))):
        return Check("quota", Result.SKIPPED, "Its quotas have scopes, or there is no injected pod to measure.")
    return judge(entry, [pod for pod in admitted if pod], sidecar, plain)
