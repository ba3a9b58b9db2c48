"""How a process ends, and for a launcher, how its ranks have."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from collections import deque
from contextlib import suppress
from time import time
from types import FrameType
from typing import Any, Callable, Iterable

from . import credentials, error_text, launchers, leaving, own_output
from .leaving import Raised
from .shield import tolerating

_MAX_CHARACTERS = 600
_MAX_MEMORY_CHARACTERS = 3000  # torch lists each process of a full GPU before its own figures
_MAX_TRACEBACK_CHARACTERS = 6000
_CLEAN_UP_SECONDS = 60.0  # between catching an exception and the exit
_TENSORS = ("tensor", "input_tensor", "input")  # as torch's collectives name what they send
_MAX_FRAMES = 40
_MAX_CAUSES = 20  # a chain of exceptions may be a circle

failures: deque[tuple[int, int]] = deque(maxlen=64)  # each PID and exit code, which is minus the number of a signal
failed_outputs: deque[tuple[int, str]] = deque(maxlen=2)  # of the latest of those that have files of their own


class _ExitCode:
    """torchrun makes a record of each rank that has failed. With no `__get__` here, that reads its own attribute."""

    def __set__(self, failure: Any, code: int) -> None:
        vars(failure)["exitcode"] = code
        if isinstance(code, int) and isinstance(pid := vars(failure).get("pid"), int):
            failures.append((pid, code))


class _ErrorFile:
    """It is set after the exit code. With --log-dir and --redirects, the rank's output lies beside it."""

    def __set__(self, failure: Any, path: str) -> None:
        own = vars(failure)
        own["error_file"] = path
        with tolerating(Exception):
            said_nothing = own["exitcode"] < 0 and own["exitcode"] != -signal.SIGTERM
            logs = [os.path.join(os.path.dirname(path), name) for name in ("stdout.log", "stderr.log")]
            if said_nothing and os.path.dirname(path) and (text := own_output.tail(logs)):
                failed_outputs.append((own["pid"], text))


class _Reaped:
    def __set__(self, process: Any, code: Any) -> None:
        vars(process)["returncode"] = code
        if isinstance(code, int) and code < 0:
            failures.append((process.pid, int(code)))


def watch_subprocesses(killed: Callable[[], None]) -> None:
    """DeepSpeed, Accelerate and Lightning start their ranks so. A rank that a signal ends cannot tell its own code."""
    is_finalizing = sys.is_finalizing

    class ReturnCode:
        def __set__(self, process: Any, code: Any) -> None:
            own = vars(process)
            own["returncode"] = code
            if is_finalizing():  # Popen's finalizer comes here after this module's names are cleared
                return
            if isinstance(code, int) and code < 0 and not _runs_torchrun_s_agent():
                command = own.get("args")
                if isinstance(command, list) and command[:1] == [sys.executable]:
                    failures.append((own["pid"], code))
                    killed()
            if code and launchers.is_deepspeed():  # it now stops the other ranks, and has psutil wait for them
                with suppress(LookupError):
                    sys.modules["psutil"].Process.returncode = _Reaped()

    with suppress(LookupError):
        sys.modules["subprocess"].Popen.returncode = ReturnCode()


def _runs_torchrun_s_agent() -> bool:
    """The agent tells the ranks that failed from those that it has stopped."""
    errors = sys.modules.get("torch.distributed.elastic.multiprocessing.errors")
    return isinstance(getattr(getattr(errors, "ProcessFailure", None), "exitcode", None), _ExitCode)


def watch_a_launcher() -> None:
    with suppress(AttributeError, LookupError):
        record = sys.modules["torch.distributed.elastic.multiprocessing.errors"].ProcessFailure
        record.exitcode, record.error_file = _ExitCode(), _ErrorFile()


def watch_ray_train(failed: Callable[[BaseException], None]) -> None:
    """Ray Train catches the training function's exception, and then kills every rank."""

    class Wrapped:
        def __set__(self, wrapper: Any, error: Any) -> None:
            vars(wrapper)["_base_exc"] = error
            # And not a copy from another process.
            if isinstance(error, (Exception, SystemExit)) and error is sys.exc_info()[1]:
                failed(error)

    with suppress(AttributeError, LookupError):
        sys.modules["ray.train.v2._internal.exceptions"].UserExceptionWithTraceback._base_exc = Wrapped()


