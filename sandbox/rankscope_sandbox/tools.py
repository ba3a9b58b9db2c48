"""Installs the sandbox's programs from conda-forge, once, into the user's cache."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rankscope.errors import UserError

PACKAGES = (
    "kubernetes-server >=1.34,<1.35",
    "kubernetes-client >=1.34,<1.35",
    "etcd >=3.4.16,<3.7",
    "kubernetes-helm >=4.2,<5",
    "minio-server >=2025.1",
    "bubblewrap >=0.11",
)
# kubernetes-server brings these along. They reconfigure the machine, so they go to the folder `node`, off the PATH.
_OF_A_NODE = ("kubelet", "kube-proxy", "kubeadm", "mounter")


def ensure_tools(extra: Sequence[str] = ()) -> Path:
    """Returns the folder that holds the programs. `extra` names more conda-forge packages."""
    return ensure_packages([*PACKAGES, *extra])


def ensure_packages(packages: Sequence[str]) -> Path:
    """Returns the `bin` folder of an environment that has these conda-forge packages."""
    specs = sorted(set(packages))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rankscope"
    prefix = cache / f"tools-{hashlib.sha256(repr(specs).encode()).hexdigest()[:12]}"
    complete = prefix / "complete"
    if not complete.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "tools.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    _install(specs, prefix, cache)
                    complete.touch()
        except OSError as error:
            raise UserError(
                f"Cannot install the sandbox's programs in {cache} ({error.strerror}); "
                "set XDG_CACHE_HOME to a writable folder with 2 GB free."
            ) from error
    return prefix / "bin"


def _install(specs: list[str], prefix: Path, cache: Path) -> None:
    import rattler

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)

    shutil.rmtree(prefix, ignore_errors=True)
    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors share no base class
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"Cannot download the sandbox's programs from conda-forge ({reason}); check the network and try again."
        ) from error
    (prefix / "node").mkdir()
    for program in (prefix / "bin").iterdir():
        if program.name in _OF_A_NODE:
            program.rename(prefix / "node" / program.name)
