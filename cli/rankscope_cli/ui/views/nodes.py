"""Nodes at fault and their GPUs, in words."""

from rankscope.api.gpu_readings import GpuReadings
from rankscope.client.faulty_nodes import FaultyNode
from rankscope.messages import gpu_troubles
from rankscope.messages.wording import count


def node_text(node: FaultyNode) -> str:
    return " ".join([node.name, *node.jobs, *(str(gpu.name.id) for gpu in node.gpus)])


def reading_text(read: GpuReadings) -> str:
    def of(value: int, most: int | None, unit: str) -> str:
        return f"{value:,}{f' of {most:,}' if most else ''} {unit}"

    parts = [
        read.celsius and f"{read.celsius} °C",
        read.clock_mhz and of(read.clock_mhz, read.max_clock_mhz, "MHz"),
        read.watts and of(read.watts, read.limit_watts, "W"),
        read.uncorrected and count(read.uncorrected, gpu_troubles.UNCORRECTABLE),
        read.new_corrected and count(read.new_corrected, gpu_troubles.CORRECTED),
        read.new_pcie_replays and count(read.new_pcie_replays, gpu_troubles.PCIE_REPLAY),
        read.new_nvlink_errors and count(read.new_nvlink_errors, "new NVLink error"),
        *(f"Xid {xid}" for xid in read.xids or ()),
    ]
    return " · ".join(part for part in parts if part)
