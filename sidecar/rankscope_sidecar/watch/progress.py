"""What a pulse says of the progress of the pod's trainers. No I/O."""

from collections.abc import Sequence

from msgspec.structs import replace

from rankscope.records.protocol import Pulse
from rankscope.records.pulses import Ending, Holdout
from rankscope.stacks import frames
from rankscope_sidecar.probes.status import ProbeStatus

_TEARDOWN_SECONDS = 20.0  # in which a process that has left Python usually ends
_STILL_SECONDS = 4.0  # less than half of the shortest hang


def alive(
    trainers: Sequence[tuple[str, ProbeStatus]], endings: Sequence[Ending], now: float
) -> list[tuple[str, ProbeStatus]]:
    """One that has said goodbye with no error, and has long been connected since, is held up by native code."""
    left_at = {
        (ending.container, ending.pid): ending.at for ending in endings if not (ending.exception or ending.exit_code)
    }
    found = []
    for container, status in trainers:
        if status.ending is None:
            found.append((container, status))
        elif now - (at := left_at.get((container, status.pid), now)) > _TEARDOWN_SECONDS:
            found.append((container, replace(status, sign_at=at, advanced_at=0, blocked_on="exit", waits_for=None)))
    return found


def without_steps(status: ProbeStatus) -> ProbeStatus:
    """Of a rank whose steps are not the job's. Its memory and its device still count."""
    return replace(status, step_source=None, device_step=None, new_steps=(), work=None, learning=None)


def holdouts(alive: Sequence[ProbeStatus], now: float) -> list[Holdout] | None:
    """None if a rank may wait for another unseen: through a lock, or for its device, perhaps with the GIL held."""
    found = []
    for status in alive:
        is_still = status.is_settled and now - (status.advanced_at or status.sign_at) >= _STILL_SECONDS
        if not is_still or (rank := status.rank[0]) is None:
            return None
        if status.blocked_on == "peers":
            continue
        if status.blocked_on == "lock" or not (sample := status.sample) or now - sample.at > _STILL_SECONDS:
            return None
        if frames.waits_for_peers(sample.stack):  # the probe takes a broadcast in a loop for a server's
            continue
        if status.gpu and sample.has_work is not False:
            return None
        found.append(Holdout(rank, place[0] if (place := frames.place_of(sample.stack)) else None))
    return found


def pulse_of(alive: Sequence[ProbeStatus], held_up_at: float, offset: float) -> Pulse:
    """`held_up_at` is when a profiler of ours last held one up. `offset` leads to the controller's clock."""
    if not alive:
        return Pulse()

    def shifted(moment: float) -> float:
        return max(0, round(max(held_up_at, moment) + offset, 2))

    waiting = [status for status in alive if status.blocked_on == "peers"]
    sign_at = shifted(max(status.sign_at for status in alive))
    advanced_at = shifted(max(status.advanced_at or status.sign_at for status in alive))
    return Pulse(
        ranks=len(alive),
        trains=any(status.has_optimizer and not status.waits_for for status in alive),
        sign_at=sign_at,
        step_seconds=max((round(status.step_seconds, 5) for status in alive if status.step_seconds), default=None),
        longest_pause=round(min(status.longest_pause for status in alive), 1),
        is_idle=all(status.waits_for for status in alive),
        is_blocked=any(status.blocked_on not in (None, "exit") for status in alive),
        serves=any(status.waits_for for status in alive),
        is_exiting=all(status.blocked_on == "exit" for status in alive),
        advanced_at=advanced_at if advanced_at < sign_at else 0,
        waiting_since=shifted(min(status.sign_at for status in waiting)) if waiting else 0,
        longest_wait=round(max((status.longest_pause for status in waiting), default=0), 1),
        world_size=max(status.rank[1] or 0 for status in waiting) if waiting else 0,
    )
