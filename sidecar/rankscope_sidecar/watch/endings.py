"""How the pod's trainers have ended, by their own last words and by those of their launchers. No I/O."""

import re

from msgspec.structs import replace

from rankscope._probe_evidence import Frame
from rankscope._pulses import Ending
from rankscope.protocol import MAX_ENDINGS
from rankscope.wording import clip, redact
from rankscope_sidecar.probes.status import Goodbye, ProbeStatus

_FRAME = re.compile(r'^ *File "(.+)", line ([0-9]{1,9}), in (\S+)$', re.MULTILINE)
_EXCEPTION = re.compile(r"^([A-Za-z_][\w.]*)(?::|$)(.*)", re.MULTILINE | re.DOTALL)
_MOST_FRAMES = 64


class EndingLog:
    def __init__(self) -> None:
        self._endings: dict[tuple[str, int], Ending] = {}

    @property
    def all(self) -> list[Ending]:
        """The earliest first."""
        return list(self._endings.values())

    def heard(self, container: str, status: ProbeStatus, now: float) -> None:
        goodbye = status.ending
        if goodbye is None:
            self._endings.pop((container, status.pid), None)  # it had only lost its connection
        elif goodbye.child_pid and (child := self._endings.get((container, goodbye.child_pid))):
            self._endings[container, child.pid] = _with_traceback(child, goodbye.traceback)
        elif _is_a_trainer(status) and (container, status.pid) not in self._endings:
            self._add(_with_goodbye(_ending(container, status, now), goodbye))
        for pid, code in status.failures:
            if (child := self._endings.get((container, pid))) and abs(code) <= 255:
                self._endings[container, pid] = replace(child, exit_code=code)

    def lost(self, container: str, status: ProbeStatus, now: float) -> None:
        if status.ending is None and _is_a_trainer(status):
            self._add(replace(_ending(container, status, now), was_killed=True))

    def _add(self, ending: Ending) -> None:
        """A crowd that dies of one failure must not push that one out."""
        if len(self._endings) >= MAX_ENDINGS:
            oldest = next(iter(self._endings))
            if ending.at - self._endings[oldest].at < 60:
                return
            del self._endings[oldest]
        self._endings[ending.container, ending.pid] = ending


def _is_a_trainer(status: ProbeStatus) -> bool:
    trains = status.group_rank is not None or status.step_source == "optimizer"
    return trains and not status.is_launcher and not status.is_worker


def _ending(container: str, status: ProbeStatus, now: float) -> Ending:
    return Ending(now, container, status.pid, status.rank[0], status.step)


def _with_goodbye(ending: Ending, goodbye: Goodbye) -> Ending:
    ending = replace(ending, exception=goodbye.exception[:100], message=_safe(goodbye.message), stack=goodbye.stack)
    return _with_traceback(ending, goodbye.traceback)


def _with_traceback(ending: Ending, text: str) -> Ending:
    """Of a chain of tracebacks, the last."""
    text = text.rpartition("Traceback (most recent call last):")[2]
    if not (frames := list(_FRAME.finditer(text))):
        return ending
    stack = [*ending.stack, *(Frame(one[3][:80], one[1][-200:], int(one[2])) for one in frames)][-_MOST_FRAMES:]
    if said := _EXCEPTION.search(text, frames[-1].end()):
        ending = replace(ending, exception=said[1].rpartition(".")[2][:100], message=_safe(said[2]))
    return replace(ending, stack=stack)


def _safe(message: str) -> str:
    return clip(redact(message.strip()), 600)
