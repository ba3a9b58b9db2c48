"""How many samples and tokens a batch holds, by its shapes. No value is read, and no code of the job's runs."""

from __future__ import annotations

from itertools import islice
from typing import Any, Iterator

_TOKEN_NAMES = ("input_ids", "tokens")
_TOKEN_TYPES = ("int64", "int32", "uint16", "uint32")
_MAX_DEPTH, _MAX_ITEMS, _MAX_ROWS = 4, 8, 512
_PLAIN = (str, bytes, int, float)


def _attributes(thing: Any) -> dict[str, Any]:
    try:
        found = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


class Shapes:
    def __init__(self, torch: Any) -> None:
        self._tensor = torch and torch.Tensor

    def of(self, batch: Any, batch_size: int | None) -> tuple[int, int]:
        """`batch_size` is the loader's, if it has one. 0 for what cannot be told."""
        found = self._leading(batch, batch_size, _MAX_DEPTH)
        # A batch may have its sequence first, or several crops of each sample.
        return min(found, batch_size) if found and batch_size else found or batch_size or 0, self._tokens(batch)

    def _shape(self, thing: Any) -> tuple[int, ...] | None:
        kind = type(thing)
        if kind is self._tensor:
            return None if thing.is_nested else tuple(thing.shape)
        return tuple(thing.shape) if (kind.__module__, kind.__name__) == ("numpy", "ndarray") else None

    def _parts(self, thing: Any) -> Iterator[tuple[Any, Any]]:
        kind = type(thing)
        if issubclass(kind, (list, tuple)):
            return enumerate(islice((list if issubclass(kind, list) else tuple).__iter__(thing), _MAX_ITEMS))
        if not issubclass(kind, dict):  # a dataclass, or a UserDict such as a BatchEncoding
            thing = {} if issubclass(kind, self._tensor) else _attributes(thing)
            thing = thing["data"] if type(thing.get("data")) is dict else thing
        return iter(list(islice(dict.items(thing), _MAX_ITEMS)))

    def _leading(self, thing: Any, batch_size: int | None, depth: int) -> int:
        if (shape := self._shape(thing)) is not None:
            return shape[0] if shape else 0
        parts = [part for _, part in self._parts(thing)] if depth else []
        length = len(thing) if type(thing) in (list, tuple) and parts else 0
        if length and (length == batch_size or type(parts[0]) in _PLAIN or length > _MAX_ITEMS):
            return length  # of samples that were not collated
        return next(filter(None, (self._leading(part, batch_size, depth - 1) for part in parts)), 0)

    def _tokens(self, batch: Any) -> int:
        """Those of `input_ids`, or of a first tensor of whole numbers with two dimensions. Padding counts."""
        for _ in range(_MAX_DEPTH):
            if (shape := self._shape(batch)) is not None:
                is_of_tokens = len(shape) == 2 and str(batch.dtype).rpartition(".")[2] in _TOKEN_TYPES
                return shape[0] * shape[1] if is_of_tokens else 0
            if not (parts := dict(self._parts(batch))):
                break
            if name := next((name for name in _TOKEN_NAMES if name in parts), None):
                return self._elements(parts[name])
            if type(batch) is list and len(batch) <= _MAX_ROWS and type(parts[0]) is dict and "input_ids" in parts[0]:
                return sum(self._elements(row.get("input_ids")) for row in batch if type(row) is dict)
            batch = next(iter(parts.values()))
        return 0

    def _elements(self, thing: Any) -> int:
        if type(thing) is list:
            if not thing or type(thing[0]) is int:
                return len(thing)
            return sum(map(self._elements, thing)) if len(thing) <= _MAX_ROWS else 0
        shape, number = self._shape(thing), 1
        for length in shape or (0,):
            number *= length
        return number


def sampling_of(iterator: dict[str, Any]) -> tuple[int | None, int]:
    """From the attributes of a loader's iterator: its batch size, and among how many ranks it shares the data, or 0."""
    samplers = [_attributes(iterator.get("_index_sampler"))]
    for name in ("batch_sampler", "sampler"):  # Accelerate wraps the batch sampler
        samplers += [_attributes(sampler[name]) for sampler in samplers if name in sampler]

    def first(*names: str) -> int:
        values = (sampler.get(name) for sampler in samplers for name in names)
        return next((value for value in values if type(value) is int and value > 0), 0)

    batch_size = first("batch_size") if iterator.get("_auto_collation") else 0
    return batch_size or None, first("num_replicas", "num_processes")
