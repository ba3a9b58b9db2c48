"""The processes of the pod that a capture would ask: those that have the probe, and those that only poll."""

import os
import time
from contextlib import suppress

from msgspec.structs import replace

from rankscope.records.protocol import MAX_PROCESSES, Process, State
from rankscope_sidecar.kineto.daemon import KinetoDaemon
from rankscope_sidecar.kineto.pollers import Poller, is_child, trainer_age
from rankscope_sidecar.probes.server import ProbeServer
from rankscope_sidecar.probes.status import ProbeStatus, is_started_by_a_launcher, sure_trainers, to_ask

_STARTING_SECONDS = 30.0  # from the probe's note that it starts Kineto to Kineto's socket
_LAUNCH_SECONDS = 120.0  # a launcher that has started no trainer by then is no longer waited for


def is_asked_without_probe(poller: Poller, folder: str, statuses: dict[int, ProbeStatus]) -> bool:
    with suppress(OSError):  # an older file is that of an earlier process with this PID
        if os.lstat(f"{folder}/probe_{poller.pid}").st_mtime > poller.born - _STARTING_SECONDS:
            return False
    if poller.pid in statuses:
        return False
    return not sure_trainers(statuses.values()) or is_started_by_a_launcher(poller.ancestors, statuses.values())


def state(kineto: KinetoDaemon, probes: ProbeServer) -> State:
    now, processes, ages = time.time(), [], []
    problem = kineto.problem()
    for container, endpoint in kineto.endpoints.items():
        statuses, polling = probes.statuses(container), {poller.pid: poller for poller in endpoint.pollers.all()}
        bare = [poller for poller in polling.values() if is_asked_without_probe(poller, endpoint.folder, statuses)]
        asked = to_ask(statuses.values())
        launchers = [
            status
            for status in statuses.values()
            if status.is_launcher and (asked or bare or now < status.born + _LAUNCH_SECONDS)
        ]
        for status in (*launchers, *asked):
            poll_seconds = polling[status.pid].interval if status.pid in polling else 1.0
            has_a_parent = not statuses.keys().isdisjoint(status.ancestors)
            processes.append(_with_steps(Process(container, status.pid, has_a_parent, poll_seconds), status, now))
        for poller in bare:
            has_a_parent = is_child(poller, bare) or not statuses.keys().isdisjoint(poller.ancestors)
            processes.append(Process(container, poller.pid, has_a_parent, poller.interval))
        if launchers or asked or bare:
            ages.append(max(0.0, trainer_age(bare, now), *(now - status.born for status in asked)))
        if endpoint.replaced and asked:
            problem = None  # the probe has torch.profiler, and needs no daemon
    return State(processes[:MAX_PROCESSES], min(ages, default=0), problem)


def _with_steps(process: Process, status: ProbeStatus, now: float) -> Process:
    return replace(
        process,
        has_probe=True,
        expects_steps=status.has_optimizer or status.step is not None,
        step=status.step,
        step_age=max(0.0, now - status.step_at) if status.step is not None else 0,
        step_seconds=status.step_seconds,
        group_rank=None if status.group_rank == status.environment_rank else status.group_rank,
    )
