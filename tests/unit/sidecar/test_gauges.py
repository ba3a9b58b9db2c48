"""Pulses carry each gauge's samples by its name."""

import asyncio
from types import SimpleNamespace

import pytest

from rankscope.records import protocol
from rankscope.records.pulses import LOADER_WAIT, Sample
from rankscope.records.step_marks import StepMarks
from rankscope_sidecar.gauges import GAUGES
from rankscope_sidecar.probes.server import ProbeServer
from rankscope_sidecar.probes.status import ProbeStatus
from rankscope_sidecar.watch import watching


class Steps:
    name, count = "steps", 0

    def heard(self, container, status):
        self.count = status.step

    def forget(self, container, pid):
        self.count = None

    def read(self):
        return [] if self.count is None else [Sample(self.count, "trainer")]


def test_a_new_gauge_is_one_class_and_one_line(monkeypatch):
    monkeypatch.setattr(watching, "GAUGES", [*GAUGES, Steps])
    sent = []

    async def send(pulse):
        sent.append(protocol.decode_from_sidecar(protocol.encode(pulse)))

    controller = SimpleNamespace(clock=SimpleNamespace(seconds=0), send=send)
    probes = ProbeServer({"c": "/nowhere"})
    watch = watching.Watching(controller, probes, lambda: False)
    watch.take(protocol.Watch(1))
    marks = (StepMarks(1, None, None, None, loading=0.25),) * 20
    status = ProbeStatus(1, 7, step_source="optimizer", step=30, new_steps=marks)
    watch.heard("c", status)
    asyncio.run(watch.hand_over())
    watch.lost("c", ProbeStatus(1, 7, is_worker=True))
    asyncio.run(watch.hand_over())
    assert [pulse.gauges for pulse in sent] == [{LOADER_WAIT: [Sample(0.25)], "steps": [Sample(30, "trainer")]}, {}]
    assert sent[0].loader_wait == 0.25


@pytest.mark.parametrize("remembers", [False, True])
def test_only_a_controller_that_does_not_remember_is_told_the_past_again(remembers):
    sent = []

    async def send(pulse):
        sent.append(pulse)
        return True

    controller = SimpleNamespace(clock=SimpleNamespace(seconds=0), send=send)
    watch = watching.Watching(controller, ProbeServer({"c": "/nowhere"}), lambda: True)
    watch.heard("c", ProbeStatus(1, 7, has_optimizer=True))
    for order in protocol.Watch(10), protocol.Watch(2, remembers=remembers):
        watch.take(order)
        asyncio.run(watch.hand_over())
    assert [bool(pulse.captures) for pulse in sent] == [True, not remembers]
