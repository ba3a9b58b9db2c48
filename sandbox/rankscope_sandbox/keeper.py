"""Runs a command, and leaves none of its descendants behind.

    python keeper.py GRACE_SECONDS INFO_FD COMMAND...

Closing the keeper's standard input ends the command, so it also ends when the owner is killed. This
is a script, not a module: it imports only the standard library, to start in milliseconds.
"""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    grace, info_fd, command = float(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    # Orphans come to us, not to init, even those that started a session of their own.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if info_fd >= 0:
        os.set_inheritable(info_fd, False)
    try:
        child = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setsid=True,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGHUP],
        )
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    threading.Thread(target=_end_with_owner, args=(child, grace), daemon=True).start()
    if info_fd >= 0:
        with contextlib.suppress(BrokenPipeError):
            os.write(info_fd, b'{"child-pid": %d}' % child)  # as bubblewrap reports it
        os.close(info_fd)
    pid = status = 0
    while pid != child:
        pid, status = os.wait()
    _kill_descendants()
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _end_with_owner(child: int, grace: float) -> None:
    os.read(0, 1)
    with contextlib.suppress(ProcessLookupError):
        if grace:
            os.kill(child, signal.SIGTERM)
            time.sleep(grace)
        os.kill(child, signal.SIGKILL)


def _kill_descendants() -> None:
    """Kills one generation at a time: each death hands us the next."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
                    if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(pid), signal.SIGKILL)
            os.wait()


if __name__ == "__main__":
    sys.exit(main())
