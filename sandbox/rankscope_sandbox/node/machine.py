"""What all pods of the sandbox share."""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rankscope_sandbox.directory import Layout
from rankscope_sandbox.node import plain
from rankscope_sandbox.node.api import Api, Mirror
from rankscope_sandbox.node.bubblewrap import SYSTEM_PATH, Bubblewrap
from rankscope_sandbox.node.launch import Launch
from rankscope_sandbox.node.services import AddressPool

_EVERY_IMAGE = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{SYSTEM_PATH}",
    "HOME": "/tmp",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}


@dataclass
class Machine:
    api: Api
    layout: Layout
    bubblewrap: Bubblewrap | None
    addresses: AddressPool
    links: Path
    config_maps: Mirror
    secrets: Mirror
    services: Mirror
    on_change: Callable[[], None]
    records: list[tuple[str, str]] = field(default_factory=list)
    _linked: dict[Path, Path] = field(default_factory=dict)

    @property
    def service_variables(self) -> dict[str, str]:
        address = self.api.address
        return {"KUBERNETES_SERVICE_HOST": str(address.hostname), "KUBERNETES_SERVICE_PORT": str(address.port)}

    @cached_property
    def _image_variables(self) -> dict[str, dict[str, str]]:
        variables: dict[str, dict[str, str]] = json.loads(self.layout.image_variables.read_text())
        return variables

    def variables_of_image(self, image: str) -> dict[str, str]:
        """What was given for a name with no tag holds for every tag."""
        untagged = re.sub(r"(:[^:/@]+)?(@.*)?$", "", image)
        return _EVERY_IMAGE | self._image_variables.get(untagged, {}) | self._image_variables.get(image, {})

    def adapt(self, launch: Launch, namespace: str) -> Launch:
        if self.bubblewrap:
            return launch
        paths = {mount.path: str(self._short(mount.volume) / mount.sub_path) for mount in launch.mounts}
        resolve = plain.resolver(namespace, self.services.items.values(), self.records, self.addresses.promise)
        return plain.rewritten(launch, paths, resolve)

    def _short(self, volume: Path) -> Path:
        """One name for all containers of a pod, short enough for the address of a Unix socket."""
        if volume not in self._linked:
            self._linked[volume] = self.links / str(len(self._linked))
            self._linked[volume].symlink_to(volume)
        return self._linked[volume]
