"""Work that could be cheaper, and what fixing it would gain. Only time in which nothing else runs counts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rankscope import thresholds
from rankscope.records.summary import Loss, Phases
from rankscope.trace.collectives import Described, bus_bytes
from rankscope.trace.details import Mask, Spans
from rankscope.trace.idle import Idling, Why
from rankscope.trace.intervals import Floats
from rankscope.trace.kinds import POINT_TO_POINT, Kind
from rankscope.trace.python_calls import Stacks
from rankscope.trace.timeline import Timeline, Trait

_BUCKET_BYTES = 25 << 20  # DDP's
_MODEST_BYTES_PER_US = 10_000  # 10 GB/s, which stands in if no call shows a better link


def unfused_updates(timeline: Timeline) -> tuple[Mask, bool] | None:
    """The optimizer's kernels that fusing would replace, and whether they come from a loop over the parameters."""
    own = timeline.is_kernel & timeline.host.optimizer.holds(timeline.issued)
    single = own & ~timeline.has(Trait.FOREACH | Trait.FUSED | Trait.PRODUCT)
    number = (single & timeline.counts).sum()
    if timeline.window.mean(number) >= thresholds.OPTIMIZER_LOOP_KERNELS and number > (own & timeline.counts).sum() / 2:
        return single, True
    foreach = own & timeline.has(Trait.FOREACH)
    return (
        (foreach, False)
        if np.count_nonzero(np.bincount(timeline.device.names[foreach])) >= thresholds.FOREACH_PASSES
        else None
    )


