"""Where a job's own server for XLA's profiler would be, and whether it has one."""

import socket
from collections.abc import Mapping
from typing import Any

_CONNECT_SECONDS = 0.2


def ports(options: Mapping[str, Any]) -> range:
    first = options.get("port", 9012)
    return range(first, min(first + options.get("processes", 1), 65536))


def answers(options: Mapping[str, Any]) -> bool:
    with socket.socket() as caller:
        caller.settimeout(_CONNECT_SECONDS)
        return caller.connect_ex(("127.0.0.1", ports(options)[0])) == 0
