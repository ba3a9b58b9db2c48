"""What the torch collector delivers of a job that makes no progress: each rank's stack and last collectives."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from rankscope import thresholds
from rankscope.messages.wording import redact
from rankscope.records import hang_state
from rankscope.records.base import Record
from rankscope.records.frame import Frame
from rankscope.records.hang_state import (
    MAX_RANKS,
    Blocker,
    DeadThread,
    DeviceState,
    ExitHolder,
    LostBatch,
    RankState,
    hang_timeout_seconds,
)
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import MAX_DATA_CHARACTERS, MAX_PROCESSES, CollectorResult, Problem, Trainer
from rankscope.records.pulses import MAX_OUTPUT_CHARACTERS, Ending
from rankscope.stacks import frames
from rankscope.stacks.flight_recorder import Dump, state_of
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.files.untrusted import SharedFile
from rankscope_sidecar.probes.status import ProbeStatus
from rankscope_sidecar.upload import UploadError
from rankscope_sidecar.watch import progress

_POLL_SECONDS = 0.1
_ANSWER_SECONDS = 4.0
_MAX_WAIT_SECONDS = 12.0  # after a window, to learn whether a pause is a hang
_REPORT_SECONDS = 1.5  # a probe's status is at most this old
_MAX_BYTES = 32 << 20
_MAX_WORKERS = 16  # of one trainer

_T = TypeVar("_T")
Process = tuple[str, ProbeStatus]  # with its container


class _Answer(Record, frozen=True):
    """The first line of a probe's file."""

    stack: list[Frame]
    is_moving: bool = False
    groups: dict[str, tuple[str, list[int]]] = {}
    is_on_cpus: bool = False
    is_busy: bool = False
    is_exiting: bool = False
    holders: list[ExitHolder] = []
    blocker: Blocker | None = None
    lost_batch: LostBatch | None = None
    dead_thread: DeadThread | None = None
    device: DeviceState | None = None  # from the line after it
    output: str = ""  # from the last line


class _OfTheDevice(Record, frozen=True):
    device: DeviceState


class _OfTheOutput(Record, frozen=True):
    output: str


def _trainers(capture: Capture) -> list[Process]:
    """Not a server that waits for requests."""
    found = progress.alive(capture.probes.trainers(), capture.endings.all, time.time())
    return [(name, status) for name, status in found if status.sign_at][:MAX_PROCESSES]


def _is_a_short_window(capture: Capture) -> bool:
    """As a watch asks for, once the whole job has shown it a hang."""
    return not capture.plan.steps and capture.plan.seconds <= hang_state.SHORT_WINDOW_SECONDS


def _still_since(capture: Capture, status: ProbeStatus) -> float:
    is_in_a_loop = status.advanced_at and time.time() - status.advanced_at >= thresholds.HANG_BUSY_ALONE_SECONDS
    return status.advanced_at if is_in_a_loop and _is_a_short_window(capture) else status.sign_at


def _with_its_work(capture: Capture, container: str, status: ProbeStatus) -> ProbeStatus:
    """A loop over tokens may be on the same line in each sample, and hardly use the CPU."""
    cast = capture.probes.cast
    if (role := cast.role_of(container, status.pid)) is None or role.trains:
        return status
    return replace(status, sign_at=max(status.sign_at, cast.busy_at((container, status.pid))))


def _may_hang(capture: Capture) -> bool:
    is_a_watch_s = _is_a_short_window(capture) and capture.plan.is_automatic
    return is_a_watch_s or any(status.has_optimizer or status.blocked_on for _, status in _trainers(capture))


def _seconds_to_go(capture: Capture) -> float:
    """Until all of the pod's trainers have been still for longer than their steps explain."""
    cast, everyone = capture.probes.cast, _trainers(capture)
    main = {
        (name, status.pid): status for name, status in everyone if not cast.is_beside_the_trainers(name, status.pid)
    }
    trainers = list(main.values()) or [status for _, status in everyone]
    is_short_window = _is_a_short_window(capture)
    has_other_roles = any((role := cast.role_of(name, status.pid)) and not role.trains for name, status in everyone)
    if has_other_roles and is_short_window and capture.plan.is_automatic:
        return 0  # only the whole job shows which role holds the others up
    if cast.awaits_input(main):
        trainers = [_with_its_work(capture, name, status) for name, status in everyone]
    # A process that waits for its user does not hang. But if others wait for it, a watch needs its stack.
    suspects = [
        status for status in trainers if not status.waits_for or (is_short_window and (status.rank[1] or 0) > 1)
    ]
    if not suspects or not (_may_hang(capture) or any(status.step is None for status in suspects)):
        return float("inf")
    pause = 0 if is_short_window else min(status.longest_pause for status in trainers)
    due = max(_still_since(capture, status) + hang_timeout_seconds(status.step_seconds, pause) for status in trainers)
    return due - time.time()


