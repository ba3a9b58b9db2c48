"""An exporter's page, cut down to the target's GPUs. Nothing of another tenant's leaves this module. No I/O."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from rankscope.devices.readings import Gpu

_PREFIX = "DCGM_FI_"
_MAX_GPUS = 64  # of one pod, MIG instances included


@dataclass(frozen=True)
class Page:
    gpus: list[Gpu]
    has_gpus: bool  # anybody's
    names_pods: bool
    bad_lines: int


def _labels(text: str) -> dict[str, str]:
    try:
        [family] = text_string_to_metric_families(f"gpu{{{text}}} 0\n")
        return dict(family.samples[0].labels)
    except IndexError:
        raise ValueError("bad labels") from None


def read_page(text: str, namespace: str, pods: Mapping[str, str]) -> Page:
    """`pods` has the UID of each of the target's pods on this node, by its name."""
    # A GPU has the same labels on all its lines, and parsing them is nearly all the cost.
    known: dict[str, dict[str, str]] = {}
    gpus: dict[tuple[str, str], Gpu] = {}
    has_gpus, names_pods, bad_lines = False, False, 0
    for line in text.split("\n"):
        if not line.startswith(_PREFIX):
            continue
        name, _, rest = line.partition("{")
        label_text, _, figures = rest.rpartition("}")
        try:
            value = float(figures.split()[0])
            labels = known.get(label_text) or known.setdefault(label_text, _labels(label_text))
        except (ValueError, IndexError):
            bad_lines += 1
            continue
        if "gpu" not in labels or "nvlink" in labels:
            continue
        pod = labels.get("pod") or labels.get("pod_name", "")
        has_gpus, names_pods = True, names_pods or bool(pod)
        if (labels.get("namespace") or labels.get("pod_namespace")) != namespace or pod not in pods:
            continue
        # DCGM's marks for "no value" start at 2**31 - 16 in a small field, and at 2**47 in a float.
        is_blank = 2**31 - 16 <= value < 2**31 or 2**47 <= value < 2**47 + 16 or value >= 2**62
        if labels.get("pod_uid", "") not in ("", pods[pod]) or not math.isfinite(value) or value < 0 or is_blank:
            continue
        index = "/".join(filter(None, (labels["gpu"], labels.get("GPU_I_ID"))))[:16]
        if (pod, index) not in gpus and len(gpus) < _MAX_GPUS * len(pods):
            uuid = labels.get("UUID") or labels.get("uuid", "")
            gpus[pod, index] = Gpu(pod, index, uuid[:80], labels.get("modelName", "")[:80], {})
        if gpu := gpus.get((pod, index)):
            gpu.values[sys.intern(name.removeprefix(_PREFIX))] = value
    return Page(list(gpus.values()), has_gpus, names_pods, bad_lines)