@dataclass(frozen=True)
class LossCosts:
    timeline: Timeline
    idling: Idling
    stacks: Stacks | None

    def losses(self, updates: tuple[Mask, bool] | None, optimizer: str, collectives: Described) -> list[Loss]:
        """The costliest first."""
        found = [
            *self._synchronization(),
            *self._pageable_copies(),
            *self._allocator_churn(),
            *(self._unfused_optimizer(*updates, optimizer) if updates else ()),
            *self._unfused_attention(),
            *self._no_tensor_cores(),
            *self._small_messages(collectives),
        ]
        return sorted(found, key=lambda loss: -loss.us)

    def _matters(self, us: float) -> bool:
        return us >= thresholds.LOSS_KEPT * self.timeline.window.step_us

    def _loss(
        self, reason: str, us: float, spans: Spans, times: Floats, name: str, phases: Floats, size: float = 0
    ) -> Iterator[Loss]:
        """`times` are when the host asked for each of the `spans` at fault."""
        if self._matters(us) and spans.size:
            mean = self.timeline.window.mean
            where = self.stacks.commonest(times, spans.lengths) if self.stacks else None
            figures = round(us), round(mean(spans.size), 1), round(mean(spans.lengths.sum())), round(mean(size))
            yield Loss(reason, *figures, name[:100], Phases(*map(round, phases.tolist())), where)

    def _of_kernels(self, reason: str, us: float, which: Mask, name: str, phases: Floats | None) -> Iterator[Loss]:
        at = which & self.timeline.counts
        phases = np.zeros(6) if phases is None else phases
        return self._loss(reason, us, self.timeline.device.at(at), self.timeline.issued[at], name, phases)

    def _calls(self, why: Why) -> Spans:
        calls = self.idling.calls[why]
        return calls.at(self.timeline.window.holds(calls.starts))

    def _caller(self, calls: Spans) -> str:
        timeline = self.timeline
        return timeline.commonest_operator(calls.starts, calls.lengths) or timeline.commonest_name(calls, calls.lengths)

    def _synchronization(self) -> Iterator[Loss]:
        idle = self.idling.by_cause[Why.SYNCHRONIZATION]
        if self._matters(idle.sum()):
            calls = self._calls(Why.SYNCHRONIZATION)
            yield from self._loss("Synchronization", idle.sum(), calls, calls.starts, self._caller(calls), idle)

    def _allocator_churn(self) -> Iterator[Loss]:
        idle, calls, window = self.idling.by_cause[Why.ALLOCATOR], self._calls(Why.ALLOCATOR), self.timeline.window
        # A cache that is still growing calls the driver a few times, and then never again.
        recurs = np.unique((window.time.before(calls.starts) / window.step_us).astype(int)).size > window.steps / 2
        frees = calls.named(self.timeline.names.labels, lambda name: "Free" in name or "Unmap" in name).any()
        if calls.size >= 2 and (frees or (recurs and window.steps > 1)):
            name = self.timeline.commonest_name(calls, calls.lengths)
            yield from self._loss("AllocatorChurn", idle.sum(), calls, calls.starts, name, idle)

    def _pageable_copies(self) -> Iterator[Loss]:
        timeline, idle = self.timeline, self.idling.by_cause[Why.COPIES]
        if not (which := timeline.is_large_pageable_copy & timeline.counts).any():
            return
        exposed, copies, times = timeline.alone_us(which), timeline.device.at(which), timeline.issued[which]
        loading = copies.lengths[timeline.host.data.holds(times)].sum() / copies.lengths.sum()
        phases = idle + exposed * np.array([loading, 1 - loading, 0, 0, 0, 0])
        name = timeline.commonest_name(copies, copies.lengths)
        name += f" in {operator}" if (operator := timeline.commonest_operator(times, copies.lengths)) else ""
        yield from self._loss("PageableCopy", phases.sum(), copies, times, name, phases, copies.amounts.sum())

    def _unfused_optimizer(self, which: Mask, is_loop: bool, name: str) -> Iterator[Loss]:
        if is_loop:
            idle = self.idling.starved_in("optimizer")
            gain = idle.sum() + thresholds.FUSED_OPTIMIZER_SAVING * self.timeline.alone_us(which)
            return self._of_kernels("UnfusedOptimizer", gain, which, name, idle)
        gain = thresholds.FOREACH_SAVING * self.timeline.alone_us(which & self.idling.paces)
        return self._of_kernels("UnfusedOptimizer", gain, which, f"{name} (foreach)", None)

    def _unfused_attention(self) -> Iterator[Loss]:
        """A softmax between two batched products. A fused kernel keeps the products, and drops all between them."""
        timeline = self.timeline
        if not (is_softmax := timeline.has(Trait.SOFTMAX)).any():
            return
        is_plain = timeline.launched_in("aten::mm", "aten::addmm", "aten::linear")
        is_batched = timeline.launched_in("aten::bmm", "aten::baddbmm")
        is_batched |= timeline.has(Trait.PRODUCT) & timeline.launched_in("aten::matmul", "aten::einsum") & ~is_plain
        kernels = timeline.is_kernel.nonzero()[0]
        kernels = kernels[timeline.issued[kernels].argsort(kind="stable")]
        is_product = (is_batched | is_plain | timeline.has(Trait.PRODUCT))[kernels]
        run, batched = is_product.cumsum(), is_batched[kernels[is_product]]  # the kernels after one product
        is_attention = np.append(False, batched) & np.append(batched, False)
        is_attention &= np.bincount(run, is_softmax[kernels], len(is_attention)) > 0
        is_attention &= np.bincount(run, minlength=len(is_attention)) <= thresholds.ATTENTION_KERNELS + 1
        which = np.zeros(timeline.device.size, bool)
        which[kernels] = is_attention[run] & ~is_product
        if self._matters(gain := timeline.alone_us(which & self.idling.paces)):
            fallback = "aten::_scaled_dot_product_attention_math"
            name = fallback if (timeline.launched_in(fallback) & which).any() else "aten::softmax"
            yield from self._of_kernels("UnfusedAttention", gain, which, name, None)

    def _no_tensor_cores(self) -> Iterator[Loss]:
        timeline = self.timeline
        if (which := timeline.has(Trait.PLAIN_CORES) & timeline.is_kernel).any():
            gain = thresholds.TENSOR_CORE_SAVING * timeline.alone_us(which & self.idling.paces)
            name = timeline.commonest_name(timeline.device, timeline.device.lengths * which)
            yield from self._of_kernels("NoTensorCores", gain, which, name, None)

    def _small_messages(self, described: Described) -> Iterator[Loss]:
        timeline, kinds, window = self.timeline, described.kinds, self.timeline.window
        is_small = [
            0 < collective.bytes < thresholds.SMALL_MESSAGE_BYTES
            and collective.kind not in (*POINT_TO_POINT, "barrier")
            for collective in kinds
        ]
        if not any(is_small):
            return
        inside = window.holds(described.starts)
        small = np.array(is_small)[described.which] & inside
        if window.mean(small.sum()) < thresholds.MANY_MESSAGES:
            return
        which = (timeline.kinds == Kind.COLLECTIVE_KERNEL.value) & np.isin(
            timeline.device.starts, described.starts[small]
        )
        lengths = described.ends - described.starts
        sent = np.array([bus_bytes(collective) for collective in kinds])[described.which]
        # The calls that wait for a late rank would wait as long if they were merged, so each counts as the median does.
        usual = float(np.median(lengths[small]))
        speed = max(_MODEST_BYTES_PER_US, (sent / lengths.clip(min=1)).max())
        size = np.array([float(collective.bytes) for collective in kinds])[described.which][small].sum()
        merged = window.mean(sent[small].sum()) / speed + usual * np.ceil(window.mean(size) / _BUCKET_BYTES)
        spent = window.mean(lengths[small].clip(max=2 * usual).sum())
        phases = self.idling.starved_in("collectives") * small.sum() / inside.sum()
        phases[4] += max(0, min(timeline.alone_us(which), spent) - merged)
        name = kinds[np.bincount(described.which[small]).argmax()].kind
        spans, times = timeline.device.at(which), timeline.issued[which]
        yield from self._loss("SmallMessages", phases.sum(), spans, times, name, phases, size)
