"""Output in which text from traces, buckets and clusters stays text."""

import sys

from rich.console import Console

from rankscope.messages.wording import plain


def console(stderr: bool = False) -> Console:
    screen = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not screen.is_terminal:
        screen.width = 160  # a pipe has no edge to fold tables at
    return screen


def tell(text: str) -> None:
    """On standard error, which keeps standard output for the result."""
    print(plain(text), file=sys.stderr)
