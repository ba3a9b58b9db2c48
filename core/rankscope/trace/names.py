"""The distinct names of a trace, numbered, so that each is looked into only once."""

import re
from array import array
from typing import Final

from rankscope.messages.wording import clip
from rankscope.trace.events import Span
from rankscope.trace.kinds import Kind, kind_of

_MAX_NAME_LENGTH = 4000
_MAX_CATEGORIES = 256
_PRODUCTS = {"aten::mm", "aten::addmm", "aten::_addmm_activation", "aten::_scaled_mm", "aten::bmm", "aten::baddbmm"}
_KINETOS_CATEGORIES = re.compile(
    r"cpu_op|operator|kernel|runtime|trace|mem(cpy|set)|python_function|overhead|(gpu_)?user_annotation"
    r"|(gpu|cuda|xpu|mtia|hpu|privateuse1)_\w+",
    re.IGNORECASE,
)
_UNREAD_DEVICE = re.compile(r"(?P<MTIA>mtia_\w+)|(?P<Gaudi>hpu_op)")  # by category
_NONE: dict[str, int] = {}


class Need:
    """What must be read of an event's arguments, as bits."""

    CORRELATION: Final = 1
    SIZE: Final = 2
    SHAPES: Final = 4
    CALL: Final = 8
    PROCESS: Final = 16


_NEEDS = {
    Kind.LAUNCH: Need.CORRELATION,
    Kind.KERNEL: Need.CORRELATION,
    Kind.COPY: Need.CORRELATION | Need.SIZE,
    Kind.COLLECTIVE_KERNEL: Need.CORRELATION | Need.CALL,
    Kind.HOST_COLLECTIVE: Need.CALL,
    Kind.STEP_END: Need.PROCESS,
    Kind.PROFILER_STEP: Need.PROCESS,
    Kind.OPTIMIZER_STEP: Need.PROCESS,
}
# These may have a number or an address in each name. They have room of their own, so that they crowd out no kernel.
_APART = (Kind.IGNORED, Kind.ANNOTATION, Kind.PYTHON)


def _needs(kind: Kind, name: str) -> int:
    if kind is Kind.COLLECTIVE_CALL:  # only the annotations say what a kernel without arguments was for
        return Need.CALL if name.startswith("nccl:") else 0
    return Need.SHAPES if kind is Kind.WORK and name in _PRODUCTS else 0


class Names:
    """A name's number is its place in `labels`, `kinds` and `needs`. It is 0 for what is ignored."""

    def __init__(self, most: int) -> None:
        self.labels: list[str] = [""]
        self.kinds = array("b", [Kind.IGNORED])
        self.needs = array("B", [0])
        # Plain dictionaries, since Python looks into those several times faster than into a subclass.
        self.by_category: dict[str, dict[str, int]] = {}
        self.is_kinetos = False  # True once an event has one of its categories
        self.unread_device: str | None = None
        self._room = dict.fromkeys((None, *_APART), most)
        self._others: dict[Kind, int] = {}

    def numbers(self, spans: list[Span]) -> list[int]:
        known, add = self.by_category, self._add
        try:
            return [
                add(span.cat, span.name) if (number := known[span.cat].get(span.name)) is None else number
                for span in spans
            ]
        except KeyError:  # a new category
            return [
                add(span.cat, span.name) if (number := known.get(span.cat, _NONE).get(span.name)) is None else number
                for span in spans
            ]

    def number(self, kind: Kind, name: str) -> int:
        """For a reader that knows the kind by itself."""
        known = self.by_category.get(kind.name, _NONE).get(name)
        return self._add(kind.name, name, kind) if known is None else known

    def _add(self, category: str, name: str, kind: Kind | None = None) -> int:
        if category not in self.by_category:
            self.is_kinetos = self.is_kinetos or bool(_KINETOS_CATEGORIES.fullmatch(category))
            if len(self.by_category) < _MAX_CATEGORIES and len(category) <= _MAX_NAME_LENGTH:
                self.by_category[category] = {}
        kind = kind_of(category, name) if kind is None else kind
        if not kind and not self.unread_device and (sign := _UNREAD_DEVICE.fullmatch(category)):
            self.unread_device = sign.lastgroup
        room = kind if kind in _APART else None
        if self._room[room] and len(name) <= _MAX_NAME_LENGTH and category in self.by_category:
            self._room[room] -= 1
            number = self.by_category[category][name] = self._label(kind, name) if kind else 0
            return number
        if room is None and kind not in self._others:
            self._others[kind] = self._label(kind, "(other names)")
        return self._others.get(kind, 0)

    def _label(self, kind: Kind, name: str) -> int:
        self.labels.append(name[-300:] if kind is Kind.PYTHON else name[:300])
        self.kinds.append(kind)
        self.needs.append(_NEEDS.get(kind) or _needs(kind, name))
        return len(self.labels) - 1


def short_name(name: str) -> str:
    """Kernels' names differ deep inside their template arguments, so the noise goes before the end is cut off."""
    for noise in ("void ", "at::native::", "(anonymous namespace)::", "at::", "c10::", "std::"):
        name = name.replace(noise, "")
    return clip(name, 100)
