"""Checks the install and a workload, link by link. It changes no pod, and asks no trainer anything."""

from collections.abc import Iterator

from rankscope.client.kube.connection import Connection
from rankscope.client.targets.inventory import Entry
from rankscope.cluster import Json
from rankscope_cli.doctor import admission, images, install, preflight, quota, workload
from rankscope_cli.doctor.model import Check, Result

__all__ = ["Check", "Result", "examine"]


def examine(
    cluster: Connection, entry: Entry | None, destination: Json | None = None, endpoint: str | None = None
) -> Iterator[Check]:
    """Each check as soon as it is made. `destination` is as in a ProfileSession's spec."""
    yield (place := install.check_cluster(cluster))
    if place.result is Result.FAILED:
        return
    yield (resources := install.check_resources(cluster))
    operator = install.find_operator(cluster)
    if resources.result is Result.FAILED and not operator.configurations:
        return

    probe = admission.try_pod(cluster, admission.PROBE)
    yield install.check_webhook(cluster.namespace, operator, probe)
    yield images.check_image(probe, operator.pods or [], entry.pods if entry else [])
    trials = admission.try_workload(cluster, entry) if entry else []
    injected = next((trial for trial in trials if trial.sidecar), probe)
    yield images.check_pull_secrets(cluster, injected, probe, operator.pods or [])
    if entry:
        yield admission.check_trials(entry, trials)
        yield quota.check_quota(cluster, entry, trials, probe)
        yield from workload.check_pods(entry, cluster.kubectl_flags)
    if resources.result is not Result.FAILED:
        yield from preflight.check_chain(cluster, entry, operator, destination, endpoint)
