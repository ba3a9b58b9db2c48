"""Run the user's command so that it cannot tell: with our files, our process group, and each signal exactly once."""

import errno
import os
import re
import select
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from rankscope_cli.standalone.messages import say

PASSED_ON = [
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "URG", "XCPU")
]
_STOPS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_DELIVERY_SECONDS = 0.1  # for a sender that goes through a list of processes, as Slurm does


def cannot_run(program: str, error: OSError) -> int:
    """Returns the exit code that a shell would give."""
    say(f"Cannot run {program}: {error.strerror}.")
    return 127 if isinstance(error, FileNotFoundError) else 126


def _by_a_shell(command: Sequence[str]) -> list[str]:
    """For a script with no #! line, which a shell runs and the kernel does not."""
    return ["/bin/sh", "-c", 'exec "$@"', "sh", *command]


def become(command: Sequence[str]) -> NoReturn:
    """Replace this process with the command."""
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            become(_by_a_shell(command))
        os._exit(cannot_run(command[0], error))


class _Witness:
    """An idle process beside the command, in which signals stay pending.

    A terminal, `kill -PGID` and Slurm signal every process, and a job that got Ctrl-C twice might abandon its last
    checkpoint. So a signal that reached the witness too is not passed on.
    """

    def __init__(self) -> None:
        self._pid = 0
        reader, self._pipe = os.pipe()
        quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
        with suppress(OSError):  # without a witness, every signal is passed on
            files = [(os.POSIX_SPAWN_DUP2, reader, 0), *quiet]
            self._pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=files, setsigmask=PASSED_ON)
        os.close(reader)

    def pending(self) -> set[int]:
        with suppress(OSError):
            found = re.search(r"^ShdPnd:\s*(\w+)", Path(f"/proc/{self._pid}/status").read_text(), re.MULTILINE)
            return {signum for signum in PASSED_ON if found and int(found[1], 16) >> (signum - 1) & 1}
        return set()

    def close(self) -> None:
        os.close(self._pipe)
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0


class _GroupSignals:
    """The signals that were sent to the whole group. A witness cannot forget one, so it is replaced."""

    def __init__(self) -> None:
        self._witness = _Witness()
        self._seen: set[int] = set()

    def take(self, number: int) -> bool:
        while self._witness.pending():
            # The new one starts before the old one is read, so that no signal falls between the two.
            old, self._witness = self._witness, _Witness()
            self._seen |= old.pending()
            old.close()
        seen = number in self._seen
        self._seen.discard(number)
        return seen

    def close(self) -> None:
        self._witness.close()


class Children:
    """Starts the command, and waits for this process's children while it watches for signals."""

    def __init__(self) -> None:
        self._signals, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the command must inherit
                signal.signal(number, lambda *_: None)

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> int:
        """Returns its PID. Raises OSError."""
        try:
            return os.posix_spawnp(command[0], list(command), variables, setsigdef=_IGNORED_BY_PYTHON)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return self.start(_by_a_shell(command), variables)

    def wait_for_command(self, pid: int, stopped: Callable[[], None] = lambda: None) -> int:
        """Returns its exit code, which for a signal is 128 and the signal's number."""
        to_the_group = _GroupSignals()
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if received := self._receive(None):
                time.sleep(_DELIVERY_SECONDS)
                received += self._receive(0)
            if _STOPS.intersection(received):
                with suppress(OSError):
                    stopped()
            for number in dict.fromkeys(received):  # the witness cannot count, any more than the kernel does
                with suppress(ProcessLookupError, PermissionError):
                    if not (to_the_group.take(number) and os.getpgid(pid) == os.getpgrp()):
                        os.kill(pid, number)
        to_the_group.close()
        code = os.waitstatus_to_exitcode(ended[1])
        return code if code >= 0 else 128 - code

    def wait_for(self, pid: int, timeout_seconds: float) -> int | None:
        """Its wait status; or None if the time ran out, or a signal that comes from now on says stop."""
        self._receive(0)
        deadline = time.monotonic() + timeout_seconds
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if (left := deadline - time.monotonic()) <= 0 or _STOPS.intersection(self._receive(left)):
                return None
        return ended[1]

    def _receive(self, timeout_seconds: float | None) -> list[int]:
        """It also returns, with nothing, when a child ends."""
        ready, _, _ = select.select([self._signals], [], [], timeout_seconds)
        return [number for number in os.read(self._signals, 512) if number != signal.SIGCHLD] if ready else []
