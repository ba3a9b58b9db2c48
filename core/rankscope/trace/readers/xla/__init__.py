"""XLA's .xplane.pb, as JAX, PyTorch/XLA and TensorFlow write it on CPUs, GPUs and TPUs. A file is of one process."""

import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rankscope.records.protocol import XPLANE
from rankscope.records.summary import ANY_DEVICE, XLA, Platform
from rankscope.trace import siblings
from rankscope.trace.gathering import Gathered
from rankscope.trace.readers.chrome_json import CUT_OFF
from rankscope.trace.readers.format import RankEvents, TraceError, TraceFormat, on_disk, only_the_start
from rankscope.trace.readers.protobuf import Bytes
from rankscope.trace.readers.xla import devices, host, operations
from rankscope.trace.readers.xla.hlo import Programs
from rankscope.trace.readers.xla.operations import Operations
from rankscope.trace.readers.xla.xspace import Plane, Space
from rankscope.trace.scan import XSPACE

_DEVICE = re.compile(r"/device:(GPU|TPU):\d+($| \()")
_REPLACED = "\ufffd".encode()
_CPUS_OF_A_PROCESS = 2048  # XLA numbers each process's CPU devices from a multiple of this


class Xla(TraceFormat):
    suffixes: tuple[str, ...] = (XPLANE,)

    def matches(self, head: bytes) -> bool:
        return bool(XSPACE.match(head))

    def stands_for(self, path: Path) -> Iterable[Path]:
        """JAX writes a part of the same events for Perfetto."""
        if not path.name.endswith(XPLANE):
            return ()
        return path.with_name(f"{path.name.removesuffix(XPLANE)}.trace.json"), path.with_name("perfetto_trace.json")

    def read(self, file: BinaryIO) -> Iterator[RankEvents]:
        with on_disk(file) as path, path.open("rb") as stored:
            data = mmap.mmap(stored.fileno(), 0, access=mmap.ACCESS_READ)
        if _REPLACED in data[:8]:
            raise TraceError(
                "is an XLA profile that was copied as text, which has changed its bytes. Copy it as binary."
            )
        try:
            yield _read(data)
        except (ValueError, IndexError, OverflowError) as error:
            cause = error if isinstance(error, ValueError) else "a field points outside the file"
            raise TraceError(f"is a damaged XLA profile: {cause}.") from None


def _read(data: Bytes) -> RankEvents:
    space = Space.of(data)
    threads, environment = space.named("/host:CPU"), space.named("Task Environment")
    planes = [plane for plane in space.planes if _DEVICE.match(plane.name) and plane.lines]
    if not planes and not threads:
        raise TraceError(f"is an XLA profile with no events{', since it is cut off' if space.is_cut_off else ''}.")
    # Older profiles count from 1970, and newer ones from their own start.
    origin_ns = min((line.start_ns for plane in (*planes, threads) if plane for line in plane.lines), default=0)
    began_ns = environment.stats.get("profile_start_time", 0) if environment else 0
    base_ns = origin_ns + (began_ns if isinstance(began_ns, int) and origin_ns < began_ns // 2 else 0)

    chosen, ahead, several, horizon = _busiest(_of_each_device(space, planes, origin_ns))
    events = Gathered()
    annotated = host.add(threads, origin_ns, horizon, events) if threads else None
    if chosen:
        operations.add(chosen, events, annotated)
    elif annotated:
        annotated.add_to(events)
    process = threads.stats.get("process_id") if threads else None
    events.process = process if isinstance(process, int) and process < 2**32 else None
    kind, _, number = chosen.device.partition(":") if chosen else ("", "", "")
    index = int(number) // _CPUS_OF_A_PROCESS if kind == "CPU" else 0
    word = kind if kind in ("GPU", "TPU") else ANY_DEVICE
    horizon = min(horizon, threads.horizon if threads else np.inf)
    return RankEvents(
        events,
        rank=index if 0 < index < 64 else None,  # other releases give every process the numbers from 0
        host=space.host,
        base_us=base_ns / 1000,
        has_a_gpu=any(_DEVICE.match(plane.name) for plane in space.planes),
        damage=[
            *([CUT_OFF] if space.is_cut_off else []),
            *([only_the_start(horizon / 1e6)] if horizon < np.inf else []),
        ],
        platform=Platform(XLA, word, bool(chosen), chosen.device if chosen and several else "", ahead),
    )


def _of_each_device(space: Space, planes: list[Plane], origin_ns: int) -> Iterator[tuple[Operations, float]]:
    """With the time up to which its events are read."""
    threads, until = space.named("/host:CPU"), np.inf
    on_gpus = any("GPU" in plane.name for plane in planes)
    launches = devices.launches_on(threads, origin_ns) if threads and on_gpus else None
    until = threads.horizon if threads else until
    for plane in planes:
        if "GPU" in plane.name:
            found = devices.of_a_gpu(plane, origin_ns, until, launches)
        else:
            found = devices.of_a_tpu(plane, origin_ns, until)
        yield found, (until := min(until, plane.horizon))
    if threads and not planes:
        for found in devices.of_cpus(threads, origin_ns, Programs(space.named("/host:metadata"))):
            yield found, threads.horizon


def _busiest(found: Iterable[tuple[Operations, float]]) -> tuple[Operations | None, float, bool, float]:
    """Also how far it is ahead, whether there are others, and the horizon. Only one device's events are held."""
    chosen, loads, horizon = None, {}, np.inf
    for device, horizon in found:  # noqa: B007
        if len(device.starts):
            loads[device.device] = device.load
            chosen = device if siblings.busiest(loads)[0] == device.device else chosen
    return chosen, siblings.busiest(loads)[1] if loads else 0, len(loads) > 1, horizon
