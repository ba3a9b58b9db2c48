"""How the pod's trainers have ended, by their own last words and by those of their launchers. No I/O."""

import re
import signal
from collections.abc import Callable, Collection

from msgspec.structs import replace

from rankscope.messages import gpu_troubles
from rankscope.messages.wording import clip, redact
from rankscope.records.frame import Frame
from rankscope.records.gpu_health import named
from rankscope.records.gpu_memory import out_of_memory
from rankscope.records.protocol import MAX_ENDINGS
from rankscope.records.pulses import MAX_OUTPUT_CHARACTERS, NO_MEMORY_KILL, Caught, Ending
from rankscope.stacks import fatal_dumps
from rankscope.stacks.frames import waits_for_peers
from rankscope_sidecar.probes.status import Goodbye, ProbeStatus, Raised, is_started_by_a_launcher, sure_trainers

_FRAME = re.compile(r'^ *File "(.+)", line ([0-9]{1,9}), in (\S+)$', re.MULTILINE)
_EXCEPTION = re.compile(r"^([A-Za-z_][\w.]*)(?::|$)(.*)", re.MULTILINE | re.DOTALL)
_MAX_FRAMES = 64
_STOPPING_SECONDS = 35.0  # torchrun gives its ranks 30 s
_KILLED_SECONDS = 30.0  # within which another process of the container tells of the kernel's kill
_WORKER = re.compile(r"DataLoader worker \(pid(?:\(s\))? (\d{1,9})")


class EndingLog:
    def __init__(
        self,
        left_by: Callable[[str, int], bytes] = lambda container, pid: b"",
        ask_the_ranks: Callable[[], None] = lambda: None,
    ) -> None:
        """`left_by` gives what a process wrote at its very end: its stacks at a fatal signal, or its exit code.

        `ask_the_ranks` has those that live tell which collective they are in, before their launcher stops them.
        """
        self._left_by, self._ask_the_ranks = left_by, ask_the_ranks
        self._failed: set[tuple[str, int]] = set()  # by their launcher's word
        self._endings: dict[tuple[str, int], Ending] = {}

    @property
    def all(self) -> list[Ending]:
        """The earliest first."""
        return list(self._endings.values())

    def heard(self, container: str, status: ProbeStatus, others: Collection[ProbeStatus], now: float) -> None:
        """`others` are the container's other processes."""
        goodbye, key = status.ending, (container, status.pid)
        if goodbye is None:
            if key in self._endings and self._endings[key].born == status.born:
                del self._endings[key]  # it had only lost its connection
        elif goodbye.child_pid and (child := self._endings.get((container, goodbye.child_pid))):
            self._endings[container, child.pid] = _with_traceback(child, goodbye.traceback)
        elif status.is_launcher and goodbye.was_stopped:
            self._stopped(container, now)
        elif key not in self._endings or self._endings[key].born != status.born:
            is_a_trainer = _is_a_trainer(status, others)
            has_an_error = goodbye.exception or goodbye.exit_code
            if is_a_trainer or (has_an_error and not status.is_launcher and not sure_trainers(others)):
                ending = replace(_ending(container, status, now), may_be_a_helper=not is_a_trainer)
                self._add(self._with_its_worker(_with_its_gpu(_with_goodbye(ending, goodbye), status), status))
        else:  # the probe reads its GPU once more as it exits
            self._endings[key] = _with_its_gpu(self._endings[key], status)
        for pid, code in status.failures:
            if (child := self._endings.get((container, pid))) and abs(code) <= 255:
                self._endings[container, pid] = replace(child, exit_code=code, may_be_a_helper=False)
                self._failed.add((container, pid))
        for pid, text in status.failed_outputs:
            if child := self._endings.get((container, pid)):
                self._endings[container, pid] = _with_output(child, text)
        if status.memory_kill:
            self._note_a_memory_kill(container, status.memory_kill, now)

    def lost(self, container: str, status: ProbeStatus, others: Collection[ProbeStatus], now: float) -> None:
        if status.is_launcher or status.is_worker:
            return
        left, key = self._left_by(container, status.pid), (container, status.pid)
        if status.ending is None:
            dump, is_a_trainer = fatal_dumps.read(left.decode(errors="replace")), _is_a_trainer(status, others)
            if is_a_trainer or (dump and not sure_trainers(others)):
                ending = replace(_ending(container, status, now), was_killed=True, may_be_a_helper=not is_a_trainer)
                if (wait := status.wait) and not dump and waits_for_peers(wait.stack):
                    ending = replace(ending, stack=wait.stack, sent=wait.sent, collectives=wait.collectives)
                self._add(_with_its_gpu(_with_dump(ending, dump), status))
        elif len(left) == 1 and (known := self._endings.get(key)) and key not in self._failed:
            self._endings[key] = replace(known, exit_code=left[0])

    def _with_its_worker(self, ending: Ending, status: ProbeStatus) -> Ending:
        if not (worker := _WORKER.match(ending.message or (ending.caught.message if ending.caught else ""))):
            return ending
        dump = fatal_dumps.read(self._left_by(ending.container, int(worker[1])).decode(errors="replace"))
        ending = replace(ending, memory_kill=status.memory_kill or "")
        return replace(ending, worker_stack=_scrubbed(dump.stack), worker_signal=int(dump.signal)) if dump else ending

    def _note_a_memory_kill(self, container: str, kind: str, now: float) -> None:
        """The launcher kills the other ranks only later, so the kernel's victim is the first."""
        for key, ending in self._endings.items():
            is_killed = ending.was_killed and ending.exit_code in (None, -signal.SIGKILL)
            if ending.container == container and is_killed and now - ending.at < _KILLED_SECONDS:
                if ending.memory_kill in ("", NO_MEMORY_KILL):
                    self._endings[key] = replace(ending, memory_kill=kind)
                return

    def _stopped(self, container: str, now: float) -> None:
        """The launcher was told to stop, and has stopped its ranks. It names only those that failed before that."""
        for key, ending in self._endings.items():
            if ending.container == container and key not in self._failed and now - ending.at < _STOPPING_SECONDS:
                self._endings[key] = replace(ending, was_stopped=True)

    def _add(self, ending: Ending) -> None:
        """A crowd that dies of one failure must not push that one out."""
        self._endings.pop(key := (ending.container, ending.pid), None)
        self._failed &= self._endings.keys()
        if len(self._endings) >= MAX_ENDINGS:
            oldest = next(iter(self._endings))
            if ending.at - self._endings[oldest].at < 60 and ending.born < self._endings[oldest].at:
                return
            del self._endings[oldest]
        self._endings[key] = ending
        if ending.sent or ending.exit_code == -signal.SIGABRT:
            self._ask_the_ranks()


