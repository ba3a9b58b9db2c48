"""python -m tests.node: keep a node up. With arguments: run that command beside it, or `shell LINE` on it."""

import signal
import sys

from tests.node.start import node_kind, started

if arguments := sys.argv[1:]:
    node = node_kind()()
    done = node.shell(arguments[1], check=False) if arguments[0] == "shell" else node.run(*arguments, check=False)
    print(done.stdout + done.stderr, end="")
    sys.exit(done.returncode)

signal.signal(signal.SIGTERM, signal.default_int_handler)
with started():
    print("The node is up.", flush=True)
    signal.pause()
