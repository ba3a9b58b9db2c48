"""The edits to a pod that every profiler's preparation is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from rankscope.cluster import Json
from rankscope.cluster.pods import DEFAULT_CONTAINER
from rankscope.cluster.trainers import looks_like_a_trainer

ROOT = "/rankscope"  # short: Kineto copies a socket's folder into a fixed field, unchecked
CONFIG = f"{ROOT}/config"
VOLUME = "rankscope-"


def variables_of(container: Json) -> set[str]:
    return {variable["name"] for variable in container.get("env") or ()}


def main_container(containers: list[Json], annotations: Json) -> Json:
    """The first may be a proxy or a log shipper."""
    default = annotations.get(DEFAULT_CONTAINER)
    return max(containers, key=lambda container: (looks_like_a_trainer(container), container["name"] == default))


def extend(parent: Json, key: str, items: list[Any]) -> None:
    if items:
        parent[key] = [*(parent.get(key) or ()), *items]


def mount(name: str, read_only: bool = False) -> Json:
    return {"name": VOLUME + name, "mountPath": f"{ROOT}/{name}"} | ({"readOnly": True} if read_only else {})


def set_defaults(container: Json, wanted: dict[str, str]) -> list[str]:
    """Returns the names that the container had not set itself."""
    missing = [name for name in wanted if name not in variables_of(container)]
    extend(container, "env", [{"name": name, "value": wanted[name]} for name in missing])
    return missing


@dataclass
class Sharing:
    """What the prepared containers need of the pod: folders in common with the sidecar, and read-only files."""

    annotations: Json
    folders: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # the annotation that holds each
    sidecar_variables: dict[str, str] = field(default_factory=dict)
    probed: dict[str, Json | None] = field(
        default_factory=dict
    )  # by folder: the container, if its image has to be asked
    _numbers: Iterator[int] = field(default_factory=count)

    def folder(self, container: Json, listed_in: str, name: str | None = None) -> str:
        """Mount a folder and return its path. Two containers can use the same PID, so by default each gets its own."""
        name = name or f"c{next(self._numbers)}"
        if name not in self.folders:
            self.folders.append(name)
        extend(container, "volumeMounts", [mount(name)])
        listed = self.sidecar_variables.get(listed_in, "")
        self.sidecar_variables[listed_in] = f"{listed} {container['name']}={ROOT}/{name}".strip()
        return f"{ROOT}/{name}"

    def file(self, container: Json, name: str, annotation: str, content: str) -> str:
        """The kubelet writes it from the annotation, so the trainer does not wait for the sidecar."""
        self.annotations[annotation] = content
        self.files[name] = annotation
        if (config := mount("config", read_only=True)) not in (container.get("volumeMounts") or ()):
            extend(container, "volumeMounts", [config])
        return f"{CONFIG}/{name}"
