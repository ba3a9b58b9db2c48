"""The most that a GPU can compute: dense TFLOP/s, without sparsity, as its maker gives them."""

import re

_PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")
# The first pattern that fits the device's name counts.
_PEAKS: dict[str, tuple[float | None, ...]] = {
    r"MIG": (None,) * 6,
    r"V100-SXM\d": (7.8, 15.7, None, 125, None, None),
    r"V100-PCIE": (7, 14, None, 112, None, None),
    r"T4": (None, 8.1, None, 65, None, None),
    r"A[18]00": (19.5, 19.5, 156, 312, 312, None),
    r"A10": (None, 31.2, 62.5, 125, 125, None),
    r"L4": (None, 30.3, 60, 121, 121, 242),
    r"L40": (None, 90.5, 90.5, 181, 181, 362),
    r"L40S": (None, 91.6, 183, 362, 362, 733),
    r"H100 PCIe": (51, 51, 378, 756, 756, 1513),
    r"H[12]00 NVL": (60, 60, 417, 835, 835, 1670),
    r"H[18]00|G?H200": (67, 67, 494, 989, 989, 1979),
    r"B200": (37, 75, 1100, 2250, 2250, 4500),
    r"GB200": (40, 80, 1250, 2500, 2500, 5000),
    r"MI210": (45.3, 45.3, None, 181, 181, None),
    r"MI300X|MI325X": (163.4, 163.4, 653.7, 1307, 1307, 2615),
}


def peak_tflops(gpu: str, precision: str) -> float | None:
    peaks = next((peaks for name, peaks in _PEAKS.items() if re.search(rf"\b({name})\b", gpu)), None)
    return peaks[_PRECISIONS.index(precision)] if peaks else None
