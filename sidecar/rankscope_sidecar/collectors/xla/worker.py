"""A child process that makes one call: python -m rankscope_sidecar.collectors.xla.worker BYTES REQUEST

It prints a Reply on one line. Then it answers each offset on its standard input with a chunk of the profile, so the
profile needs no disk, and an upload can start again. Before that, any line asks it to end the capture early. It exits
when its input closes, which frees the server too.

It caps its own memory, because an OOM kill would take the whole container and count as a restart of the pod.
"""

import os
import resource
import select
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import grpc
import msgspec

from rankscope_sidecar.collectors.xla import wire
from rankscope_sidecar.collectors.xla.result import Ending, Reply, refusal
from rankscope_sidecar.files.untrusted import CHUNK

_CONNECT_SECONDS = 3.0
_GATHER_TIMEOUT_SECONDS = 240.0  # for the server to gather its profile
_TIMEOUT_SECONDS_WHEN_TERMINATING = 8.0
_COPIES = 3  # of the reply, while gRPC hands it to Python
_NOTHING = memoryview(b"")


def _memory() -> tuple[int, int]:
    """Bytes in use, and bytes that count against RLIMIT_DATA."""
    pages = Path("/proc/self/statm").read_text().split()
    return int(pages[1]) * resource.getpagesize(), int(pages[5]) * resource.getpagesize()


def _call(request: wire.Request, cap: int) -> tuple[Reply, memoryview]:
    largest = min((cap - _memory()[0]) // _COPIES, 2**31 - 1)
    if largest < CHUNK:
        return Reply(Ending.TOO_LARGE), _NOTHING
    options = [("grpc.max_receive_message_length", largest), ("grpc.enable_http_proxy", 0)]
    channel = grpc.insecure_channel(f"ipv4:127.0.0.1:{request.port}", options)
    try:
        grpc.channel_ready_future(channel).result(max(_CONNECT_SECONDS, request.start - time.time()))
    except grpc.FutureTimeoutError:
        return Reply(Ending.ABSENT), _NOTHING
    # Only now, and on top of what is reserved: gRPC has a thread for each core, and their stacks lie unused.
    used, reserved = _memory()
    resource.setrlimit(resource.RLIMIT_DATA, (reserved + cap - used,) * 2)

    now = time.time()
    if now >= request.end:
        return Reply(Ending.TOO_LATE), _NOTHING
    call = channel.unary_unary(wire.PROFILE).future(request.profile(now), request.end - now + _GATHER_TIMEOUT_SECONDS)
    give_up = float("inf")
    while not call.done():
        if select.select([0], [], [], 0.05)[0]:
            if not os.read(0, 1):
                os._exit(0)
            give_up = time.monotonic() + _TIMEOUT_SECONDS_WHEN_TERMINATING
            with suppress(grpc.RpcError):
                channel.unary_unary(wire.TERMINATE)(request.terminate(), _CONNECT_SECONDS)
        if time.monotonic() > give_up:
            return Reply(Ending.POD_GONE), _NOTHING
    if call.exception():
        return refusal(call.code().name, call.details() or ""), _NOTHING
    xspace = wire.xspace_of(call.result())
    ending = Ending.PROFILE if wire.has_events(xspace) else Ending.EMPTY if xspace else Ending.NO_PROFILE
    return Reply(ending, "", len(xspace), max(0, now - request.start), wire.complaints(xspace)), xspace


def _say(reply: Reply) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
    sys.stdout.buffer.flush()


def _die(arguments: threading.ExceptHookArgs) -> None:
    """gRPC receives in a thread. If that fails, the call would never end."""
    _say(Reply(Ending.TOO_LARGE if arguments.exc_type is MemoryError else Ending.FAILED, arguments.exc_type.__name__))
    os._exit(0)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.excepthook = _die
    try:
        reply, xspace = _call(msgspec.json.decode(sys.argv[2], type=wire.Request), int(sys.argv[1]))
    except MemoryError:
        reply, xspace = Reply(Ending.TOO_LARGE), _NOTHING
    except ValueError as error:
        reply, xspace = Reply(Ending.FAILED, f"its reply is not a profile: {error}"), _NOTHING
    _say(reply)
    for line in sys.stdin.buffer:
        if line.strip():  # a request to end early can cross the reply
            sys.stdout.buffer.write(xspace[int(line) : int(line) + CHUNK])
            sys.stdout.buffer.flush()
    os._exit(0)  # gRPC's own exit waits for calls


if __name__ == "__main__":
    main()
