"""The pod's part in gpuMetrics: network and InfiniBand counters. The controller reads the GPUs."""

import asyncio
import time

from rankscope.messages.wording import clip
from rankscope.records import protocol
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import CollectorResult, Problem
from rankscope.records.traffic import Traffic
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.gpu_metrics.nic_counters import Counters, growth, read_infiniband, read_network
from rankscope_sidecar.pacing import Pace
from rankscope_sidecar.upload import UploadError

_FILE = "network.json"


async def _read_at(moment: float, capture: Capture) -> tuple[float, Counters, Counters]:
    await Pace(capture).wait(moment - time.time())
    now, network = time.time(), read_network()
    # Each of these files is a query to the adapter's firmware.
    return now, network, await asyncio.to_thread(read_infiniband) if capture.options.get("infiniband", True) else {}


async def collect(capture: Capture) -> CollectorResult:
    end = capture.start + capture.plan.timed_seconds
    if "first" not in capture.notes:
        capture.notes["first"] = await _read_at(capture.start, capture)
        capture.save()
    began, network, ports = capture.notes["first"]
    if began >= end:
        detail = f"gpuMetrics got to the network's counters {began - end:.1f} s after the window had closed."
        return capture.failed(Outcome.MISSED_WINDOW, detail)
    ended, network_after, ports_after = await _read_at(end, capture)
    capture.timed_window_closed()

    links = growth("network", network, network_after) + growth("infiniband", ports, ports_after)
    body = protocol.encode(Traffic(max(round(ended - began, 3), 0.001), links))
    problems = []
    try:
        await capture.deliver_bytes(_FILE, body)
    except UploadError as error:
        problems.append(Problem(Outcome.UPLOAD_FAILED, f"gpuMetrics could not upload {_FILE}: {clip(str(error), 300)}"))
    return CollectorResult(capture.collector, problems, data=body.decode())
