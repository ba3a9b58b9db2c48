"""The job of cost.py. It takes turns at calling the probe's hooks, and what they stand in front of."""

import itertools
import statistics
import sys
import time
from time import thread_time_ns as clock
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

COLLECTIVES = 2  # from Python, in a step. DDP's own pass through no hook.
STEPS = 500
calls = itertools.count(1)


def pretend_a_device() -> None:
    """Each call to the driver is counted by a built-in function, which costs next to nothing."""
    native: Any = torch._C
    event, stream, cuda = native._CudaEventBase, native._CudaStreamBase, torch.cuda
    for empty in (event, stream):
        empty.__new__ = lambda cls, *args, **kwargs: object.__new__(cls)
        empty.__init__ = object.__init__
    driver = staticmethod(calls.__next__)
    event.query = stream.query = driver
    event.record = lambda self, stream: vars(self).update(at=time.time(), call=next(calls))
    event.elapsed_time = lambda self, later: next(calls) and 1000 * (later.at - self.at)
    vars(cuda).update(_initialized=True, _is_in_bad_fork=bool)
    vars(cuda.graphs).update(_cuda_isCurrentStreamCapturing=lambda: not next(calls))
    stream.__eq__, streams = lambda self, other: True, {0: (0, 0, 1)}.get
    vars(native).update(_cuda_setDevice=int)
    vars(native).update(
        _has_cuda=True, _cuda_getDevice=int, _cuda_getCurrentStream=streams, _cuda_getDefaultStream=streams
    )


def backward(tensors: tuple[torch.Tensor], first_call: Any) -> None:
    """The probe finds the loss in the frame of torch's function of this name."""
    first_call(None, 1)


def deliver(batches: Any, data: Any) -> None:
    """And the batch in that of the loader."""
    batches._num_yielded += 1


def main(kind: str, step_seconds: float) -> None:
    model = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    optimizer, inputs = torch.optim.SGD(model.parameters(), lr=1e-6), torch.randn(4, 64, 128)
    batches: Any = iter(torch.utils.data.DataLoader(range(10**9)))  # type: ignore[arg-type]
    [before], [after] = _global_optimizer_pre_hooks.values(), _global_optimizer_post_hooks.values()
    ours, marks = sys.modules[after.__module__], sys.modules[after.__module__.replace(".hooks", ".marks")]
    if kind == "device":
        pretend_a_device()
    hooked: list[int] = []
    plain: list[int] = []
    first_call, losses, batch = 0, (torch.ones(()),), [inputs, inputs]
    for step in itertools.count():
        end = time.time() + step_seconds / 2
        while time.time() < end - 0.002:
            model(inputs)
        began = clock()
        if step % 2:
            batches._profile_name  # noqa: B018
            deliver(batches, batch)
            backward(losses, torch.autograd._tensor_or_tensors_to_tuple)
            marks.before_the_last_gradient(None)
            for _ in range(COLLECTIVES):
                c10d._check_single_tensor(inputs, "tensor")
            before(optimizer, (), {})
            after(optimizer, (), {})
            hooked.append(clock() - began)
        elif marks._originals:
            backward(losses, marks._originals["backward"])
            for _ in range(COLLECTIVES):
                ours.check_tensor(inputs, "tensor")
            plain.append(clock() - began)
        if len(plain) == 50 and step % 2:
            first_call = next(calls)
        if len(plain) == 50 + STEPS and step % 2:
            # The mean, since on a device a few steps are timed, and cost much more than the others.
            micros = (statistics.fmean(hooked[-STEPS:]) - statistics.fmean(plain[-STEPS:])) / 1000
            print("micros", micros, (next(calls) - first_call - 1) / STEPS)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
