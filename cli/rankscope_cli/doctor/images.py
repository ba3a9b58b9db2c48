"""Whether the sidecar's image can be pulled. A pod waits for its sidecar, so one that cannot would hold the job up."""

import json
from contextlib import suppress
from functools import partial

from rankscope import names
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.cluster import Json, secrets
from rankscope.cluster.pods import Pod
from rankscope.messages.wording import clip, count, some
from rankscope_cli.doctor.admission import Trial
from rankscope_cli.doctor.model import Check, Result

_PULL_ERRORS = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_PROVER = "check-sidecar"  # the init container of the webhook's pods


def _pull_error(state: Json) -> str | None:
    waiting = state.get("waiting") or {}
    return clip(waiting.get("message") or waiting["reason"], 300) if waiting.get("reason") in _PULL_ERRORS else None


def check_image(probe: Trial, operator_pods: list[Json], pods: list[Pod]) -> Check:
    check = partial(Check, "image")
    of_that_image = (names.PROBE_INSTALLER, names.SIDECAR)
    sidecars = [
        (pod, item.state) for pod in pods for item in pod.status.init_container_statuses if item.name in of_that_image
    ]
    if stuck := [(pod, error) for pod, state in sidecars if (error := _pull_error(state))]:
        fix = (
            "These pods cannot start until it can. Give this namespace a pull Secret, name it in the chart's "
            f"sidecar.pullSecrets, and create the pods again; or label them {names.INJECT_LABEL}: {names.DISABLED}."
        )
        which = some(pod.metadata.name for pod, _ in stuck)
        return check(Result.FAILED, f"The sidecar's image cannot be pulled for {which}: {stuck[0][1]}", fix)
    provers = (item for pod in operator_pods for item in pod["status"].get("initContainerStatuses", ()))
    for item in provers:
        if item["name"] == _PROVER and (error := _pull_error(item["state"])):
            fix = "Push it as docs/start/install.md shows, and check the chart's image.registry and image.pullSecrets."
            return check(Result.FAILED, f"The webhook's pod cannot pull {item['image']}: {error}", fix)
    if running := [pod.sidecar.image for pod, state in sidecars if "running" in state and pod.sidecar]:
        return check(Result.OK, f"{some(sorted(set(running)))} runs in {count(len(running), 'pod')}.")
    if probe.sidecar:
        return check(Result.OK, f"{probe.sidecar['image']} has run in the webhook's pods.")
    return check(Result.SKIPPED, "No injected pod shows which image the sidecar has.")


def registry_of(image: str) -> str | None:
    """None where the image leaves that to the container runtime."""
    first, slash, _ = image.partition("/")
    return first if slash and ("." in first or ":" in first or first == "localhost") else None


def serves(secret: Json, registry: str | None) -> bool:
    """Whether a pull Secret has a login for the registry. Its keys may be URLs, and may begin with *."""
    data, logins = secrets.entries(secret), list[str]()
    with suppress(ValueError, KeyError, TypeError):
        logins = list(
            json.loads(data[".dockercfg"]) if ".dockercfg" in data else json.loads(data[".dockerconfigjson"])["auths"]
        )
    hosts = (login.rpartition("://")[2].partition("/")[0] for login in logins)
    return any(
        registry is None or host == registry or (host.startswith("*.") and registry.endswith(host[1:]))
        for host in hosts
    )


def check_pull_secrets(cluster: Connection, injected: Trial, probe: Trial, operator_pods: list[Json]) -> Check:
    check = partial(Check, "pull secrets")
    if not injected.pod or not (sidecar := injected.sidecar):
        return check(Result.SKIPPED, "No injected pod shows which it would use.")
    host, namespace = registry_of(sidecar["image"]), cluster.namespace
    registry = host or "its registry"
    named = [item["name"] for item in injected.pod["spec"].get("imagePullSecrets", ()) if item.get("name")]
    try:
        found = {name: cluster.find(f"read the Secret {name}", cluster.path("secrets", name)) for name in named}
    except ApiRefused:
        return check(Result.SKIPPED, f"You may not read {some(named)}, which injected pods would use.")
    if good := next((name for name, secret in found.items() if secret and serves(secret, host)), None):
        return check(Result.OK, f"The Secret {good} has a login for {registry}.")
    create = f"kubectl create secret docker-registry {{}} -n {namespace} --docker-server={host or 'HOST'} ..."
    if missing := [name for name, secret in found.items() if secret is None]:
        message = f"Injected pods name the Secret {some(missing)}, which {namespace} does not have."
        # A Secret that only the workload names is for its own images, which may not need it.
        for_all = {item.get("name") for item in (probe.pod or injected.pod)["spec"].get("imagePullSecrets", ())}
        return check(
            Result.FAILED if for_all & set(missing) else Result.WARNING,
            message,
            f"Create it: {create.format(missing[0])}",
        )
    if any(pod["spec"].get("imagePullSecrets") for pod in operator_pods):
        message = f"The operator needs a pull Secret, and injected pods would have none for {registry}."
        fix = f"Unless the nodes can pull from it, run {create.format('NAME')} and add NAME to sidecar.pullSecrets."
        return check(Result.WARNING, message, fix)
    return check(Result.OK, f"None is named for {registry}, so the nodes pull by themselves.")