async def is_stuck(capture: Capture) -> bool:
    """It waits for the probes' next word, since the job may just have gone on."""
    deadline = time.monotonic() + _REPORT_SECONDS
    while _seconds_to_go(capture) <= 0 and _may_hang(capture):
        if time.monotonic() > deadline:
            return True
        await asyncio.sleep(_POLL_SECONDS)
    return False


async def has_got_stuck(capture: Capture, ran_nothing: bool) -> bool:
    """After a window. A job that has made no step, such as one that serves, counts only if its traces are empty."""
    trainers = [status for _, status in _trainers(capture)]
    last_sign = max((status.sign_at for status in trainers), default=0)
    step_seconds = max((status.step_seconds or 0 for status in trainers), default=0)
    is_paused = time.time() - last_sign > 2 * step_seconds + _REPORT_SECONDS
    if not is_paused or not (ran_nothing or any(status.has_optimizer for status in trainers)):
        return False
    while 0 < _seconds_to_go(capture) < _MAX_WAIT_SECONDS and not capture.terminating.is_set():
        if any(status.sign_at > last_sign for _, status in _trainers(capture)):
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return _seconds_to_go(capture) <= 0


async def collect(capture: Capture) -> CollectorResult:
    trainers = _trainers(capture)
    workers = {(name, status.pid): _workers_of(capture, name, status) for name, status in trainers}
    await _ask(capture, [*workers, *((name, pid) for (name, _), pids in workers.items() for pid in pids)])
    states, holders, problems = [], [], []
    for container, status in trainers:
        state = await asyncio.to_thread(_state, capture, container, status, workers[container, status.pid])
        cast, key = capture.probes.cast, (container, status.pid)
        role = cast.role_of(*key)
        trains = role is None or role.trains
        state = replace(
            state,
            role=role,
            awaits_input=trains and cast.is_at_its_input(key),
            is_in_its_work=not trains and cast.is_in_its_work(key),
        )
        states.append(state)
        rank, world_size, source = status.rank
        holders.append(Trainer(container, status.pid, False, rank, source, world_size, role, status.axes))
        try:
            name, body = f"{container}-{status.pid}.stacks.json", msgspec.json.encode(state)
            await capture.deliver_bytes(name, body, collector=hang_state.KEY, container=container, pid=status.pid)
        except UploadError as error:
            problems = [Problem(Outcome.UPLOAD_FAILED, f"The stacks were not uploaded: {error}")]
    born = min((status.born for _, status in trainers), default=0)
    ended = (ending for ending in capture.endings.all if (ending.container, ending.pid) not in workers)
    states += (
        replace(_ended(ending), role=capture.probes.cast.role_of(ending.container, ending.pid))
        for ending in ended
        if ending.at > born and ending.rank is not None
    )
    return CollectorResult(hang_state.KEY, problems, trainers=holders, data=_as_data(states))


def _workers_of(capture: Capture, container: str, trainer: ProbeStatus) -> list[int]:
    statuses = capture.probes.statuses(container).values()
    return [status.pid for status in statuses if status.is_worker and trainer.pid in status.ancestors][:_MAX_WORKERS]


def _files(capture: Capture, container: str, pid: int) -> tuple[SharedFile, SharedFile]:
    """The partial one first, since it may be renamed at any moment."""
    folder, name = capture.kineto.endpoints[container].folder, f"{cleanup.stem(capture.plan.run)}_{pid}.stacks"
    return SharedFile(folder, f"{name}.tmp"), SharedFile(folder, name)


async def _ask(capture: Capture, processes: list[tuple[str, int]]) -> None:
    for container, pid in processes:
        capture.probes.send(container, pid, {"stacks": cleanup.stem(capture.plan.run)})
        capture.spent += _files(capture, container, pid)
    awaited, deadline = [_files(capture, *process)[1] for process in processes], time.monotonic() + _ANSWER_SECONDS
    while awaited and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        awaited = [file for file in awaited if file.name not in untrusted.regular_files(*file)]


