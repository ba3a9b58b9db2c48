"""The arithmetic of a matrix product, from the shapes of its inputs."""

import math

import msgspec

from rankscope.trace.events import Span

_MOST = 20_000
_WITH_BIAS_FIRST = {"aten::addmm", "aten::_addmm_activation", "aten::baddbmm"}
_PRECISIONS = {"float8": "fp8", "bfloat16": "bf16", "half": "fp16", "double": "fp64"}
_DIMS, _TYPES = msgspec.json.Decoder(list[list[int]]), msgspec.json.Decoder(list[str])


class Shapes:
    """Numbers the distinct products. The number 0 is for those whose shapes are not known."""

    def __init__(self) -> None:
        self.flop = [0.0]
        self.precisions = [""]
        self._numbers: dict[tuple[str, bytes, bytes], int] = {}

    def number(self, span: Span) -> int:
        if not (args := span.args):
            return 0
        key = span.name, bytes(args.dims), bytes(args.types)
        if (number := self._numbers.get(key)) is None:
            if len(self._numbers) >= _MOST or len(key[1]) + len(key[2]) > 1000:
                return 0
            number = self._numbers[key] = self._add(*key)
        return number

    def _add(self, name: str, dims: bytes, types: bytes) -> int:
        first = int(name in _WITH_BIAS_FIRST)
        try:
            left, right = _DIMS.decode(dims)[first : first + 2]
            dtype = _TYPES.decode(types)[first].lower()
        except (msgspec.DecodeError, ValueError, IndexError):
            return 0
        precision = "fp32" if dtype == "float" else next((_PRECISIONS[key] for key in _PRECISIONS if key in dtype), "")
        are_matrices = len(left) == len(right) >= 2 and left[-1] == right[-2]
        if not precision or not are_matrices or not 0 < (flop := 2 * math.prod(left) * right[-1]) < 1e20:
            return 0
        self.flop.append(float(flop))
        self.precisions.append(precision)
        return len(self.flop) - 1
