"""Sections as plain text and as Markdown. What a job has named stays text in both."""

import re
from collections.abc import Iterator, Sequence

from rankscope.messages.wording import plain
from rankscope.report.section import Section

_LONG = 48  # characters: such a column goes below its row, since a terminal would fold it anywhere
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$@]")


def as_text(title: str, verdict: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    lines = [title, *filter(None, [verdict]), *notes]
    for section in sections:
        lines += ["", f"{section.title}. {section.intro}", *_columns(section)]
    return "\n".join(map(plain, lines))


def _columns(section: Section) -> Iterator[str]:
    rows = [[name.upper() for name in section.columns], *([plain(cell) for cell in row] for row in section.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    beside = next((at + 1 for at, width in enumerate(widths) if width > _LONG), len(widths))
    indent = " " * (2 + sum(width + 2 for width in widths[: beside - 1]))
    for number, row in enumerate(rows):
        yield ("  " + "  ".join(map(str.ljust, row[:beside], widths))).rstrip()
        yield from (indent + cell for cell in row[beside:] if cell and number)


def as_markdown(title: str, verdict: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    blocks = [f"# {_escaped(title)}", *(f"**{_escaped(text)}**" for text in [verdict] if text), *map(_escaped, notes)]
    for section in sections:
        rows = [
            map(_escaped, section.columns),
            ["---"] * len(section.columns),
            *(map(_escaped, row) for row in section.rows),
        ]
        blocks += [f"## {section.title}", _escaped(section.intro), "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(filter(None, blocks))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", plain(text))
