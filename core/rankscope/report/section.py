"""The one way to add to a report."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    """All of it is plain text, which the page escapes."""

    title: str
    intro: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    blocks: Sequence[tuple[str, str]] = ()  # a caption, and preformatted text such as a stack
    urgent: bool = False  # stands right under the verdict
    is_a_log: bool = False  # its blocks open at their end