def _read(capture: Capture, container: str, pid: int) -> tuple[_Answer, list[Dump]] | None:
    for place in _files(capture, container, pid):
        with suppress(OSError, ValueError, RecursionError), untrusted.open_regular(*place) as file:
            first, *rest = file.read(_MAX_BYTES).split(b"\n")
            device = next((line.device for line in _decoded(rest[:1], _OfTheDevice)), None)
            output = next((line.output for line in _decoded(rest[-2:], _OfTheOutput)), "")
            answer = replace(msgspec.json.decode(first, type=_Answer), device=device, output=output)
            return answer, list(_decoded(rest, Dump))
    return None


def _decoded(lines: list[bytes], kind: type[_T]) -> Iterator[_T]:
    for line in lines:
        with suppress(ValueError, RecursionError):
            yield msgspec.json.decode(line, type=kind)


def _with_its_workers(state: RankState, answers: list[_Answer]) -> RankState:
    """A forked worker also has its trainer's frames, above its own loop."""
    state = replace(state, lost_batch=next((answer.lost_batch for answer in answers if answer.lost_batch), None))
    for answer in sorted(answers, key=lambda answer: answer.is_moving):
        loop = next((at for at, frame in enumerate(answer.stack) if frame.function == "_worker_loop"), 0)
        if place := frames.resting_place(answer.stack[loop:]):
            return replace(state, worker_place=place, worker_blocker=answer.blocker)
    return state


def _state(capture: Capture, container: str, status: ProbeStatus, workers: list[int]) -> RankState:
    state = RankState(is_silent=status.ending is None, is_exiting=status.ending is not None)
    if read := _read(capture, container, status.pid):
        answer, dumps = read
        state = replace(
            state_of(dumps, answer.groups),
            stack=answer.stack[-64:],
            place=frames.resting_place(answer.stack),
            is_on_cpus=answer.is_on_cpus,
            is_busy=answer.is_busy,
            is_exiting=answer.is_exiting,
            holders=answer.holders[:4],
            blocker=answer.blocker,
            dead_thread=answer.dead_thread,
            device=answer.device,
            output=redact(answer.output[-2 * MAX_OUTPUT_CHARACTERS :])[-MAX_OUTPUT_CHARACTERS:],
            is_waiting=frames.waits_for_peers(answer.stack),
        )
        state = _with_its_workers(state, [read[0] for pid in workers if (read := _read(capture, container, pid))])
    rank, world_size, _ = status.rank
    if status.ending is None:
        status = capture.probes.statuses(container).get(status.pid, status)  # it may have moved on meanwhile
    return replace(
        state,
        rank=rank if (rank or 0) < MAX_RANKS else None,
        world_size=min(world_size or 0, MAX_RANKS) or None,
        step=status.step,
        still_seconds=max(0.0, time.time() - _still_since(capture, _with_its_work(capture, container, status))),
        step_seconds=status.step_seconds,
        longest_pause=status.longest_pause,
        gpu=status.gpu,
        health=status.health,
    )


def _ended(ending: Ending) -> RankState:
    cause = ending if ending.exception or not ending.caught else ending.caught
    how = f"ended with {cause.exception}" if cause.exception else "was killed" if ending.was_killed else "has exited"
    place = frames.resting_place(cause.stack)
    return RankState(
        rank=min(ending.rank or 0, MAX_RANKS - 1),
        ended=f"{how} in {place.where}"[:200] if place else how,
        place=place,
        step=ending.step,
        has_left_by_itself=not ending.was_killed,
    )


def _as_data(states: list[RankState]) -> str | None:
    """For the controller. A pod with many trainers sends less of each."""
    for depth, groups in ((64, 64), (12, 16), (1, 4), (1, 0)):
        short = [
            replace(
                state,
                stack=state.stack[-depth:],
                groups=state.groups[:groups],
                holders=state.holders[:groups],
                dead_thread=state.dead_thread if groups else None,
                output="",
            )
            for state in states
        ]
        if len(text := msgspec.json.encode(short).decode()) <= MAX_DATA_CHARACTERS:
            return text
    return None
