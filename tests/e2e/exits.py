"""Trainers that finish inside a window."""

from tests.e2e import faults
from tests.e2e.tenant import INJECT

NO_PROBE = {"rankscope.dev/guard": "disabled"}
SECONDS = 8
WINDOWS = {"time": {"duration": f"{SECONDS}s"}, "steps": {"steps": 400}}


def exit_codes(tenant, name, window, offsets, annotations):
    """One trainer for each offset, told to finish that many seconds into the window. Also gives the final status."""
    pods = [f"{name}-{index}" for index in range(len(offsets))]
    for pod in pods:
        tenant.pod(pod, labels=INJECT | {"group": name}, annotations=annotations)
    tenant.await_training(*pods)
    tenant.session(
        name, {"selector": {"matchLabels": {"group": name}}}, WINDOWS[window] | {"delay": "1s", "warmup": "1s"}
    )
    for pod, offset in zip(pods, offsets, strict=True):
        # By steps, a trainer with no probe is asked at the window's start, and begins within a poll and a step.
        faults.await_window(tenant, name, offset + (1.5 if window == "steps" else 0))
        (tenant.control(pod) / "stop").touch()
    return [faults.ending(tenant, pod, "trainer") for pod in pods], tenant.await_end(name)