def describe() -> dict[str, Any]:
    """At the exit. Python keeps the exception that it has printed, and keeps nothing of sys.exit."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException) or hasattr(sys, "ps1") or not _reached_the_top(error):
        return {}  # a prompt and pytest keep an exception that they have outlived
    child = getattr(error, "error_pid", None)  # of torch.multiprocessing.spawn
    if not isinstance(child, int):
        return describe_an_exception(error)
    with tolerating(Exception):
        *_, (joining, _) = traceback.walk_tb(error.__traceback__)
        ended = [(rank.pid, rank.exitcode) for rank in joining.f_locals["self"].processes]
        failures.extend(each for each in ended if each[1] and each not in failures)
    if hasattr(error, "exit_code"):
        return {}
    return {"childPid": child, "traceback": error_text.of(error)[-_MAX_TRACEBACK_CHARACTERS:]}


def describe_an_exception(error: BaseException) -> dict[str, Any]:
    found = {**_described(Raised.of(error)), "wasStopped": _follows_a_stop(error)}
    with tolerating(Exception):
        found.update(_collective_in(traceback.walk_tb(error.__traceback__)), **_count_of_collectives())
    if error.__context__ and leaving.is_a_failure(error.__context__):
        found.update(caught=_described(Raised.of(error.__context__)))
    return found


def describe_an_exit(thread: int, stepped_at: float) -> dict[str, Any]:
    """For one with no exception. What the job has outlived, by a step or by a minute, did not end it."""
    error, util = sys.exc_info()[1], sys.modules.get("multiprocessing.util")
    if error and leaving.is_a_failure(error) and util and util.is_exiting():
        return describe_an_exception(error)  # a forked child runs its finalizers before it prints this
    since, found = max(stepped_at, time() - _CLEAN_UP_SECONDS), {}
    call, caught = leaving.calls.get(thread), leaving.printed.get(thread)
    if call and call.at >= since:
        caught = call.handled or caught
        said = error_text.scrubbed(call.text)[:_MAX_CHARACTERS]
        found = {"exitCode": call.code, "stack": _stack(call.stack), "message": said}
        found.update(isOnASignal=call.is_on_a_signal)
    return {**found, "caught": _described(caught)} if caught and caught.at >= since else found


def describe_a_stuck_exit(thread: int) -> dict[str, Any] | None:
    """For a thread that waits for its peers, if that is in the clean-up after a failure."""
    error = leaving.handled_by(thread)
    has_failed = leaving.code_of(error.code) if isinstance(error, SystemExit) else leaving.is_a_failure(error)
    if not (error and has_failed and leaving.is_on_its_way_up(error)):
        return None
    found = describe_an_exit(thread, 0) if isinstance(error, SystemExit) else describe_an_exception(error)
    return {**found, "isStuck": True} if found else None


def describe_a_wait(thread: int) -> dict[str, Any] | None:
    with tolerating(Exception):
        frames = list(traceback.walk_stack(sys._current_frames()[thread]))[:_MAX_FRAMES][::-1]
        return {"stack": _stack(leaving.places(frames)), **_collective_in(frames), **_count_of_collectives()}
    return None


def _described(raised: Raised) -> dict[str, Any]:
    text = error_text.scrubbed(raised.text)
    return {
        "exception": _safe(raised.name)[:100],
        "message": text[: _MAX_MEMORY_CHARACTERS if "out of memory" in text[:100] else _MAX_CHARACTERS],
        "stack": _stack(raised.stack),
        # A loader hands on its worker's traceback as a part of the message.
        "traceback": text[-_MAX_TRACEBACK_CHARACTERS:] if "Original Traceback" in text else "",
    }


def _stack(places: list[tuple[str, str, int]]) -> list[tuple[str, str, int]]:
    return [(_safe(name)[:80], _safe(file)[-200:], line) for name, file, line in places]


def _collective_in(frames: Iterable[tuple[FrameType, int]]) -> dict[str, Any]:
    """What it was sending. The launcher's signal leaves no time for the recorder."""
    for frame, _ in reversed(list(frames)):
        if frame.f_code.co_filename.endswith("/distributed_c10d.py"):
            for tensor in map(frame.f_locals.get, _TENSORS):
                if tensor is not None and hasattr(tensor, "element_size"):
                    shape = f"{list(tensor.shape)} {str(tensor.dtype).rpartition('.')[2]}"
                    return {"sent": (shape[:100], tensor.numel() * tensor.element_size())}
    return {}


def _count_of_collectives() -> dict[str, Any]:
    """Those that it has begun in the default group. It tells a rank that is behind from one that differs."""
    with tolerating(Exception):
        group = sys.modules["torch.distributed.distributed_c10d"].GroupMember.WORLD
        return {"collectives": int(group._get_sequence_number_for_group())}
    return {}


def _follows_a_stop(error: BaseException | None) -> bool:
    """A job may fail as it cleans up after Ctrl-C, or after the signal that torchrun turns into an exception."""
    for _ in range(_MAX_CAUSES):
        if error is None or type(error).__name__ in ("KeyboardInterrupt", "SignalException"):
            return error is not None
        error = error.__context__
    return False


def _reached_the_top(error: BaseException) -> bool:
    first = error.__traceback__
    return first is not None and first.tb_frame.f_code.co_name in ("<module>", "_run_module_as_main")


def _safe(text: str) -> str:
    return credentials.scrub(text.encode(errors="replace").decode())
