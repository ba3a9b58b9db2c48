"""The device's single events beside the host's, for the rules that look at one rank."""

import re
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rankscope import thresholds
from rankscope.trace.details import Mask, Spans
from rankscope.trace.host import Host
from rankscope.trace.intervals import Floats, Intervals
from rankscope.trace.kinds import Kind
from rankscope.trace.names import Names
from rankscope.trace.window import Window

_TENSOR_CORES = re.compile(r"tensorop|tf32|nvjet|[sh](884|1688|16816)")  # the last are the instructions' shapes
_PLAIN_CORES = re.compile(r"sgemm|scudnn|simt|ffma")


class Trait(IntFlag):
    """What the name of a kernel or a copy says about it."""

    PRODUCT = auto()  # of matrices, or a convolution
    PLAIN_CORES = auto()  # a product that uses no tensor cores
    TENSOR_CORES = auto()  # one of NVIDIA's that does
    SOFTMAX = auto()
    FOREACH = auto()  # one operation on many tensors
    FUSED = auto()  # an optimizer's whole update, or compiled code
    PAGEABLE = auto()


def _traits(name: str) -> int:
    name = name.lower()
    if "elementwise_kernel" in name:  # half of all names, and the longest
        return 0
    if name.startswith("memcpy"):
        return Trait.PAGEABLE.value if "pageable" in name else 0
    if "multi_tensor_apply" in name:
        is_fused = "fused" in name or "adam" in name or "lamb" in name.replace("lambda", "") or "sgdfunctor" in name
        return Trait.FUSED.value if is_fused else Trait.FOREACH.value
    if name.startswith("aclnnforeach"):
        return Trait.FOREACH.value
    if "applyadam" in name or "applymomentum" in name:  # Ascend's
        return Trait.FUSED.value
    if name.startswith("triton") or "fused" in name or "adagrad" in name or "optimizer" in name:
        return Trait.FUSED.value
    if "softmax" in name:
        return 0 if "logsoftmax" in name else Trait.SOFTMAX.value
    name = name.replace("fbgemm", "")
    if name.startswith("cijk_"):  # ROCm's; MI stands for the matrix instruction
        return Trait.PRODUCT.value | (0 if "_mi" in name else Trait.PLAIN_CORES.value)
    if "gemm" in name or "nvjet" in name or "scudnn" in name or "xmma" in name or "cutlass" in name:
        if _TENSOR_CORES.search(name):
            return Trait.PRODUCT.value | Trait.TENSOR_CORES.value
        return Trait.PRODUCT.value | (Trait.PLAIN_CORES.value if _PLAIN_CORES.search(name) else 0)
    return 0


@dataclass(frozen=True)
class Timeline:
    window: Window  # by the device's edges
    host: Host
    names: Names
    device: Spans  # kernels, copies and memsets, in the order of their starts
    launched: Floats  # for each of those. NaN if it is not known, and -inf if it was before the trace began.
    calls: Spans  # of the runtime, on the threads that feed the device: those that block, and slow launches
    operators: Spans

    @cached_property
    def kinds(self) -> NDArray[np.int8]:
        return np.frombuffer(self.names.kinds, np.int8)[self.device.names]

    @cached_property
    def _traits(self) -> NDArray[np.intp]:
        traits, labels = np.zeros(len(self.names.labels), np.intp), self.names.labels
        used = np.bincount(self.device.names).nonzero()[0].tolist()
        traits[used] = [_traits(labels[number]) for number in used]
        return traits[self.device.names]

    def has(self, traits: Trait) -> Mask:
        """Whether each of the device's events has any of them."""
        return self._traits & traits.value > 0

    @cached_property
    def is_kernel(self) -> Mask:
        return np.asarray(self.kinds == Kind.KERNEL.value)

    @cached_property
    def is_large_pageable_copy(self) -> Mask:
        return self.has(Trait.PAGEABLE) & (self.device.lengths >= thresholds.LARGE_COPY_US)

    @cached_property
    def counts(self) -> Mask:
        """Whether each of the device's events belongs to the window."""
        return self.window.holds(self.device.starts)

    @cached_property
    def issued(self) -> Floats:
        """When each was launched, or if that is not known, when it began."""
        return np.where(np.isnan(self.launched), self.device.starts, self.launched)

    @cached_property
    def busy(self) -> Intervals:
        return self.device.union()

    def alone_us(self, which: Mask) -> float:
        """The time of a mean step in which the device runs these events and no other."""
        return max(0.0, self.window.mean_us(self.busy) - self.window.mean_us(self.device.union(~which)))

    def operators_named(self, *names: str) -> Mask:
        numbers = [number for known in self.names.by_category.values() for name in names if (number := known.get(name))]
        wanted = np.zeros(len(self.names.labels), bool)
        wanted[numbers] = True
        return wanted[self.operators.names]

    def launched_in(self, *names: str) -> Mask:
        return self.operators.union(self.operators_named(*names)).holds(self.launched)

    def commonest_operator(self, times: Floats, weights: Floats) -> str:
        """The outermost operator that holds most of the weight. Empty if most lies in none."""
        operators = self.operators.at(self.operators.named(self.names.labels, lambda name: name.startswith("aten::")))
        if not operators.size:
            return ""
        operators = operators.at(np.lexsort((-operators.ends, operators.starts)))
        outer = operators.at(np.append(True, operators.ends[1:] > np.maximum.accumulate(operators.ends)[:-1]))
        at = outer.starts.searchsorted(times, side="right") - 1
        names = np.where((at >= 0) & (times <= outer.ends[at]), outer.names[at], 0)
        return self.names.labels[np.bincount(names, weights, 1).argmax()]

    def commonest_name(self, spans: Spans, weights: Floats) -> str:
        return self.names.labels[np.bincount(spans.names, weights, 1).argmax()]
