"""The cluster, the CRDs and the webhook."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from rankscope import names
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.targets.lookup import no_such_namespace
from rankscope.cluster import Json
from rankscope.messages import about_lookups
from rankscope_cli.doctor.admission import Trial
from rankscope_cli.doctor.model import Check, Result

_OLDEST = (1, 29)
_OURS = {"labelSelector": "app.kubernetes.io/name=rankscope"}
_INSTALL = "Install the chart, as docs/start/install.md shows."
_NONE_ACTIVE = (
    f"Its pods are ready, but none is active: none has won the Lease rankscope-controller and the label "
    f"{names.ACTIVE_LABEL}."
)


def _is_ready(pod: Json) -> bool:
    return any((item["type"], item["status"]) == ("Ready", "True") for item in pod["status"].get("conditions") or ())


@dataclass(frozen=True)
class Operator:
    """What the user may see of the install. None stands for what they may not."""

    configurations: list[Json] | None = None
    namespace: str | None = None
    pods: list[Json] | None = None

    def trouble(self, role: str) -> str:
        """Why no pod of a role is at work, if that can be seen."""
        if self.pods is None:
            return ""
        own = [pod for pod in self.pods if pod["metadata"]["labels"].get("app.kubernetes.io/component") == role]
        if not own:
            return f" It has no pod in {self.namespace}."
        if any(map(_is_ready, own)):
            labels = {label for pod in own if _is_ready(pod) for label in pod["metadata"]["labels"]}
            is_leaderless = role == "controller" and names.ACTIVE_LABEL not in labels
            return f" {_NONE_ACTIVE}" if is_leaderless else ""
        status = own[0]["status"]
        containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        reason = next(
            (item["state"]["waiting"].get("reason") for item in containers if "waiting" in item["state"]), None
        )
        return f" Its pod {own[0]['metadata']['name']} is not ready ({reason or status.get('phase')})."

    def how_to_look(self, role: str) -> str:
        where = f"-n {self.namespace or 'rankscope-system'} -l app.kubernetes.io/component={role}"
        return f"See why with kubectl describe deployments,pods {where} and kubectl logs {where}."

    def why_silent(self) -> str:
        """For a ProfileSession or a ProfileWatch whose status stands still."""
        if self.pods is None:
            return "The controller may be down, and you may not see its pods. Ask an administrator to look at them."
        trouble = self.trouble("controller")
        state = f"The controller is down.{trouble}" if trouble else "The controller's pods look well, but it is silent."
        return f"{state} {self.how_to_look('controller')}"


def find_operator(cluster: Connection) -> Operator:
    configurations = namespace = pods = None
    with suppress(ApiRefused):
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        configurations = cluster.call("list the webhooks", path, _OURS)["items"]
        for hook in configurations[0].get("webhooks", ())[:1] if configurations else ():
            namespace = hook["clientConfig"]["service"]["namespace"]
            pods = cluster.call("list the operator's pods", cluster.in_namespace(namespace).path("pods"), _OURS)[
                "items"
            ]
    return Operator(configurations, namespace, pods)


def check_cluster(cluster: Connection) -> Check:
    version = cluster.call("read the cluster's version", "/version").get("gitVersion", "")
    if missing := no_such_namespace(cluster):
        return Check("cluster", Result.FAILED, missing, about_lookups.NAME_YOUR_NAMESPACE())
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        message = f"Kubernetes {version} has no native sidecars."
        return Check("cluster", Result.FAILED, message, "Upgrade it to {}.{} or later.".format(*_OLDEST))
    return Check(
        "cluster", Result.OK, f"Kubernetes {version}, context {cluster.context}, namespace {cluster.namespace}."
    )


def check_resources(cluster: Connection) -> Check:
    found = cluster.find("look for the CRDs", f"/apis/{names.API_VERSION}") or {}
    served = {resource["name"] for resource in found.get("resources", ())}
    if missing := [plural for plural in (names.SESSIONS, names.SCHEDULES, names.WATCHES) if plural not in served]:
        fix = f"{_INSTALL} With crds.install: false, also run kubectl apply -f crds/."
        return Check("CRDs", Result.FAILED, f"The cluster does not serve {' or '.join(missing)}.", fix)
    return Check(
        "CRDs", Result.OK, f"ProfileSession, ProfileSchedule and ProfileWatch are served at {names.API_VERSION}."
    )


def _is_excluded(namespace: str, hooks: list[Json]) -> bool:
    terms = (term for hook in hooks for term in hook["namespaceSelector"].get("matchExpressions", ()))
    by_name = (term for term in terms if term["key"] == "kubernetes.io/metadata.name")
    return any(term["operator"] == "NotIn" and namespace in term["values"] for term in by_name)


def check_webhook(namespace: str, operator: Operator, probe: Trial) -> Check:
    check = partial(Check, "webhook")
    if probe.sidecar:
        return check(Result.OK, "It added the sidecar to a labelled pod, in a dry run.")
    if probe.is_our_fault:
        return check(Result.FAILED, f"A pod is refused once it has the sidecar: {probe.refusal}", probe.fix)
    if probe.note:
        return check(Result.FAILED, f"It leaves a plain pod without the sidecar. {probe.note}", probe.fix)
    hooks = [hook for configuration in operator.configurations or () for hook in configuration.get("webhooks", ())]
    if operator.configurations is not None and not hooks:
        return check(Result.FAILED, "The cluster has no MutatingWebhookConfiguration of Rankscope's.", _INSTALL)
    if _is_excluded(namespace, hooks):
        fix = "Train in another namespace, or take this one out of the chart's injection.excludedNamespaces."
        return check(Result.FAILED, f"Pods of {namespace} are never injected.", fix)
    if trouble := operator.trouble("webhook"):
        return check(Result.FAILED, f"New pods get no sidecar.{trouble}", operator.how_to_look("webhook"))
    if not all(hook["clientConfig"].get("caBundle") for hook in hooks):
        fix = "The operator fills it in. Tell your GitOps tool to leave that field alone: see docs/guides/gitops.md."
        return check(Result.FAILED, "Its configuration has no caBundle, so the API server does not trust it.", fix)
    if probe.refusal:
        return check(Result.SKIPPED, f"A dry run of a pod was refused, with and without the sidecar: {probe.refusal}")
    fix = (
        "Check that the namespace is not in the chart's injection.excludedNamespaces, and that no firewall or "
        f"NetworkPolicy keeps the API server from the chart's webhook.port. {operator.how_to_look('webhook')}"
    )
    return check(Result.FAILED, "A labelled pod was admitted without the sidecar, in a dry run.", fix)
