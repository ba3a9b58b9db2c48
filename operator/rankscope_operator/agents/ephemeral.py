"""The ephemeral container that runs py-spy. It is the sidecar's program, with a token that the controller signs.

It can mount no new volume, so it cannot be given a projected token. Ours lets it speak only for py-spy in its pod.
"""

from typing import Any

from rankscope import names
from rankscope.cluster.pods import Pod
from rankscope.messages import about_collectors
from rankscope.messages.problems import problem_of
from rankscope.messages.wording import clip
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem
from rankscope_operator.agents.auth import issue_token
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.settings import Settings
from rankscope_operator.tls.rotation import Tls

_MAX_CONTAINERS = 5  # one ends only with its target container, and none can be removed


def container_for(pod: Pod, target: str, settings: Settings, variables: dict[str, str]) -> dict[str, Any]:
    taken = len(pod.ephemeral_agents)
    # containerd's AppArmor profile allows tracing only within that profile, and a privileged container has none.
    is_privileged = any(
        container.name == target and container.security_context.privileged for container in pod.spec.containers
    )
    variables = variables | {
        names.HUB_HOST_VARIABLE: settings.hub_host,
        names.HUB_PORT_VARIABLE: str(settings.hub_port),
        names.TARGET_VARIABLE: target,
    }
    return {
        "name": names.EPHEMERAL_CONTAINER + (f"-{taken + 1}" if taken else ""),
        "image": settings.sidecar.image,
        "imagePullPolicy": settings.sidecar.pull_policy,
        "command": ["rankscope-sidecar"],
        "targetContainerName": target,
        "env": [{"name": name, "value": value} for name, value in variables.items() if value],
        "securityContext": {
            "runAsUser": 0,  # only root is given added capabilities
            "runAsNonRoot": False,
            "allowPrivilegeEscalation": False,
            # The second is for /proc/PID/environ, which has the rank and belongs to the trainer's user.
            "capabilities": {"drop": ["ALL"], "add": ["SYS_PTRACE", "DAC_OVERRIDE"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        | ({"appArmorProfile": {"type": "Unconfined"}} if is_privileged else {}),
    }


async def ensure_agent(
    kube: Kube, tls: Tls, settings: Settings, namespace: str, pod: Pod, requested: str | None
) -> Problem | None:
    """See that the pod has a running ephemeral agent. Gives the reason if it cannot have one."""
    target = requested or pod.default_container
    if target not in (container.name for container in pod.spec.containers):
        return problem_of(
            Outcome.PROFILER_FAILED,
            about_collectors.NO_SUCH_CONTAINER(container=target),
            about_collectors.CHOOSE_THE_CONTAINER(),
        )
    if pod.spec.host_pid and pod.spec.host_network:
        return Problem(
            Outcome.PROFILER_FAILED, "With hostPID and hostNetwork, its processes cannot be told from other pods'."
        )
    if living := pod.running_ephemeral_agent:
        if requested and living.target_container_name != requested:
            detail = f"Its one py-spy container looks into {living.target_container_name}, and cannot be removed."
            return Problem(Outcome.PROFILER_FAILED, detail)
        return None
    if len(pod.ephemeral_agents) >= _MAX_CONTAINERS:
        return Problem(
            Outcome.PROFILER_FAILED, f"{_MAX_CONTAINERS} py-spy containers have ended in it; no more are added."
        )
    try:
        service = await kube.find(f"/api/v1/namespaces/{settings.namespace}/services/{settings.hub_service}")
        variables = {
            names.HUB_ADDRESS_VARIABLE: service["spec"]["clusterIP"] if service else "",
            names.HUB_CA_VARIABLE: tls.ca,
            names.EPHEMERAL_TOKEN_VARIABLE: issue_token(
                namespace, pod.metadata.name, pod.metadata.uid, tls.token_secret
            ),
        }
        patch = {
            "metadata": {"uid": pod.metadata.uid},
            "spec": {"ephemeralContainers": [container_for(pod, target, settings, variables)]},
        }
        path = f"/api/v1/namespaces/{namespace}/pods/{pod.metadata.name}/ephemeralcontainers"
        await kube.raw("PATCH", path, patch, content_type="application/strategic-merge-patch+json")
    except ApiError as error:
        if error.status == 403:
            cause = clip(str(error).partition("is forbidden: ")[2] or str(error), 200)
            return Problem(Outcome.FORBIDDEN, f"The API server refused py-spy's container: {cause}")
        if not error.is_retryable and error.status not in (404, 409):
            return Problem(Outcome.PROFILER_FAILED, f"The API server answered {error.status} to py-spy's container.")
    return None
