"""The detectors, one in each file. Each opens and closes one type of incident. No I/O, and no clock."""

from collections.abc import Callable

from rankscope.watch.detectors import crash, device_fault, hang, memory_growth, slowdown, straggler, wasted_steps
from rankscope.watch.detectors.changes import Detector

# They look in this order. A slowdown follows the arrivals that the straggler's detector has just judged, and a job
# that has crashed does not hang.
DETECTORS: list[Callable[[], Detector]] = [
    straggler.Stragglers,
    slowdown.Slowdowns,
    crash.Crashes,
    hang.Hangs,
    device_fault.DeviceFaults,
    memory_growth.MemoryGrowths,
    wasted_steps.WastedSteps,
]
