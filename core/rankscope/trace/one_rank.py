"""What one trace says by itself about how to make its job faster."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rankscope.messages.wording import clip
from rankscope.records.frame import Place
from rankscope.records.summary import Annotation, Bandwidth, OwnTime, StepBreakdown
from rankscope.trace import idle, own_times, throughput
from rankscope.trace.collectives import Described
from rankscope.trace.details import Spans
from rankscope.trace.device import LaunchTimes
from rankscope.trace.gathering import Gathered
from rankscope.trace.host import Host
from rankscope.trace.intervals import Floats, Intervals
from rankscope.trace.kinds import Kind
from rankscope.trace.losses import LossCosts, unfused_updates
from rankscope.trace.python_calls import Stacks
from rankscope.trace.readers.format import RankEvents
from rankscope.trace.timeline import Timeline
from rankscope.trace.window import Window

_MAX_ANNOTATIONS = 10
_NOT_THE_USER_S = ("enumerate(Data", "Optimizer.step#", "XLA::")
_NO_TENSOR_CORES = re.compile(r"GTX|Tesla [KMP]\d|Quadro [KMP]\d|TITAN X")


@dataclass(frozen=True)
class Answers:
    places: list[Place]
    breakdown: StepBreakdown | None
    bandwidths: list[Bandwidth]
    annotations: list[Annotation]
    own_kernels: list[OwnTime]
    own_operators: list[OwnTime]


class OneRank:
    def __init__(self, gathered: Gathered) -> None:
        self._gathered, self._details = gathered, gathered.details
        self._device = self._details.device.take()
        self._operators = self._details.operators.take()
        self._calls = self._details.calls.take()
        self._launched: Floats = np.full(self._device.size, np.nan)

    def find_launches(self, times: LaunchTimes) -> None:
        # A moment into the call, since one span may end at the very time at which the next begins.
        self._launched = times.of(self._device.correlations, self._launched) + 0.01
        self._launched[times.came_before(self._device.correlations)] = -np.inf

    def blocking_calls(self, host: Host) -> Spans:
        """Other threads wait for events or pin memory while the step goes on without them, so theirs are left out."""
        return self._calls.at(np.isin(self._calls.threads, list(host.threads | self._details.launching_threads)))

    def read(
        self, host: Host, edges: Floats, kept: NDArray[np.intp], collectives: Described, rank: RankEvents
    ) -> Answers:
        """`edges` are the device's, and `kept` are the whole steps between them."""
        gathered, details = self._gathered, self._details
        labels, marks, python = gathered.names.labels, details.annotations.take(), details.python.take()

        def window(edges: Floats, horizon: float) -> Window | None:
            return Window.of(edges, kept, gathered.first, gathered.last, horizon)

        stacks = Stacks(python, labels, host.threads) if python.size else None
        sampled = window(host.edges, details.python.horizon) if stacks else None
        on_device = window(edges, details.horizon) if self._device.size else None
        own = marks.at(marks.named(labels, lambda name: not name.startswith(_NOT_THE_USER_S)))
        annotated = window(host.edges, min(details.annotations.horizon, details.device.horizon)) if own.size else None
        divided = window(edges, min(details.horizon, details.wrappers.horizon, details.annotations.horizon))
        return Answers(
            stacks.places(sampled) if stacks and sampled else [],
            self._breakdown(on_device, host, stacks, marks, collectives, rank.gpu) if on_device else None,
            throughput.bandwidths(collectives, rank.group_size),
            self._annotations(own, annotated) if annotated else [],
            *(self._own_times(divided, host, marks) if divided and divided.steps else ([], [])),
        )

    def _own_times(self, window: Window, host: Host, marks: Spans) -> tuple[list[OwnTime], list[OwnTime]]:
        """Of the kernels, and of the operators."""
        device, names = self._device, self._gathered.names
        calls = Spans.joined(self._operators, self._details.wrappers.take(), marks)
        calls = calls.at(np.isin(calls.threads, list(host.threads)) & (calls.lengths >= 1))
        if not device.size:
            nothing = np.empty(0)
            return [], own_times.of_operators(calls, host.waiting - host.data, nothing, nothing, names, window)
        kinds = np.frombuffer(names.kinds, np.int8)[device.names]
        own_us = own_times.shared_out(device, kinds, window)
        kernels = own_times.of_kernels(device, own_us, names, window)
        computes = kinds != Kind.COLLECTIVE_KERNEL.value
        launched, own_us = self._launched[computes], own_us[computes]
        if not calls.size or own_us[np.isfinite(launched)].sum() < own_us.sum() / 2:  # as on a TPU
            return kernels, []
        taken = device.union() | (host.waiting - host.data)
        return kernels, own_times.of_operators(calls, taken, launched, own_us, names, window)

    def _breakdown(
        self,
        window: Window,
        host: Host,
        stacks: Stacks | None,
        marks: Spans,
        collectives: Described,
        gpu: str,
    ) -> StepBreakdown:
        details, names = self._details, self._gathered.names
        calls = self.blocking_calls(host)
        timeline = Timeline(window, host, names, self._device, self._launched, calls, self._operators)
        updates = unfused_updates(timeline)
        idling = idle.explain(
            timeline, optimizer_is_unfused=bool(updates and updates[1]), queues_launches=self._gathered.queues_launches
        )
        steppers = marks.named(names.labels, lambda name: name.startswith("Optimizer.step#"))
        optimizer = timeline.commonest_name(marks, marks.lengths * steppers).partition("#")[2].removesuffix(".step")
        losses = LossCosts(timeline, idling, stacks).losses(updates, optimizer, collectives)
        computing = window.mean_us(self._device.union(timeline.is_kernel))
        working = window.mean_us(self._device.union(timeline.kinds != Kind.COLLECTIVE_KERNEL.value))
        return StepBreakdown(
            window.steps,
            kernels_us=max(0, round(computing)),
            copies_us=max(0, round(working - computing)),
            collectives_us=max(0, round(window.mean_us(timeline.busy) - working)),
            idle=idling.idle,
            losses=[loss for loss in losses if loss.reason != "NoTensorCores" or not _NO_TENSOR_CORES.search(gpu)],
            copies=throughput.copies(timeline),
            products=throughput.products(timeline, details.shapes, gpu),
            gpu=gpu,
        )

    def _annotations(self, spans: Spans, window: Window) -> list[Annotation]:
        """The longest first, by the host's time or the device's."""
        totals = np.bincount(spans.names, window.time.before(spans.ends) - window.time.before(spans.starts))
        order = window.holds(self._launched).nonzero()[0]
        order = order[self._launched[order].argsort(kind="stable")]
        launched, starts, ends = self._launched[order], self._device.starts[order], self._device.ends[order]
        found = []
        for number in (-totals).argsort(kind="stable")[:_MAX_ANNOTATIONS].tolist():
            if totals[number] > 0:
                own = spans.names == number
                during = spans.union(own)
                inside = during.holds_sorted(launched)
                on_device = window.mean(Intervals.of(starts[inside], ends[inside]).length)
                calls = round(window.mean(window.holds((spans.starts[own] + spans.ends[own]) / 2).sum()), 1)
                name = clip(self._gathered.names.labels[number], 60)
                found.append(Annotation(name, calls, round(window.mean_us(during)), round(on_device)))
        return sorted(found, key=lambda annotation: -max(annotation.host_us, annotation.device_us))
