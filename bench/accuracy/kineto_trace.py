"""Write a simulated rank's steps as Kineto would, with the compute kernels of a real trace."""

import gzip
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from bench.accuracy.simulation import WORLD, Layout, Span

_EPOCH = 1.7e12
_KERNELS_IN_A_PASS = 3
_OPERATOR_US = 30
_HOST = {"ph": "X", "pid": 100, "tid": 100}
_STREAMS = {"tensor": 20, "data": 24, "world": 28, "send": 32, "recv": 36}
_ELEMENTS = {"data": 1 << 28, "world": 1, "send": 1 << 22, "recv": 1 << 22}
_ANNOTATIONS = {
    "loading": "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__",
    "forward": "DistributedDataParallel.forward",
    "optimizer": "Optimizer.step#AdamW.step",
}
_OPERATORS = {
    "forward": "aten::linear",
    "backward": "autograd::engine::evaluate_function: AddmmBackward0",
    "optimizer": "aten::_fused_adamw_",
}
_ADAM_KERNEL = "void at::native::multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4>, FusedAdamMathFunctor>"

Event = dict[str, object]


def kernels_of(trace: Path) -> list[tuple[str, float]]:
    """The longest compute kernels of a real trace, each with its share of their time."""
    spent = Counter[str]()
    for event in msgspec.json.decode(gzip.decompress(trace.read_bytes()))["traceEvents"]:
        if event.get("cat") == "kernel" and "nccl" not in event["name"]:
            spent[event["name"][:120]] += event["dur"]
    longest = spent.most_common(_KERNELS_IN_A_PASS)
    return [(name, us / sum(us for _, us in longest)) for name, us in longest]


def _event(category: str, name: str, start: float, end: float, **more: object) -> Event:
    return _HOST | {"cat": category, "name": name, "ts": round(_EPOCH + start), "dur": round(end) - round(start)} | more


class TraceWriter:
    """The host launches a whole step ahead of the device, and then waits for the loss."""

    def __init__(self, rank: int, layout: Layout, kernels: list[tuple[str, float]]) -> None:
        self._rank, self._layout, self._kernels = rank, layout, kernels
        self._correlations = itertools.count(1)
        self._arguments = {what: self._nccl_arguments(what) for what in _STREAMS}

    def _nccl_arguments(self, what: str) -> Event:
        kind = "pipeline" if what in ("send", "recv") else what
        members = next(group for group in self._layout.groups(kind).tolist() if self._rank in group)
        elements = _ELEMENTS.get(what, (1 << 29) // self._layout.microbatches)
        return {
            "Collective name": what if kind == "pipeline" else "allreduce",
            "In msg nelems": elements,
            "Out msg nelems": elements,
            "Group size": len(members),
            "dtype": "BFloat16",
            "Process Group Name": str(4 * members[0] + ("world", "tensor", "data", "pipeline").index(kind)),
            # Only the structure tells the stages apart.
            "Process Group Description": "default_pg" if kind == "world" else "undefined",
            "Process Group Ranks": str(members),
        }

    def _kernels_in(self, what: str, start: float, end: float) -> Iterator[tuple[str, float, float]]:
        if what in _STREAMS:
            yield f"ncclKernel_{'SendRecv' if what in ('send', 'recv') else 'AllReduce'}_RING_LL_Sum", start, end
            return
        length = end - start
        for name, share in [(_ADAM_KERNEL, 1)] if what == "optimizer" else self._kernels:
            yield name, start, start + share * length
            start += share * length

    def _launch(self, what: str, phase: str, at: float, kernel: tuple[str, float, float]) -> Iterator[Event]:
        number, stream = next(self._correlations), _STREAMS.get(what, 7)
        ids = {"External id": number, "correlation": number}
        operator = "record_param_comms" if what in _STREAMS and phase != "backward" else _OPERATORS[phase]
        yield _event("cpu_op", operator, at, at + _OPERATOR_US - 2, args={"External id": number})
        yield _event("cuda_runtime", "cudaLaunchKernel", at + 2, at + 8, args=ids)
        name, start, end = kernel
        arguments = ids | {"device": 0, "stream": stream} | self._arguments.get(what, {})
        yield _event("kernel", name, max(start, at + 8), max(end, at + 9), pid=0, tid=stream, args=arguments)

    def _step(self, number: int, spans: list[tuple[str, str, float, float]]) -> Iterator[Event]:
        (*_, start, now), *on_device, (*_, synchronised, end) = spans
        yield _event("user_annotation", f"ProfilerStep#{number}", start, end)
        yield _event("user_annotation", _ANNOTATIONS["loading"], start, now)
        for phase, inside in itertools.groupby(on_device, key=lambda span: span[1]):
            began = now
            for what, _, *times in inside:
                for kernel in self._kernels_in(what, *times):
                    yield from self._launch(what, phase, now + 1, kernel)
                    now += _OPERATOR_US
            if phase in _ANNOTATIONS:
                yield _event("user_annotation", _ANNOTATIONS[phase], began, now)
        yield _event("cpu_op", "aten::item", now + 1, synchronised + 2)
        ids = {"correlation": next(self._correlations)}
        yield _event("cuda_runtime", "cudaStreamSynchronize", now + 2, synchronised + 1, args=ids)

    def write(self, steps: list[list[tuple[str, str, float, float]]]) -> bytes:
        events = [event for number, spans in enumerate(steps, 100) for event in self._step(number, spans)]
        about = {"backend": "nccl", "rank": self._rank, "world_size": WORLD}
        trace = msgspec.json.encode({"schemaVersion": 1, "distributedInfo": about, "traceEvents": events})
        return gzip.compress(trace, 1)


def traces_of(steps: list[list[Span]], layout: Layout, kernels: list[tuple[str, float]]) -> Iterator[bytes]:
    by_rank = [[[] for _ in steps] for _ in range(WORLD)]
    for step, spans in enumerate(steps):
        for span in spans:
            for rank, start, end in zip(span.ranks.tolist(), span.starts.tolist(), span.ends.tolist(), strict=True):
                by_rank[rank][step].append((span.what, span.phase, start, end))
    return (TraceWriter(rank, layout, kernels).write(own) for rank, own in enumerate(by_rank))
