"""What a pod's record says of its end: who asked for it, and how its containers exited. No I/O."""

import dataclasses
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

import msgspec
from msgspec.structs import replace

from rankscope import names
from rankscope.cluster.pods import Pod
from rankscope.cluster.trainers import looks_like_a_trainer
from rankscope.records.pulses import Ending, Eviction

ROUNDING_SECONDS = 1.0  # the API cuts a container's times to the second
OUTLIVES_SECONDS = 60.0  # a launcher stops the other ranks before it exits


@dataclass(frozen=True)
class ContainerExit:
    at: float
    code: int  # or minus the number of a signal
    is_out_of_memory: bool = False
    started: float = 0
    is_main: bool = True  # its failure is the job's, unlike that of a proxy or a log shipper
    eviction: Eviction | None = None
    pid: int = 1  # of the process whose code that is

    @classmethod
    def of(
        cls, at: float, shell_code: int, is_out_of_memory: bool = False, started: float = 0, is_main: bool = True
    ) -> Self:
        """A shell and a kubelet give a signal as 128 and its number."""
        return cls(at, 128 - shell_code if 128 < shell_code < 193 else shell_code, is_out_of_memory, started, is_main)


@dataclass(frozen=True)
class Fate:
    deleted_at: float | None = None  # when that was asked for: None if it was not, and 0 if the time is unknown
    exits: Mapping[str, ContainerExit] = field(default_factory=dict)  # the latest of each container
    disruption: Eviction | None = None  # who in the cluster has deleted it, and why


def fate_of(pod: Pod) -> Fate:
    """The timestamp is the end of the grace period. The kubelet's last deletion, which has none, may move it."""
    timestamp, grace = pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds
    deleted_at = _seconds(timestamp) - grace if grace else 0
    target = pod.condition("DisruptionTarget")
    # The kubelet says more in the pod's own reason. The condition stays for a while if the deletion has failed.
    is_disrupted = timestamp and target and target.status == "True" and target.reason != "TerminationByKubelet"
    disruption = Eviction(target.reason, target.message) if target and is_disrupted else None
    return Fate(deleted_at if timestamp else None, dict(_exits(pod)), disruption)


def running_since(pod: Pod) -> float | None:
    """For its main container."""
    states = (status.state for status in pod.status.container_statuses if status.name == main_container(pod))
    return _seconds(next(states, {}).get("running", {}).get("startedAt")) or None


def _seconds(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0


def main_container(pod: Pod) -> str:
    """Of those that the webhook prepared, one that looks like a trainer, or else the one that kubectl would choose."""
    prepared = [container for container in pod.spec.containers if container.variable(names.OUTPUT_DIR_VARIABLE)]
    return max(
        prepared or pod.spec.containers,
        key=lambda container: (
            looks_like_a_trainer(msgspec.to_builtins(container)),
            container.name == pod.default_container,
        ),
    ).name


def _exits(pod: Pod) -> Iterator[tuple[str, ContainerExit]]:
    """The kubelet removes an evicted pod's containers, and then knows neither when nor how they ended."""
    has_failed = pod.status.phase == "Failed"
    eviction = Eviction(pod.status.reason, pod.status.message) if has_failed and pod.status.reason else None
    changes = (_seconds(condition.last_transition_time) for condition in pod.status.conditions)
    pod_ended_at = max(changes, default=0) if pod.has_ended else 0
    if eviction and not pod.status.container_statuses and pod.status.start_time:  # the kubelet did not admit it
        yield main_container(pod), ContainerExit(pod.status.start_time.timestamp(), 0, eviction=eviction)
    for status in (*pod.failed_init_containers, *pod.status.container_statuses):
        ended = status.ending
        if ended and (at := _seconds(ended.get("finishedAt")) or pod_ended_at):
            how = ended.get("exitCode", 0), ended.get("reason") == "OOMKilled", _seconds(ended.get("startedAt"))
            exit = ContainerExit.of(at, *how, is_main=status.name == main_container(pod) or has_failed)
            yield (
                status.name,
                dataclasses.replace(exit, eviction=eviction) if pod_ended_at - at < OUTLIVES_SECONDS else exit,
            )


def with_its_exit(ending: Ending, exit: ContainerExit | None, is_alone: bool) -> Ending:
    """A container's exit code is that of its first process, or of its rank if it has only one."""
    if exit is None or not has_ended_inside(ending, exit):
        return ending
    code = exit.code if (is_alone or ending.pid == exit.pid) and ending.exit_code is None else ending.exit_code
    is_out_of_memory = exit.is_out_of_memory and ending.was_killed and code in (None, -signal.SIGKILL)
    is_a_helper = ending.may_be_a_helper and not exit.code
    return replace(ending, exit_code=code, is_out_of_memory=is_out_of_memory, may_be_a_helper=is_a_helper)


def has_ended_inside(ending: Ending, exit: ContainerExit) -> bool:
    """Whether the process was one of the last in that run of its container."""
    is_of_that_run = exit.started <= ending.at and ending.born <= exit.at + ROUNDING_SECONDS
    return is_of_that_run and exit.at - OUTLIVES_SECONDS <= ending.at <= exit.at + 2 * ROUNDING_SECONDS
