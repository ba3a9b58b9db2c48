"""What is settled before a ProfileSession is created, so that a mistake costs the job nothing."""

from rankscope.api.target import Target
from rankscope.client._kube.connection import ApiRefused, Connection
from rankscope.client._kube.resource import USUAL_STEPS
from rankscope.client._kube.sessions import read_session
from rankscope.client._targets.inventory import GUARD_ADVICE, Entry
from rankscope.client._targets.lookup import NoSuchTarget, look_up, resolve
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.wording import count
from rankscope_cli.output.terminal import tell


def find_target(cluster: Connection, wanted: Target | str, allow_missing: bool) -> Entry:
    try:
        entry = look_up(cluster, wanted) if allow_missing and isinstance(wanted, Target) else resolve(cluster, wanted)
    except NoSuchTarget as error:
        if isinstance(wanted, str):
            raise
        raise UserError(f"{error}\nTo wait for one that is yet to be created, add --allow-missing.") from None
    except ApiRefused as error:
        if error.status != 403 or isinstance(wanted, str):
            raise
        return Entry(wanted, [])  # the controller has rights of its own
    if entry.has_ended and not allow_missing:
        raise UserError(f"{entry.reference} has finished. To wait for it to start again, add --allow-missing.")
    return entry


def fit_to_pods(fields: Json, entry: Entry) -> Json:
    """Where no collector is named, take the one that the pods were prepared for."""
    if "collectors" in fields or entry.tracer in (None, "torch"):
        return fields
    window = fields.get("window", {})
    if entry.tracer == "ascend" and "duration" not in window:
        fields = fields | {"window": {"steps": USUAL_STEPS} | window}
    return fields | {"collectors": {entry.tracer: {}}}


def check_baseline(cluster: Connection, name: str) -> None:
    baseline = read_session(cluster, name)
    if baseline.has_ended and not baseline.status.step_micros:
        raise UserError(f"The ProfileSession {name} measured no step, so it cannot be a baseline.")


def warn_of_effects(fields: Json, entry: Entry) -> None:
    collectors = fields.get("collectors", ["torch"])
    if "torch" in collectors and (unguarded := sum(pod.is_unguarded for pod in entry.workers)):
        tell(
            f"Warning: the exit guard is off in {count(unguarded, 'pod')}, and torch crashes a trainer that ends "
            f"during a capture. {GUARD_ADVICE}"
        )
    if "pyspy" in collectors and any(pod.running_ephemeral_agent is None for pod in entry.pods):
        tell("Note: py-spy runs in an ephemeral container, which stays in each pod, idle, until the pod ends.")
