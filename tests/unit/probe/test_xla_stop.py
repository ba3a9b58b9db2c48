"""On CUDA, XLA's profiler stops only while the training thread waits. bench/gpu.py checks the same on a GPU."""

from types import SimpleNamespace

import pytest

from rankscope_probe import native
from rankscope_probe.tracers import DONE, RECORDING
from rankscope_probe.xla_tracer import Runtime, XlaProfiler
from tests.waiting import eventually


@pytest.mark.parametrize("is_on_cuda", [True, False])
def test_the_queued_work_ends_before_the_stop_and_nothing_is_launched_meanwhile(is_on_cuda, tmp_path, monkeypatch):
    order = []
    monkeypatch.setattr(native, "wait_for_the_gpus", lambda: order.append("drained"))
    module = SimpleNamespace(Session=lambda: SimpleNamespace(stop=lambda: order.append("stopped") or b"profile"))
    runtime = Runtime("jax.profiler", module, "Session", None, False, is_on_cuda)
    profiler = XlaProfiler(runtime, str(tmp_path / "profile"), frozenset(), lambda: None)
    profiler.advance(RECORDING, is_safe=False)
    profiler.advance(DONE, is_safe=False)
    if is_on_cuda:
        assert profiler.phase == RECORDING
        profiler.advance(DONE, is_safe=True)
        assert order == ["drained", "stopped"]
    eventually(lambda: profiler.phase == DONE, "the profile")
    assert (tmp_path / "profile").read_bytes() == b"profile" and ("drained" in order) is is_on_cuda
