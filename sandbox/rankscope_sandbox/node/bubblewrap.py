"""Runs a container in namespaces of its own. Its image is the machine's /usr and this Python environment."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rankscope_sandbox.node.launch import Identity, Launch

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys", "/nix/store")
_ETC = ("alternatives", "group", "ld.so.cache", "os-release", "passwd", "pki", "protocols", "services", "ssl")
# Names come from /etc/hosts alone, so no lookup leaves the machine.
_RESOLVER = {"nsswitch.conf": "hosts: files\n", "host.conf": "multi on\n", "resolv.conf": "nameserver 127.0.0.1\n"}


@dataclass(frozen=True)
class Bubblewrap:
    program: Path
    image: Sequence[Path]
    resolver: Path
    as_root: bool

    @classmethod
    def on_this_machine(cls, program: Path, resolver: Path) -> "Bubblewrap":
        resolver.mkdir(exist_ok=True)
        for name, content in _RESOLVER.items():
            (resolver / name).write_text(content)
            (resolver / name).chmod(0o644)
        return cls(program, _image(), resolver, as_root=os.geteuid() == 0)

    def argv(self, launch: Launch, *, info_fd: int | None = None, join: tuple[int, int] | None = None) -> list[str]:
        """`join` holds descriptors of another container's PID namespace and of the user namespace that owns it."""
        argv = [str(self.program), "--die-with-parent", "--new-session", "--unshare-uts", "--hostname", launch.hostname]
        if join is None:
            argv += ["--unshare-pid", "--as-pid-1"]
        else:
            argv += ["--pidns", str(join[0]), *([] if self.as_root else ["--userns", str(join[1])])]
        if info_fd is not None:
            argv += ["--info-fd", str(info_fd)]
        argv += self._file_system(launch)
        argv += ["--chdir", launch.working_dir or "/", "--"]
        return [*argv, *(_become(launch.identity) if self.as_root else ()), *launch.argv]

    def _file_system(self, launch: Launch) -> list[str]:
        taken = {Path(mount.path) for mount in launch.mounts}
        binds = [(path, "--ro-bind", path) for root in self.image for path in _around(root, taken)]
        binds += [(Path("/etc", name), "--ro-bind", self.resolver / name) for name in _RESOLVER]
        binds += [(Path("/etc/hosts"), "--ro-bind", launch.hosts), (Path("/tmp"), "--bind", launch.tmp)]
        binds = [bind for bind in binds if bind[0] not in taken]
        mounts = filter(None, [*launch.mounts, launch.termination_log])
        binds += [(Path(m.path), "--ro-bind" if m.read_only else "--bind", m.source) for m in mounts]
        argv = ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
        for target, option, source in sorted(binds):  # parents first
            argv += ["--dir", str(target.parent), option, str(source), str(target)]
        if launch.working_dir:
            argv += ["--dir", launch.working_dir]
        if launch.read_only_root:
            argv += ["--remount-ro", "/", *([] if Path("/tmp") in taken else ["--remount-ro", "/tmp"])]
        return argv


def obstacle(program: Path) -> str | None:
    """Why containers cannot be isolated on this machine, or None if they can."""
    if os.geteuid() == 0 and not shutil.which("setpriv", path=SYSTEM_PATH):
        return "setpriv, of util-linux, is not installed"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "hosts").touch()
        trial = Launch(
            argv=[sys.executable, "-c", ""],
            env={"PATH": SYSTEM_PATH},
            working_dir=None,
            hostname="trial",
            identity=Identity(uid=1000, gid=1000),
            mounts=[],
            read_only_root=True,
            hosts=folder / "hosts",
            tmp=folder,
        )
        argv = Bubblewrap.on_this_machine(program, folder).argv(trial)
        result = subprocess.run(argv, env=trial.env, capture_output=True, text=True)
    return (" ".join(result.stderr.split())[:200] or "bubblewrap failed") if result.returncode else None


def _become(identity: Identity) -> list[str]:
    # As in a pod, the capabilities take effect for UID 0 only. A change of user clears the death signal.
    argv = ["setpriv", f"--reuid={identity.uid}", f"--regid={identity.gid}", "--pdeathsig=KILL", "--inh-caps=-all"]
    argv.append(f"--groups={','.join(map(str, (identity.gid, *identity.groups)))}")
    if "ALL" not in identity.capabilities:
        argv.append("--bounding-set=-all" + "".join(f",+{name.lower()}" for name in sorted(identity.capabilities)))
    return [*argv, "--"]


def _image() -> list[Path]:
    # sys.path names the folders of an editable install; its first entry is merely where this process was started.
    folders = [*_SYSTEM, *(f"/etc/{name}" for name in _ETC), sys.prefix, sys.base_prefix]
    folders += sys.path if sys.flags.safe_path else sys.path[1:]
    link = Path(sys.executable)
    while link.is_symlink():
        link = link.parent / link.readlink()
        folders += [str(link.parent), str(link.parent.parent / "lib")]
    found = {Path(os.path.abspath(folder)) for folder in folders if os.path.exists(folder)}
    return sorted(path for path in found if not found.intersection(path.parents))


def _around(path: Path, mount_points: Collection[Path]) -> Iterator[Path]:
    """A read-only folder has no room for a new mount point, so it is shown entry by entry instead."""
    if path.is_dir() and any(path in point.parents and not point.exists() for point in mount_points):
        for entry in path.iterdir():
            yield from _around(entry, mount_points)
    elif path.exists():
        yield path
