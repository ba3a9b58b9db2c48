"""The distinct names of a trace, numbered, so that each is looked into only once."""

import re
from array import array
from collections import Counter
from typing import Final

from rankscope.trace.kinds import Kind, kind_of

_MAX_NAME_LENGTH = 4000
_MAX_CATEGORIES = 256
_PRODUCTS = {"aten::mm", "aten::addmm", "aten::_addmm_activation", "aten::_scaled_mm", "aten::bmm", "aten::baddbmm"}
_KINETOS_CATEGORIES = re.compile(
    r"cpu_op|operator|kernel|runtime|trace|mem(cpy|set)|python_function|overhead|(gpu_)?user_annotation"
    r"|(gpu|cuda|xpu|mtia|hpu|privateuse1)_\w+",
    re.IGNORECASE,
)
# By category and name. Ascend's device events have no category.
_UNREAD_DEVICES = {
    "MTIA": re.compile(r"mtia_\w+ "),
    "Gaudi": re.compile(r"hpu_op "),
    "Ascend": re.compile(r"(en|de)queue (En|De)queue@|\w* (AscendCL@|Node@launch|aclnn[A-Z]|hcom_)"),
}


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
    return Need.SHAPES if kind is Kind.WORK and name in _PRODUCTS else _NEEDS.get(kind, 0)


class Names:
    """`by_category[category][name]` is a place in `labels`, `kinds` and `needs`. It is 0 for what is ignored."""

    def __init__(self, most: int) -> None:
        self.labels: list[str] = [""]
        self.kinds = array("b", [Kind.IGNORED])
        self.needs = array("B", [0])
        self.by_category = _Categories(self)
        self.is_kinetos = False  # True once an event has one of its categories
        self.unread_device: str | None = None
        self._most = most
        self._used = Counter[Kind | None]()
        self._others: dict[Kind, int] = {}

    def number(self, category: str, name: str) -> tuple[int, bool]:
        """Of a name that is not known, with whether there is room to remember it."""
        kind = kind_of(category, name)
        if kind is Kind.IGNORED and not self.unread_device:
            text = f"{category} {name}"
            self.unread_device = next((key for key, sign in _UNREAD_DEVICES.items() if sign.match(text)), None)
        self.is_kinetos = self.is_kinetos or bool(_KINETOS_CATEGORIES.fullmatch(category))
        room = kind if kind in _APART else None
        has_room = self._used[room] < self._most and len(name) <= _MAX_NAME_LENGTH
        self._used[room] += has_room
        if kind is Kind.IGNORED or (kind in _APART and not has_room):
            return 0, has_room
        if not has_room and kind in self._others:
            return self._others[kind], False
        self.labels.append((name[-300:] if kind is Kind.PYTHON else name[:300]) if has_room else "(other names)")
        self.kinds.append(kind)
        self.needs.append(_needs(kind, name if has_room else ""))
        if not has_room:
            self._others[kind] = len(self.labels) - 1
        return len(self.labels) - 1, has_room


class _Numbers(dict[str, int]):
    def __init__(self, names: Names, category: str) -> None:
        self._names, self._category = names, category

    def __missing__(self, name: str) -> int:
        number, has_room = self._names.number(self._category, name)
        if has_room:
            self[name] = number
        return number


class _Categories(dict[str, _Numbers]):
    def __init__(self, names: Names) -> None:
        self._names = names

    def __missing__(self, category: str) -> _Numbers:
        numbers = _Numbers(self._names, category)
        if len(self) < _MAX_CATEGORIES and len(category) <= _MAX_NAME_LENGTH:
            self[category] = numbers
        return numbers
