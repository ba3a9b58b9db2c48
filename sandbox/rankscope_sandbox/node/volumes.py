"""A pod's volumes, as folders of the machine."""

import contextlib
import ctypes
import os
import time
from pathlib import Path

from rankscope.cluster import Json
from rankscope_sandbox.directory import PodFolder, write_atomically
from rankscope_sandbox.node.api import Api
from rankscope_sandbox.node.environment import Sources, volume_files
from rankscope_sandbox.node.objects import CannotStart, key, quantity

_RENEW_AFTER = 0.8  # of a token's life, as a kubelet does


class Volumes:
    def __init__(self, api: Api, folder: PodFolder) -> None:
        self.folders: dict[str, Path] = {}
        self._api = api
        self._pod_folder = folder
        self._written: dict[str, dict[str, tuple[bytes, int]]] = {}
        self._tokens: dict[tuple[str, str], tuple[str, float]] = {}

    async def sync(self, sources: Sources) -> None:
        """Makes the volumes that are missing, and brings the files of the others up to date."""
        spec = sources.pod["spec"]
        group = spec.get("securityContext", {}).get("fsGroup", -1) if os.geteuid() == 0 else -1
        for volume in spec.get("volumes", []):
            name = volume["name"]
            if name not in self.folders:
                self.folders[name] = _create(volume, self._pod_folder.volume(name), group)
            if "emptyDir" not in volume and "hostPath" not in volume:
                files = volume_files(volume, sources, await self._fresh_tokens(sources.pod, volume))
                self._write(name, files, group)

    def _write(self, volume: str, files: dict[str, tuple[bytes, int]], group: int) -> None:
        folder, before = self.folders[volume], self._written.get(volume, {})
        for path in before.keys() - files.keys():
            (folder / path).unlink(missing_ok=True)
        for path, (content, mode) in files.items() - before.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / path, content, mode if group < 0 else mode | 0o440, group)
        self._written[volume] = files

    async def _fresh_tokens(self, pod: Json, volume: Json) -> dict[str, str]:
        tokens = {}
        for source in volume.get("projected", {}).get("sources", []):
            if wanted := source.get("serviceAccountToken"):
                slot = volume["name"], wanted["path"]
                if slot not in self._tokens or self._tokens[slot][1] < time.time():
                    self._tokens[slot] = await self._request_token(pod, wanted)
                tokens[wanted["path"]] = self._tokens[slot][0]
        return tokens

    async def _request_token(self, pod: Json, wanted: Json) -> tuple[str, float]:
        namespace, name = key(pod)
        request = {
            "audiences": [wanted["audience"]] if wanted.get("audience") else [],
            "expirationSeconds": wanted["expirationSeconds"],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]},
        }
        path = f"namespaces/{namespace}/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
        answer = await self._api.call("POST", path, {"spec": request})
        return answer["status"]["token"], time.time() + _RENEW_AFTER * wanted["expirationSeconds"]


def make_sub_path(volume: Path, sub_path: str) -> None:
    """Creates what is missing, with the mode of the volume's root."""
    folder = volume
    for part in Path(sub_path).parts:
        folder /= part
        if not folder.resolve().is_relative_to(volume.resolve()):
            raise CannotStart(f'subPath "{sub_path}" leads out of its volume')
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(volume.stat().st_mode)


def _create(volume: Json, folder: Path, group: int) -> Path:
    if host := volume.get("hostPath"):
        path = Path(host["path"])
        if host.get("type") == "FileOrCreate":
            path.open("a").close()
        elif not path.exists():
            if host.get("type") not in (None, "", "DirectoryOrCreate"):
                raise CannotStart(f"hostPath {path} does not exist")
            path.mkdir(parents=True)
        return path
    folder.mkdir(parents=True, exist_ok=True)
    if (empty := volume.get("emptyDir")) is not None:
        if empty.get("medium") == "Memory" and "sizeLimit" in empty:
            # Only root may mount. For others the volume stays an ordinary folder.
            ctypes.CDLL(None).mount(b"tmpfs", bytes(folder), b"tmpfs", 0, b"size=%d" % quantity(empty["sizeLimit"]))
        os.chown(folder, -1, group)
        folder.chmod(0o777 if group < 0 else 0o2777)
    return folder
