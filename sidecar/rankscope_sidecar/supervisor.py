"""The container's first process. It runs the agent, runs it again when it ends, and exits only on SIGTERM, with 0.

A container's restart counts against the retry limit of the job, so this process must not fail. It imports next to
nothing, and does nothing but wait.
"""

import os
import signal
import sys
import time

from rankscope import __version__

AGENT = [sys.executable, "-m", "rankscope_sidecar.agent"]
USAGE = """usage: rankscope-sidecar [--check | --install-probe FOLDER... | --version]
The Rankscope webhook adds this program to training pods."""
_STOP = {signal.SIGTERM, signal.SIGINT}
_SIGNALS = {*_STOP, signal.SIGCHLD}


def _wait_for(agent: int) -> bool:
    """Reap children until the agent has ended. True if the container was told to stop."""
    stopping = False
    while True:
        if signal.sigwait(_SIGNALS) in _STOP:
            stopping = True
            os.kill(agent, signal.SIGTERM)
            os.kill(agent, signal.SIGCONT)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == agent:
                if not stopping:
                    _say(f"The agent ended with {os.waitstatus_to_exitcode(ended[1])}; starting it again.")
                return stopping


def _pause(seconds: float) -> bool:
    return signal.sigtimedwait(_STOP, seconds) is not None


def _say(text: str) -> None:
    try:  # noqa: SIM105 - contextlib is not worth its memory here
        os.write(2, f"{text}\n".encode())
    except OSError:
        pass


def supervise(command: list[str]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    backoff = 0.1
    while True:
        began = time.monotonic()
        try:
            # SIGTERM stays blocked in the agent until it can handle it, so a stop during its start loses nothing.
            if _wait_for(os.posix_spawn(command[0], command, os.environ, setsigmask=_STOP)):
                return
        except OSError as error:
            _say(f"Could not run the agent: {error}")
        backoff = 0.1 if time.monotonic() - began > 10 else min(backoff * 2, 30)
        if _pause(backoff):
            return


def _install_probe(folders: list[str]) -> None:
    """As an init container, whose failure would be the pod's."""
    from pathlib import Path

    from rankscope.payloads import probe

    for folder in folders:
        try:
            probe.install(Path(folder), for_any_user=True)
        except OSError as error:
            _say(f"Could not install the probe in {folder}: {error}")


def main() -> None:
    match sys.argv[1:]:
        case []:
            supervise(AGENT)
        case ["--check"]:
            import rankscope_sidecar.agent
            import rankscope_sidecar.run.executor  # noqa: F401

            print(f"rankscope-sidecar {__version__} can run")
        case ["--install-probe", *folders]:
            _install_probe(folders)
        case ["--version"]:
            print(__version__)
        case ["--help" | "-h"]:
            print(USAGE)
        case _:
            sys.exit(USAGE)


if __name__ == "__main__":
    main()
