"""What it takes to start one container, whichever way it is then run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rankscope.cluster import Json
from rankscope_sandbox.node.environment import expand
from rankscope_sandbox.node.objects import CannotStart

# Stands for the USER of an image that does not run as root.
_IMAGE_USER = 65532
_DEFAULT_CAPABILITIES = frozenset(
    {"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"}
    | {"NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"}
)


@dataclass(frozen=True)
class Mount:
    path: str
    volume: Path
    sub_path: str = ""
    read_only: bool = False

    @property
    def source(self) -> Path:
        return self.volume / self.sub_path


@dataclass(frozen=True)
class Identity:
    uid: int = 0
    gid: int = 0
    groups: tuple[int, ...] = ()
    capabilities: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    working_dir: str | None
    hostname: str
    identity: Identity
    mounts: list[Mount]
    read_only_root: bool
    hosts: Path
    tmp: Path
    termination_log: Mount | None = None


def identity(pod: Json, container: Json) -> Identity:
    context = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
    image_user = _IMAGE_USER if context.get("runAsNonRoot") and "runAsUser" not in context else 0
    uid = context.get("runAsUser", image_user)
    if uid == 0 and context.get("runAsNonRoot"):
        raise CannotStart("container's runAsUser breaks non-root policy")
    added, dropped = (
        {name.upper().removeprefix("CAP_") for name in context.get("capabilities", {}).get(verb, [])}
        for verb in ("add", "drop")
    )
    if context.get("privileged"):
        added.add("ALL")
    kept = frozenset() if "ALL" in dropped else _DEFAULT_CAPABILITIES - dropped
    groups = (*context.get("supplementalGroups", []), *([context["fsGroup"]] if "fsGroup" in context else []))
    return Identity(uid, context.get("runAsGroup", image_user), groups, kept | added)


def mounts(pod: Json, container: Json, folders: Mapping[str, Path], env: Mapping[str, str]) -> list[Mount]:
    writable = {v["name"] for v in pod["spec"].get("volumes", []) if "emptyDir" in v or "hostPath" in v}
    return [
        Mount(
            str(Path("/", mount["mountPath"])),
            folders[mount["name"]],
            mount.get("subPath") or expand(mount.get("subPathExpr", ""), env),
            mount.get("readOnly", False) or mount["name"] not in writable,
        )
        for mount in container.get("volumeMounts", [])
    ]
