"""The agent's end of a caller (caller.py). gRPC and the profile stay out of the agent's memory."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from rankscope_sidecar.collectors.xla.result import Ending, Reply
from rankscope_sidecar.collectors.xla.wire import Request
from rankscope_sidecar.files.untrusted import CHUNK


class Call:
    def __init__(self, request: Request, cap: int) -> None:
        self._child = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "rankscope_sidecar.collectors.xla.worker",
                str(cap),
                msgspec.json.encode(request).decode(),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"MALLOC_ARENA_MAX": "1", "GRPC_VERBOSITY": "ERROR"},
            start_new_session=True,  # a SIGTERM to the sidecar's group must not lose the profile
        )
        assert self._child.stdin and self._child.stdout
        self._input, self._output = self._child.stdin.fileno(), self._child.stdout
        self._lock = threading.Lock()

    async def reply(self) -> Reply:
        # Not in a thread: the pool is small, and uploads need it while this waits.
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._output, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._output)
        if line := self._output.readline():
            return msgspec.json.decode(line, type=Reply)
        code = await asyncio.to_thread(self._child.wait)
        # gRPC's core crashes when it is refused memory.
        starved = -code in (signal.SIGABRT, signal.SIGSEGV, signal.SIGKILL)
        return Reply(Ending.TOO_LARGE if starved else Ending.FAILED, f"the caller ended with code {code}")

    def end_early(self) -> None:
        with suppress(OSError):
            os.write(self._input, b"\n")

    def chunks(self, size: int) -> Iterator[bytes]:
        for offset in range(0, size, CHUNK):
            with self._lock:
                os.write(self._input, b"%d\n" % offset)
                chunk = self._output.read(wanted := min(CHUNK, size - offset))
            if len(chunk) < wanted:
                raise OSError("The process that held it has ended.")
            yield chunk

    def close(self) -> None:
        with self._child:
            self._child.kill()
