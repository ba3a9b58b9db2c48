"""The arithmetic of a matrix product, from the shapes of its inputs."""

import math

import msgspec

from rankscope.trace.events import Reading, Span

_MAX = 20_000
_MAX_INPUTS = 16
_WITH_BIAS_FIRST = {"aten::addmm", "aten::_addmm_activation", "aten::baddbmm"}
_PRECISIONS = {"float8": "fp8", "bfloat16": "bf16", "half": "fp16", "double": "fp64"}


class _Inputs(msgspec.Struct, frozen=True, gc=False):
    dims: tuple[tuple[int, ...], ...] = msgspec.field(default=(), name="Input Dims")
    types: tuple[str, ...] = msgspec.field(default=(), name="Input type")


_INPUTS = Reading(_Inputs)


class Shapes:
    """Numbers the distinct products. The number 0 is for those whose shapes are not known."""

    def __init__(self) -> None:
        self.flop = [0.0]
        self.precisions = [""]
        self._numbers: dict[tuple[str, _Inputs], int] = {}

    def numbers(self, spans: list[Span]) -> list[int]:
        keys = zip([span.name for span in spans], _INPUTS.of(spans), strict=True)
        return [self._numbers.get(key) or self._add(*key) for key in keys]

    def _add(self, name: str, inputs: _Inputs) -> int:
        first = int(name in _WITH_BIAS_FIRST)
        if (
            not (first + 2 <= len(inputs.dims) <= _MAX_INPUTS and first < len(inputs.types))
            or len(self._numbers) >= _MAX
        ):
            return 0
        (left, right), dtype = inputs.dims[first : first + 2], inputs.types[first].lower()
        precision = "fp32" if dtype == "float" else next((_PRECISIONS[key] for key in _PRECISIONS if key in dtype), "")
        are_matrices = 2 <= len(left) == len(right) <= 3 and left[-1] == right[-2]
        if not precision or not are_matrices or not 0 < (flop := 2 * math.prod(left) * right[-1]) < 1e20:
            return 0
        self.flop.append(float(flop))
        self.precisions.append(precision)
        return self._numbers.setdefault((name, inputs), len(self.flop) - 1)
