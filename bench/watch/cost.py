"""What a watched trainer pays, in CPU time: its hooks, timed with cold caches, and the probe's own thread.

A step has one batch, one backward pass under DDP, one optimizer and two collectives. Each further collective costs
more, and FSDP calls several for each layer.

With a device, torch's own Python for streams and events runs, and the calls beneath it do nothing. So the figure lacks
the driver's time, and the calls are counted. bench/gpu.py measures the whole on a GPU.
"""

from pathlib import Path

from bench.local import Site
from bench.probe import share_of_other_threads

TARGET_PERCENT = 0.2
STEP_SECONDS = 0.1
SECONDS = 60
TRAINER = Path(__file__).with_name("cost_job.py")


def _measure(kind: str) -> bool:
    with Site() as site:
        job = site.start(TRAINER, kind, STEP_SECONDS)
        site.await_trainers()
        site.probes.send("trainer", job.process.pid, {"watch": True})
        thread = share_of_other_threads(job.process.pid, SECONDS)
        status = site.probes.statuses("trainer")[job.process.pid]
        assert status.device_step if kind == "device" else status.new_steps, f"The job was not watched. {job.stderr}"
        job.await_text("micros")
        micros, calls = map(float, job.stdout.split()[1:3])
    total = thread + 100 * micros / 1e6 / STEP_SECONDS
    hooks = f"{micros:.0f} µs a step" + (f", with {calls:.1f} calls to the driver" if calls else "")
    print(f"On a {kind}: hooks {hooks}; thread {thread:.3f}% of a core. Together {total:.3f}% of a 100 ms step.")
    return total <= TARGET_PERCENT


def measure() -> bool:
    return all([_measure("cpu"), _measure("device")])
