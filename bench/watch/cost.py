"""What a watched trainer pays, in CPU time: its hooks, timed with cold caches, and the probe's own thread.

A step has one batch, one backward pass, one optimizer and two collectives. Each further collective costs more, and FSDP
calls several for each layer.
"""

from bench.local import Site
from bench.probe import share_of_other_threads

TARGET_PERCENT = 0.1
STEP_SECONDS, COLLECTIVES = 0.1, 2  # from Python, in a step. DDP's own pass through no hook.
SECONDS = 60
TRAINER = f"""
import statistics, sys, time, torch
from time import thread_time_ns as clock
from torch.distributed import distributed_c10d as c10d
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks
model = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
optimizer, inputs = torch.optim.SGD(model.parameters(), lr=1e-6), torch.randn(4, 64, 128)
batches = iter(torch.utils.data.DataLoader(range(10**9)))
[hook] = hooks.values()
hooks.clear()
ours, marks = sys.modules[hook.__module__], sys.modules[hook.__module__.replace(".hooks", ".marks")]
costs, plain = [], []
for step in range(10**9):
    end = time.time() + {STEP_SECONDS} / 2
    while time.time() < end:
        model(inputs).square().mean().backward() if step < 2 else model(inputs)
    began = clock()
    if step % 2:
        batches._profile_name
        batches._num_yielded += 1
        torch.autograd._tensor_or_tensors_to_tuple(None, 1)
        for _ in range({COLLECTIVES}):
            c10d._check_single_tensor(inputs, "tensor")
        ours._before_optimizer_step(optimizer, (), {{}})
        hook(optimizer, (), {{}})
        costs.append(clock() - began)
    elif marks.backwards:
        marks._originals["backward"](None, 1)
        for _ in range({COLLECTIVES}):
            ours.check_tensor(inputs, "tensor")
        plain.append(clock() - began)
    if len(plain) == 500 and step % 2:
        print("micros", (statistics.median(costs[-500:]) - statistics.median(plain)) / 1000)
"""


def measure() -> bool:
    with Site() as site:
        job = site.start("-c", TRAINER)
        site.await_trainers()
        site.probes.send("trainer", job.process.pid, {"watch": True})
        thread = share_of_other_threads(job.process.pid, SECONDS)
        assert site.probes.statuses("trainer")[job.process.pid].new_steps, "The job was not watched."
        job.await_text("micros")
        micros = float(job.stdout.split()[1])
    total = thread + 100 * micros / 1e6 / STEP_SECONDS
    print(f"Hooks: {micros:.0f} µs a step. Thread: {thread:.3f}% of a core. Together {total:.3f}% of a 100 ms step.")
    return total <= TARGET_PERCENT
