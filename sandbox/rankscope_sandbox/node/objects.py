"""Reads Kubernetes objects, which the node keeps as plain JSON."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

from rankscope.cluster import Json, quantities

Key = tuple[str, str]


class CannotStart(Exception):
    """The spec asks for something that is not there, or not there yet."""


def key(item: Json) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def hostname(pod: Json) -> str:
    return str(pod["spec"].get("hostname") or pod["metadata"]["name"][:63].rstrip("-."))


def all_containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def has_labels(item: Json, wanted: Mapping[str, str]) -> bool:
    return bool(wanted.items() <= item["metadata"].get("labels", {}).items())


def port_number(port: int | str, containers: list[Json]) -> int | None:
    if isinstance(port, int):
        return port
    named = (entry for container in containers for entry in container.get("ports", []) if entry.get("name") == port)
    return next((entry["containerPort"] for entry in named), None)


def quantity(text: str, divisor: str = "1") -> int:
    """A quantity such as 500m or 2Gi, in units of the divisor, rounded up."""
    return math.ceil(quantities.quantity(text) / (quantities.quantity(divisor) or 1))


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
