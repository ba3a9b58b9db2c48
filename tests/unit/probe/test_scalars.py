"""One number of a tensor, from the host and from a fake GPU."""

import math
from types import SimpleNamespace

import pytest
import torch

from rankscope_probe import graphs
from rankscope_probe.holdings import DeviceMemory
from rankscope_probe.scalars import Scalars


def reading(scalars, tensor):
    heard = []
    scalars.read(tensor, lambda about, is_finite, is_zero: heard.append((is_finite, is_zero)), None)
    return heard


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("value", [0.0, -3.0, 6e4, math.inf, -math.inf, math.nan])
def test_on_the_host(dtype, value):
    assert reading(Scalars(torch), torch.tensor([1, value], dtype=dtype)[1]) == [(math.isfinite(value), value == 0)]


def test_what_is_left_alone():
    others = torch.ones(2), torch.ones((), device="meta"), torch.tensor(1), torch.nn.Parameter(torch.ones(())), None
    assert not any(reading(Scalars(torch), tensor) for tensor in others)


def test_a_copy_from_a_device_is_read_only_once_its_event_has_passed(monkeypatch):
    gpu = SimpleNamespace(has_passed=False, is_capturing=False, records=[])
    event = SimpleNamespace(record=lambda: gpu.records.append(1), query=lambda: gpu.has_passed)
    empty, loss = torch.empty, torch.tensor(math.nan, requires_grad=True) * 2
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda tensor: tensor is not loss), raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda tensor: tensor is loss), raising=False)
    monkeypatch.setattr(torch, "empty", lambda *size, pin_memory, **options: empty(*size, **options))
    monkeypatch.setattr(torch.cuda, "Event", lambda: event)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: gpu.is_capturing)
    scalars = Scalars(torch)
    heard = reading(scalars, loss)
    scalars.collect()
    assert heard == [] and not scalars.pending[0][0].requires_grad
    gpu.has_passed = gpu.is_capturing = True
    scalars.collect()
    assert heard == reading(scalars, loss) == []
    gpu.is_capturing = False
    with monkeypatch.context() as patch:
        patch.setattr(graphs, "capturing", {1: []})
        reading(scalars, loss)
    scalars.collect()
    assert (heard, len(gpu.records)) == ([(False, False)], 1)


def test_a_device_s_memory_is_without_the_allocator_s_cache():
    stats = {"allocated_bytes.all.current": 10 << 30, "reserved_bytes.all.current": 60 << 30}
    size = SimpleNamespace(total_memory=80 << 30)
    module = SimpleNamespace(memory_stats=lambda index: stats, get_device_properties=lambda index: size)
    memory = DeviceMemory()
    for _ in range(2):
        memory.ask_the_allocator(SimpleNamespace(module=module, index=0))
    health = {"usedMib": 66 << 10, "othersMib": [4 << 10]}
    assert memory.reading(health) == {"device": 12 << 30, "deviceRoom": 64 << 30}
