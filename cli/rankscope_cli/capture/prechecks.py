"""What is settled before a ProfileSession is created, so that a mistake costs the job nothing."""

from rankscope.api.target import Target
from rankscope.client.kube.connection import Connection
from rankscope.client.kube.sessions import read_session
from rankscope.client.targets import lookup
from rankscope.client.targets.inventory import GUARD_ADVICE, Entry, Readiness
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages.wording import count
from rankscope_cli.output.terminal import tell


def find_target(cluster: Connection, wanted: Target | str, allow_missing: bool) -> Entry:
    try:
        return lookup.find_target(cluster, wanted, allow_missing)
    except lookup.TargetEnded as error:
        raise UserError(f"{error} To wait for it to start again, add --allow-missing.") from None
    except lookup.NoSuchTarget as error:
        if isinstance(wanted, str):
            raise
        raise UserError(f"{error}\nTo wait for one that is yet to be created, add --allow-missing.") from None


def check_baseline(cluster: Connection, name: str) -> None:
    baseline = read_session(cluster, name)
    if baseline.has_ended and not baseline.status.step_micros:
        raise UserError(f"The ProfileSession {name} measured no step, so it cannot be a baseline.")


def warn_of_state(cluster: Connection, entry: Entry) -> None:
    readiness, why = entry.readiness
    if readiness is Readiness.CRASHING:
        tell(f"Warning about {entry.reference}: {why} {entry.how_to_see_why(cluster.kubectl_flags)}")
    elif readiness is Readiness.SUSPENDED:
        tell(f"Warning about {entry.reference}: {why}")


def warn_of_effects(fields: Json, entry: Entry) -> None:
    collectors = fields.get("collectors", ["torch"])
    if "torch" in collectors and (unguarded := sum(pod.is_unguarded for pod in entry.workers)):
        tell(
            f"Warning: the probe is off in {count(unguarded, 'pod')}, and torch crashes a trainer that ends "
            f"during a capture. {GUARD_ADVICE}"
        )
    if "pyspy" in collectors and any(pod.running_ephemeral_agent is None for pod in entry.pods):
        tell("Note: py-spy runs in an ephemeral container, which stays in each pod, idle, until the pod ends.")
