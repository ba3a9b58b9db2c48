"""A run's progress by pod: a table that redraws itself on a terminal, and a line for each change anywhere else."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from rankscope.api.status import Phase, PodResult
from rankscope.outcomes import Outcome
from rankscope.wording import count, some
from rankscope_cli.capture.flags import in_flags
from rankscope_cli.sessions import Session, countdown
from rankscope_cli.terminal import console, plain, tell

_ROWS = 12


def _results(session: Session) -> list[PodResult]:
    return session.status.results or [] if session.is_taken_up else []


def _state(result: PodResult) -> str:
    return result.outcome or (result.message or "").rstrip(".")


def _detail(result: PodResult) -> str:
    return in_flags(result.message or "") if result.outcome else ""


def headline(session: Session) -> str:
    return f"{session.phase}: {in_flags(session.message)}"


def table(session: Session) -> RenderableType:
    results, grid = _results(session), Table.grid(padding=(0, 2), expand=True)
    for ratio in None, None, None, 1:
        grid.add_column(no_wrap=True, ratio=ratio)
    for result in results[:_ROWS]:
        waiting = "yellow" if session.phase is Phase.PENDING else "red"
        style = (
            waiting if result.outcome and result.outcome.is_problem else "green" * (result.outcome is Outcome.CAPTURED)
        )
        state = Text(plain(_state(result)), style)
        grid.add_row(f"  {plain(result.pod)}", plain(result.node or ""), state, Text(plain(_detail(result)), "dim"))
    more = (session.status.pods.matched if session.status.pods and results else 0) - min(len(results), _ROWS)
    return Group(grid, *([f"  and {count(more, 'more pod')}"] if more > 0 else ()))


class Log:
    """Turns each look at a session into the lines that are news."""

    def __init__(self) -> None:
        self._headline = ""
        self._states: dict[str, str] = {}

    def news(self, session: Session) -> Iterator[str]:
        if not session.phase.is_final and self._headline != (line := headline(session)):
            self._headline = line
            yield line
        changed: dict[str, list[PodResult]] = defaultdict(list)
        for result in _results(session):
            if self._states.get(result.pod) != (state := _state(result)):
                self._states[result.pod] = state
                changed[state].append(result)
        for state, results in changed.items():
            # What became of a pod is in the result. Why it is waited for would be nowhere else.
            why = f". {_detail(results[0])}" if session.phase is Phase.PENDING and results[0].outcome else ""
            yield f"  {some(result.pod for result in results)}: {state}{why}"


@contextmanager
def showing() -> Iterator[Callable[[Session], None]]:
    screen, began = console(stderr=True), time.monotonic()
    if not screen.is_terminal or screen.is_dumb_terminal:
        log = Log()

        def write(session: Session) -> None:
            for line in log.news(session):
                tell(f"{time.monotonic() - began:4.0f}s  {line}")

        yield write
        return

    spinner = Spinner("dots")
    with Live(console=screen, transient=True, redirect_stdout=False) as live:

        def draw(session: Session) -> None:
            spinner.update(text=Text(plain(f"{headline(session)} {countdown(session.status, datetime.now(UTC))}")))
            # The margin keeps a terminal's echo of ^C from wrapping, which would leave a line behind.
            live.update(Constrain(Group(spinner, table(session)), screen.width - 3), refresh=True)

        yield draw