def shifted_ending(ending: Ending, offset: float) -> Ending:
    """By the controller's clock."""
    return replace(ending, at=round(ending.at + offset, 3), born=max(0, round(ending.born + offset, 3)))


def has_failed(ending: Ending) -> bool:
    """A job that is being deleted ends by SIGTERM or SIGINT."""
    is_told_to_stop = ending.was_stopped or ending.exit_code in (-signal.SIGTERM, -signal.SIGINT)
    return bool(ending.exception or (ending.exit_code and not ending.is_on_a_signal)) and not is_told_to_stop


def _is_a_trainer(status: ProbeStatus, others: Collection[ProbeStatus]) -> bool:
    if status.is_launcher or status.is_worker:
        return False
    if status.group_rank is not None or status.step_source == "optimizer":
        return True
    is_the_only_one = status.has_optimizer and not any(other.has_optimizer for other in sure_trainers(others))
    return is_the_only_one or is_started_by_a_launcher(status.ancestors, others)


def _ending(container: str, status: ProbeStatus, now: float) -> Ending:
    return Ending(now, container, status.pid, status.rank[0], status.step, born=status.born, world_size=status.rank[1])


def _with_its_gpu(ending: Ending, status: ProbeStatus) -> Ending:
    """Every rank of a job ends, so a reading that explains nothing is left out."""
    health = status.health
    explains = health and (ending.gpu_memory or any(gpu_troubles.breakdowns(health)))
    return replace(ending, gpu=named(status.gpu, health), health=health if explains else None)


def _with_goodbye(ending: Ending, goodbye: Goodbye) -> Ending:
    if goodbye.caught:
        inner = _with_error(ending, goodbye.caught)
        ending = replace(ending, caught=Caught(inner.exception, inner.message, inner.stack))
    return replace(
        _with_output(_with_error(ending, goodbye), goodbye.output),
        exit_code=goodbye.exit_code or None,
        was_stopped=goodbye.was_stopped,
        is_on_a_signal=goodbye.is_on_a_signal,
        is_stuck=goodbye.is_stuck,
        sent=goodbye.sent,
        collectives=goodbye.collectives,
    )


def _with_error(ending: Ending, raised: Raised) -> Ending:
    ending = replace(ending, gpu_memory=out_of_memory(raised.message))
    ending = replace(ending, exception=raised.exception[:100], message=_safe(raised.message), stack=raised.stack)
    return _with_traceback(ending, raised.traceback)


def _with_output(ending: Ending, text: str) -> Ending:
    """A job that has its own faulthandler writes the stack of a fatal signal there."""
    if ending.was_killed and (not ending.stack or waits_for_peers(ending.stack)):
        ending = _with_dump(ending, fatal_dumps.read(text))
    return replace(ending, output=redact(text)[-MAX_OUTPUT_CHARACTERS:])


def _with_dump(ending: Ending, dump: fatal_dumps.Dump | None) -> Ending:
    if dump is None:
        return ending
    stack = _scrubbed(dump.stack)
    return replace(ending, exit_code=-dump.signal, stack=stack, is_in_a_native_thread=dump.is_in_a_native_thread)


def _scrubbed(stack: list[Frame]) -> list[Frame]:
    return [Frame(redact(frame.function)[:80], redact(frame.file)[-200:], frame.line) for frame in stack]


def _with_traceback(ending: Ending, text: str) -> Ending:
    """Of a chain of tracebacks, the last."""
    text = text.rpartition("Traceback (most recent call last):")[2]
    if not (frames := list(_FRAME.finditer(text))):
        return ending
    stack = [*ending.stack, *(Frame(frame[3][:80], frame[1][-200:], int(frame[2])) for frame in frames)][-_MAX_FRAMES:]
    if said := _EXCEPTION.search(text, frames[-1].end()):
        ending = replace(ending, exception=said[1].rpartition(".")[2][:100], message=_safe(said[2]))
        ending = replace(ending, gpu_memory=out_of_memory(said[2]))
    return replace(ending, stack=stack)


def _safe(message: str) -> str:
    return clip(redact(message.strip()), 600)
