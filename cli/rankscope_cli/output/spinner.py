"""Tells a long command's story: a spinner on a terminal, and plain lines anywhere."""

import shlex
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

_INDENT = "    "


class Spinner:
    def __init__(self, steps: int) -> None:
        # Text from the cluster is never read as markup, and a table from kubectl is never folded.
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._steps = steps
        self._step = 0
        self._began = time.monotonic()
        self._last_progress = ""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        self._step += 1
        self._console.print(f"\n[{self._step}/{self._steps}] {title}", style="bold")
        with self._console.status(Text("working", style="dim")):
            yield

    def progress(self, message: str) -> None:
        """Say what is happening, unless that is what was said last."""
        if message != self._last_progress:
            self._last_progress = message
            self._console.print(Text.assemble((f"{_INDENT}{time.monotonic() - self._began:3.0f}s  ", "dim"), message))

    def command(self, *words: str) -> None:
        self._console.print(f"{_INDENT}$ {shlex.join(words)}", style="cyan")

    def say(self, text: str) -> None:
        self._console.print(textwrap.indent(text.rstrip(), _INDENT))

    def conclude(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold green")
