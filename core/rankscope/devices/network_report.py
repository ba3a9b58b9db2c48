"""The pods' network and InfiniBand counters, in a report. No I/O."""

from collections.abc import Mapping

from rankscope.messages.wording import count, size
from rankscope.records.traffic import Link, Traffic
from rankscope.report import Section

_MAX_ROWS = 32
_FAULTS = {
    "receiveErrors": "receive error",
    "sendErrors": "send error",
    "receiveDrops": "incoming drop",
    "sendDrops": "outgoing drop",
    "symbolErrors": "symbol error",
    "linkDowned": "link failure",
}


def _faults(link: Link) -> str:
    return ", ".join(count(link.counters[key], noun) for key, noun in _FAULTS.items() if link.counters.get(key))


def network_sections(nodes: Mapping[str, str | None], sent: Mapping[str, Traffic]) -> list[Section]:
    """Both are by pod: its node, and what its sidecar sent."""
    links: dict[tuple[str, str], tuple[Link, float]] = {}
    for pod, traffic in sent.items():
        for link in traffic.links:
            # A port is the node's, and every pod there may see it.
            owner = f"node {nodes.get(pod)}" if link.kind == "infiniband" else pod
            links.setdefault((owner, link.name), (link, traffic.seconds))
    if not links:
        return []
    rows = [
        [
            owner,
            f"{name} (InfiniBand)" if link.kind == "infiniband" else name,
            *(
                f"{size(link.counters[key] / seconds)}/s" if key in link.counters else ""
                for key in ("sentBytes", "receivedBytes")
            ),
            _faults(link) or "none",
        ]
        for (owner, name), (link, seconds) in sorted(
            links.items(), key=lambda item: (not _faults(item[1][0]), -item[1][0].counters.get("sentBytes", 0))
        )[:_MAX_ROWS]
    ]
    intro = "Over the window. An InfiniBand port counts the traffic of every pod that uses it."
    if len(links) > _MAX_ROWS:
        intro += f" Shown are {_MAX_ROWS} of {len(links):,} links, the faulty and then the busiest."
    return [Section("Network", intro, ["Of", "Link", "Sent", "Received", "Errors"], rows)]
