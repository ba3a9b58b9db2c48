"""Starts and signals the processes of containers."""

import asyncio
import contextlib
import fcntl
import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from rankscope_sandbox.node.bubblewrap import Bubblewrap
from rankscope_sandbox.node.launch import Launch
from rankscope_sandbox.processes import kept

_NS_GET_USERNS = 0xB701


@dataclass(frozen=True)
class Running:
    wrapper: asyncio.subprocess.Process
    pid: int | None  # of the container's own first process; None if there never was one

    def send(self, number: signal.Signals) -> None:
        if self.pid and self.wrapper.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def wait(self) -> int:
        code = await self.wrapper.wait()
        return code if code >= 0 else 128 - code


async def start(launch: Launch, log: Path, bubblewrap: Bubblewrap | None, join_pid: int | None = None) -> Running:
    """`join_pid` is a process whose PID namespace the new one shares."""
    reader, writer = os.pipe()
    with open(reader, "rb") as info:
        with contextlib.ExitStack() as opened:
            opened.callback(os.close, writer)
            join = _namespaces(join_pid, opened) if bubblewrap and join_pid else None
            argv = (
                bubblewrap.argv(launch, info_fd=writer, join=join) if bubblewrap else kept(launch.argv, info_fd=writer)
            )
            output = opened.enter_context(log.open("ab"))
            wrapper = await asyncio.create_subprocess_exec(
                *argv,
                env=launch.env,
                cwd=None if bubblewrap else launch.working_dir,
                stdin=asyncio.subprocess.DEVNULL if bubblewrap else asyncio.subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[writer, *(join or ())],
            )
        report = await asyncio.to_thread(info.read)
    pid = json.loads(report)["child-pid"] if report else None
    while bubblewrap and wrapper.returncode is None and _is_setting_up(pid):
        await asyncio.sleep(0.005)
    return Running(wrapper, pid)


def _namespaces(pid: int, opened: contextlib.ExitStack) -> tuple[int, int]:
    pids = os.open(f"/proc/{pid}/ns/pid", os.O_RDONLY)
    opened.callback(os.close, pids)
    users = fcntl.ioctl(pids, _NS_GET_USERNS)
    opened.callback(os.close, users)
    return pids, users


def _is_setting_up(pid: int | None) -> bool:
    try:
        return Path(f"/proc/{pid}/comm").read_bytes() in (b"bwrap\n", b"setpriv\n")
    except OSError:
        return False
