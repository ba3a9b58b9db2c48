"""The kernel's counters of network interfaces and InfiniBand ports."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from rankscope.records.traffic import MAX_LINKS, Link

Counters = dict[str, dict[str, int]]  # by link, then by counter

NETWORK = Path("/proc/net/dev")
INFINIBAND = Path("/sys/class/infiniband")

_COLUMNS = {
    "receivedBytes": 0,
    "receivedPackets": 1,
    "receiveErrors": 2,
    "receiveDrops": 3,
    "sentBytes": 8,
    "sentPackets": 9,
    "sendErrors": 10,
    "sendDrops": 11,
}
_WORD = 4  # InfiniBand counts data in words
_FILES = {
    "receivedBytes": ("port_rcv_data", _WORD),
    "receivedPackets": ("port_rcv_packets", 1),
    "receiveErrors": ("port_rcv_errors", 1),
    "sentBytes": ("port_xmit_data", _WORD),
    "sentPackets": ("port_xmit_packets", 1),
    "sendDrops": ("port_xmit_discards", 1),
    "sendWaitTicks": ("port_xmit_wait", 1),
    "symbolErrors": ("symbol_error", 1),
    "linkDowned": ("link_downed", 1),
}


def read_network() -> Counters:
    found: Counters = {}
    with suppress(OSError):
        for line in NETWORK.read_text(errors="replace").splitlines()[2:]:
            name, _, figures = line.strip().rpartition(":")
            if name != "lo":
                with suppress(ValueError, IndexError):
                    found[name] = {counter: int(figures.split()[column]) for counter, column in _COLUMNS.items()}
    return found


def read_infiniband() -> Counters:
    found: Counters = {}
    for port in INFINIBAND.glob("*/ports/*"):
        for counter, (file, unit) in _FILES.items():
            with suppress(OSError, ValueError):  # a driver may lack one, or answer "N/A (no PMA)"
                value = unit * int((port / "counters" / file).read_text())
                found.setdefault(f"{port.parent.parent.name}/{port.name}", {})[counter] = value
    return found


def growth(kind: Literal["network", "infiniband"], before: Counters, after: Counters) -> list[Link]:
    """The busiest links only: a pod on the host's network sees an interface for every other pod."""
    links = []
    for name in sorted(before.keys() & after.keys()):
        grown = {key: value - before[name][key] for key, value in after[name].items() if key in before[name]}
        links.append(Link(kind, name[:80], {key: value for key, value in grown.items() if 0 <= value <= 2**53}))
    links.sort(key=lambda link: -link.counters.get("sentBytes", 0) - link.counters.get("receivedBytes", 0))
    return links[:MAX_LINKS]
