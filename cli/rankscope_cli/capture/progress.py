"""A run's progress by pod: a table that redraws itself on a terminal, and a line for each change anywhere else."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from rankscope.api.status import Phase, PodResult
from rankscope.client.kube.sessions import Session, countdown
from rankscope.messages.problems import without_advice
from rankscope.messages.text import render
from rankscope.messages.voices import COMMAND_LINE
from rankscope.messages.wording import count, plain, some
from rankscope.records.outcomes import Outcome
from rankscope_cli.output.terminal import console, tell

_ROWS = 12
_USUAL_WAIT = timedelta(seconds=30)


def _results(session: Session) -> list[PodResult]:
    return session.status.results or [] if session.is_taken_up else []


def _state(result: PodResult) -> str:
    return result.outcome or render(result.text, COMMAND_LINE).rstrip(".")


def _detail(result: PodResult, session: Session) -> str:
    """Pods that are starting look broken for a while, so advice is held back until the wait has grown long."""
    if result.outcome is None:
        return ""
    message, since = result.text, session.status.requested_at
    is_early = since is not None and datetime.now(UTC) - since < _USUAL_WAIT
    if session.phase is Phase.PENDING and (is_early or result.outcome is Outcome.TOO_YOUNG):
        message = without_advice(message)
    return render(message, COMMAND_LINE)


def headline(session: Session) -> str:
    return f"{session.phase}: {render(session.message, COMMAND_LINE)}"


def table(session: Session) -> RenderableType:
    results, grid = _results(session), Table.grid(padding=(0, 2), expand=True)
    for ratio in None, None, None, 1:
        grid.add_column(no_wrap=True, ratio=ratio)
    for result in results[:_ROWS]:
        waiting = "yellow" if session.phase is Phase.PENDING else "red"
        good = "green" if result.outcome is Outcome.CAPTURED else ""
        style = waiting if result.outcome and result.outcome.is_problem else good
        state = Text(plain(_state(result)), style)
        grid.add_row(
            f"  {plain(result.pod)}", plain(result.node or ""), state, Text(plain(_detail(result, session)), "dim")
        )
    more = (session.status.pods.matched if session.status.pods and results else 0) - min(len(results), _ROWS)
    return Group(grid, *([f"  and {count(more, 'more pod')}"] if more > 0 else ()))


class Log:
    """Turns each look at a session into the lines that are news."""

    def __init__(self) -> None:
        self._headline = ""
        self._states: dict[str, str] = {}

    def news(self, session: Session) -> Iterator[str]:
        if not session.has_ended and self._headline != (line := headline(session)):
            self._headline = line
            yield line
        changed: dict[str, list[str]] = defaultdict(list)
        for result in _results(session):
            # What became of a pod is in the result. Why it is waited for would be nowhere else.
            why = _detail(result, session) if session.phase is Phase.PENDING else ""
            if self._states.get(result.pod) != (state := f"{_state(result)}. {why}" if why else _state(result)):
                self._states[result.pod] = state
                changed[state].append(result.pod)
        yield from (f"  {some(pods)}: {state}" for state, pods in changed.items())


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
