"""Background processes that cannot outlive the process that started them."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path


def kept(argv: Sequence[str], *, grace: float = 0, info_fd: int = -1) -> list[str]:
    """Wraps a command in the keeper, whose standard input must be a pipe."""
    keeper = Path(__file__).with_name("keeper.py")
    return [sys.executable, "-I", "-S", str(keeper), str(grace), str(info_fd), *argv]


class Process:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], log: Path, *, grace: float = 0) -> None:
        self.log = log
        with log.open("ab") as output:
            self._keeper = subprocess.Popen(
                kept(argv, grace=grace),
                env=env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C goes to the owner alone, which ends things in order
            )

    @property
    def exit_code(self) -> int | None:
        return self._keeper.poll()

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else "no output"

    def stop(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()
        self._keeper.wait()
