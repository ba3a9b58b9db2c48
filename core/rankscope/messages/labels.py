"""The names of types, causes, reasons and states, as pages show them."""

import re

_LABELS = {
    "InputBound": "Waits for data",
    "CommunicationBound": "Waits for communication",
    "LaunchBound": "Waits for launches",
    "HostBound": "Slowed by the host",
    "RoleBound": "Waits for another role",
    "StageImbalance": "Uneven stages",
    "DeviceFault": "GPU fault",
    "Host": "Host code",
    "GilContention": "GIL contention",
    "EccError": "ECC error",
    "NonFiniteLoss": "NaN or infinite loss",
    "DeviceMemory": "GPU memory",
    "JobLeft": "Job left the watch",
}


def label(name: str) -> str:
    """A name from a later release is split into its words."""
    return _LABELS.get(name) or re.sub(r"(?<=[a-z])[A-Z]", lambda found: f" {found[0].lower()}", name)


def in_a_sentence(name: str) -> str:
    words = label(name)
    return words[:1].lower() + words[1:] if words.partition(" ")[0][1:].islower() else words
