"""For Python 3.6 and 3.7, which the probe does not run in: end an on-demand capture before the process exits.

Torch would crash otherwise. This never imports torch, and no failure of its own reaches the program.
"""

import atexit
import os
import sys
import time

TYPE_CHECKING = False  # so that nothing more is imported into the trainer
if TYPE_CHECKING:
    from collections.abc import Callable

FOLDER = os.environ.get("KINETO_IPC_SOCKET_DIR", "")
WORTH_WAITING = 5.0  # for a window to end by itself, which saves the trace
LONGEST_WAIT = 20.0
EDGE = 0.5  # cancelling races with Kineto's own thread while that starts or stops the capture
TICK = 1.05


def _note(kind: str, text: "str | None") -> None:
    path = f"{FOLDER}/{kind}_{os.getpid()}"
    try:
        if text is None:
            os.unlink(path)
        else:
            with open(path, "w") as file:
                file.write(text)
    except OSError:
        pass


def _wait(until: "Callable[[], bool]", seconds: float) -> None:
    deadline = time.monotonic() + min(seconds, LONGEST_WAIT)
    while not until() and time.monotonic() < deadline:
        time.sleep(0.02)


def _end_capture() -> None:
    torch = sys.modules["torch"]
    profiler = torch.autograd.profiler
    ending = f"_{os.getpid()}.json.tmp"
    try:
        with open(f"{FOLDER}/window") as note:
            stem, *numbers = note.read().split()
        start, seconds, steps, fallback = map(float, numbers[:4])
    except OSError:  # no run now, but one that the sidecar gave up on may still be collecting
        if not any(name.endswith(ending) for name in os.listdir(FOLDER)):
            return
        stem, start, seconds, steps, fallback = "", 0, float("inf"), 0, 0
    partial = f"{FOLDER}/{stem}{ending}"
    if os.path.exists(partial[: -len(".tmp")]) or getattr(profiler, "_is_profiler_enabled", False):
        return  # The trace is whole, or the user's torch.profiler is active and must be left alone.

    stepping = steps and profiler.KinetoStepTracker.current_step() > 0
    # A request that was taken and has not begun survives a cancellation, and would begin while Python shuts down.
    if stem and not steps:
        _wait(lambda: os.path.exists(partial), start + EDGE - time.time())
    elif steps and not stepping and time.time() > start:  # with no steps to count, Kineto goes by its clock
        _wait(lambda: os.path.exists(partial), 2 * TICK + EDGE)

    if os.path.exists(partial):
        if stepping:
            for _ in range(int(steps) + 2):
                torch.autograd._kineto_step()
        elif steps:
            start, seconds = os.path.getmtime(partial) + TICK, fallback
        # A loader's worker is waited for by a trainer that goes on, so it saves no trace.
        worth = EDGE if torch.utils.data.get_worker_info() else WORTH_WAITING
        if stepping or start + seconds - time.time() < worth:
            _wait(lambda: not os.path.exists(partial), LONGEST_WAIT)
            if not os.path.exists(partial) or os.path.getsize(partial):
                return
        elif abs(start - time.time()) < EDGE:
            time.sleep(max(0, start + EDGE - time.time()))
    with profiler.profile(use_kineto=True):  # Kineto cancels an on-demand capture, or request, to make way for this
        pass


def _at_exit() -> None:
    try:
        if "torch" in sys.modules:
            _note("exiting", "")
            _end_capture()
    except Exception as error:
        if sys.stderr:
            print(f"Rankscope's exit guard failed: {error!r}", file=sys.stderr)
    _note("rank", None)


class _KinetoStarter:
    """A finder that finds nothing. Here Kineto can start only at the import, so its variable is set just before."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch" and "KINETO_USE_DAEMON" not in os.environ:
            # The second lets a child with a newer Python hold it back.
            os.environ.update(KINETO_USE_DAEMON="1", RANKSCOPE_KINETO_VARIABLES="KINETO_USE_DAEMON")


def install() -> None:
    if FOLDER:
        if os.environ.get("RANKSCOPE_KINETO_USE_DAEMON"):
            sys.meta_path.insert(0, _KinetoStarter())
        _note("exiting", None)  # of an earlier process with this PID
        _note("rank", f"{os.environ['RANK']} {os.environ.get('WORLD_SIZE', 0)}" if "RANK" in os.environ else "")
        atexit.register(_at_exit)  # the first to be registered runs last
