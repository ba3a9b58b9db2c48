"""The sandbox's folder: what lies where, and who may use it."""

import contextlib
import ctypes
import fcntl
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rankscope.errors import UserError

_MARKER = ".rankscope-sandbox"
_FOLDERS = ("pki", "state", "pods", "logs")
_FILES = ("env", "kubeconfig", "values.yaml")
_MNT_DETACH = 2


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def env(self) -> Path:
        return self.root / "env"

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def values(self) -> Path:
        return self.root / "values.yaml"

    @property
    def image_variables(self) -> Path:
        """JSON: the ENV of each image, by its name."""
        return self.root / "state" / "image-variables.json"

    def pki(self, name: str) -> Path:
        return self.root / "pki" / name

    def state(self, name: str) -> Path:
        return self.root / "state" / name

    def component_log(self, component: str) -> Path:
        return self.root / "logs" / f"{component}.log"

    def container_log(self, namespace: str, pod: str, container: str) -> Path:
        return self.root / "logs" / namespace / pod / f"{container}.log"

    def pod(self, namespace: str, name: str) -> "PodFolder":
        """A link to the folder of the newest pod of that name."""
        return PodFolder(self.root / "pods" / f"{namespace}_{name}")

    def pod_by_uid(self, uid: str) -> "PodFolder":
        return PodFolder(self.root / "pods" / uid)


@dataclass(frozen=True)
class PodFolder:
    root: Path

    @property
    def hosts(self) -> Path:
        return self.root / "hosts"

    def volume(self, name: str) -> Path:
        return self.root / "volumes" / name

    def tmp(self, container: str) -> Path:
        return self.root / "tmp" / container

    def termination_log(self, container: str) -> Path:
        return self.root / f"{container}.termination-log"

    def pid(self, container: str) -> Path:
        return self.root / f"{container}.pid"


@contextlib.contextmanager
def claim(layout: Layout) -> Iterator[None]:
    """Holds the folder for one sandbox, cleared of what an earlier one left. Other files are never removed."""
    root = layout.root
    try:
        root.mkdir(parents=True, exist_ok=True)
        if not (root / _MARKER).exists() and any(root.iterdir()):
            raise UserError(f"{root} holds files that are not a sandbox's; choose a new or empty folder.")
        marker = (root / _MARKER).open("a")
    except OSError as error:
        raise UserError(f"Cannot use {root} for the sandbox ({error.strerror}); choose another folder.") from error
    with marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"A sandbox is already running in {root}; stop it, or choose another folder.") from None
        for name in _FILES:
            (root / name).unlink(missing_ok=True)
        for name in _FOLDERS:
            remove_tree(root / name)
            (root / name).mkdir(mode=0o700, exist_ok=True)
        try:
            yield
        finally:
            layout.env.unlink(missing_ok=True)
            remove_tree(root / "pods")


def remove_tree(folder: Path) -> None:
    """Removes a folder that may hold the memory-backed volumes of pods."""
    for volume in [*folder.glob("volumes/*"), *folder.glob("*/volumes/*")]:
        if volume.is_mount():
            ctypes.CDLL(None).umount2(bytes(volume), _MNT_DETACH)
    shutil.rmtree(folder, ignore_errors=True)


def write_atomically(path: Path, content: bytes, mode: int = 0o600, group: int = -1) -> None:
    partial = path.with_name(f"..{path.name}.new")
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        os.fchown(file.fileno(), -1, group)
        os.fchmod(file.fileno(), mode)
    partial.replace(path)
