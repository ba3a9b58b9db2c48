"""What a trace holds, found by searching its bytes.

This decides whether a trace is delivered, so it parses nothing: it works on a damaged file, in constant memory.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

# How an XLA profile begins: its first plane's length, perhaps its id, and its name.
XSPACE = re.compile(rb"\n.{1,40}?\x12.(/host:|/device:|Task Environment|#Chip)", re.DOTALL)

_XLA_RUNS = re.compile(rb"PjitFunction\(|hlo_module|XLA Modules")
_OVERLAP = 512  # longer than any match
_MARKS = {
    "operators": re.compile(rb'"cat": ?"(?:cpu_op|user_annotation|Operator|kernel|Kernel)"'),
    "training": re.compile(
        rb'"name": ?"(?:Optimizer\.step#|autograd::engine::|gloo:|nccl|c10d::|DistributedDataParallel\.|FSDP)'
    ),
    "gpu": re.compile(rb'"deviceProperties": ?\[\s*\{'),
    "allocations": re.compile(rb'"name": ?"\[memory\]"'),
    "kernels": re.compile(rb'"cat": ?"[kK]ernel"'),
}
_STEP = re.compile(rb'"user_annotation",\s*"name": ?"Optimizer\.step#')
_DISTRIBUTED = re.compile(rb'"distributedInfo": ?\{([^\[{}]{0,300})')
_RANK = re.compile(rb'"rank": ?(\d{1,7})\s*(?:,|$)')
_WORLD_SIZE = re.compile(rb'"world_size": ?(\d{1,7})\s*(?:,|$)')
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds": ?(\d{1,20})\D')
_WINDOW_END = re.compile(rb'"Record Window End",[^}]{0,100}"ts": ?(\d{1,20})\D')


@dataclass(frozen=True)
class TraceScan:
    operators: bool = False
    training: bool = False  # an optimizer step, a backward pass or a collective
    gpu: bool = False
    kernels: bool = False
    steps: int = 0  # counted up to the first few
    rank: int | None = None
    world_size: int | None = None
    ended: float | None = None  # when collection stopped, in Unix seconds
    whole: bool = False
    allocations: bool = False
    is_of_xla: bool = False


def _number(pattern: re.Pattern[bytes], text: bytes) -> int | None:
    found = pattern.search(text)
    return int(found[1]) if found else None


def _scan_xla_s(chunks: Iterable[bytes]) -> TraceScan:
    """Its steps are found only by reading it."""
    text, ran = b"", False
    for chunk in chunks:
        if ran := bool(_XLA_RUNS.search(text := text[-_OVERLAP:] + chunk)):
            break
    return TraceScan(operators=ran, kernels=ran, whole=True, is_of_xla=True)


def scan(chunks: Iterable[bytes]) -> TraceScan:
    chunks = iter(chunks)
    chunks = chain([head := next(chunks, b"")], chunks)
    if XSPACE.match(head):
        return _scan_xla_s(chunks)
    marks: set[str] = set()
    steps, distributed, base, text = 0, b"", None, b""
    for chunk in chunks:
        kept = text[-_OVERLAP:]
        text = kept + chunk
        for name, pattern in _MARKS.items():
            if name not in marks and pattern.search(text):
                marks.add(name)
        if steps < 8:
            steps += sum(found.end() > len(kept) for found in _STEP.finditer(text))
        if found := _DISTRIBUTED.search(text):
            distributed = found[1]
        if base is None:
            base = _number(_BASE_TIME, text)
        if "end" not in marks and (end := _number(_WINDOW_END, text)) is not None:
            marks.add("end")
            ended = end / 1e6
    return TraceScan(
        **{name: name in marks for name in _MARKS},
        steps=steps,
        rank=_number(_RANK, distributed),
        world_size=_number(_WORLD_SIZE, distributed),
        ended=ended + (base or 0) / 1e9 if "end" in marks else None,
        whole="end" in marks and text.rstrip().endswith(b"}"),
    )
