"""A flame graph and a speedscope file, both from one recording."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from html import escape
from itertools import groupby

import msgspec

from rankscope.stacks.model import Stack

_WIDTH, _ROW, _TOP = 1200, 17, 34
_DEEPEST = 200


def boxes(stacks: list[tuple[Stack, int]], depth: int, left: int, least: float) -> Iterator[tuple[str, int, int, int]]:
    """Name, depth, left edge and width, in samples. The stacks are sorted."""
    for frame, group in groupby(stacks, key=lambda item: item[0][depth : depth + 1]):
        below = list(group)
        width = sum(samples for _, samples in below)
        if frame and width >= least and depth < _DEEPEST:
            yield frame[0], depth, left, width
            yield from boxes(below, depth + 1, left, least)
        left += width


def flame_graph(title: str, counts: Mapping[Stack, int]) -> bytes:
    """An SVG with no script. Callers are on top, and each box's tooltip has its full name."""
    total = sum(counts.values()) or 1
    drawn = list(boxes(sorted(counts.items()), 0, 0, total / _WIDTH))
    height = _TOP + _ROW * (max((depth for _, depth, _, _ in drawn), default=0) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}"',
        'font-family="monospace" font-size="11">',
        f'<rect width="100%" height="100%" fill="white"/><text x="4" y="20" font-size="15">{_text(title)}</text>',
    ]
    for name, depth, left, samples in drawn:
        x, width, y = left * _WIDTH / total, samples * _WIDTH / total, _TOP + depth * _ROW
        hue = 10 + zlib.crc32(name.partition(" ")[0].encode(errors="replace")) % 45
        parts.append(
            f"<g><title>{_text(name)}: {samples:,} samples, {samples / total:.1%}</title>"
            f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{_ROW - 1}" '
            f'fill="hsl({hue},85%,68%)" stroke="white"/>'
            f'<text x="{x + 3:.1f}" y="{y + 12}">{_text(name[: max(0, int((width - 6) / 6.7))])}</text></g>'
        )
    return "\n".join([*parts, "</svg>\n"]).encode()


def _text(text: str) -> str:
    return escape("".join(letter if letter.isprintable() else "?" for letter in text))


def speedscope(title: str, counts: Mapping[Stack, int], rate: int) -> bytes:
    """One profile for each thread, which each stack's first frame names. Samples are by weight, not in time order."""
    frames: dict[str, int] = {}
    threads = defaultdict(list)
    for stack, samples in counts.items():
        threads[stack[0]].append(([frames.setdefault(frame, len(frames)) for frame in stack[1:]], samples / rate))
    profiles = [
        {
            "type": "sampled",
            "name": thread,
            "unit": "seconds",
            "startValue": 0,
            "endValue": sum(weight for _, weight in rows),
            "samples": [stack for stack, _ in rows],
            "weights": [weight for _, weight in rows],
        }
        for thread, rows in threads.items()
    ]
    return msgspec.json.encode(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "name": title,
            "shared": {"frames": [{"name": frame} for frame in frames]},
            "profiles": profiles,
        }
    )
