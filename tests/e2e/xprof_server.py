"""Real xprof, asked as its own page asks."""

import gzip
import json
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from tests.ports import free_port
from tests.waiting import eventually


@contextmanager
def xprof(logdir):
    port = free_port()

    def ask(path, **query):
        url = f"http://127.0.0.1:{port}/data/plugin/profile/{path}?{urlencode(query)}"
        with build_opener(ProxyHandler({})).open(url, timeout=90) as response:
            body = response.read()
        return json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)

    def runs():
        with suppress(OSError):
            return ask("runs")

    command = [sys.executable, "-c", "import sys, xprof.server; sys.exit(xprof.server.main())"]
    with subprocess.Popen([*command, f"--logdir={logdir}", f"--port={port}", f"--grpc_port={free_port()}"]) as server:
        try:
            eventually(runs, "xprof to find a run", 60)
            yield ask
        finally:
            server.kill()
