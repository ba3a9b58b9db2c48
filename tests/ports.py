import socket

import psutil
import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def require_only_loopback():
    """For a test whose programs cannot be told where to listen, or whom not to call."""
    if {name for name, state in psutil.net_if_stats().items() if state.isup} != {"lo"}:
        pytest.skip("Run it under tests/loopback.sh, as root.")
