"""Real prompts, servers and kernels, and the hangs that look like them."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from jupyter_client import KernelManager

from tests.e2e.test_launchers import RAY_VARIABLES, on_loopback_only
from tests.waiting import eventually

# `trained()` stands for the first step. The probe's part is played by a thread that writes what it sees.
OBSERVER = """
import os, sys, threading, time
from rankscope_probe import idleness, stacks

def trained():
    training, main = threading.get_ident(), threading.main_thread().ident
    def observe():
        while True:
            time.sleep(0.1)
            with open(os.environ["SEEN"], "a") as file:
                print(idleness.waits_for(stacks.stack_of(training), stacks.stack_of(main)), file=file)
    threading.Thread(target=observe, daemon=True).start()
"""
SERVER = "import http.server as h; server = h.HTTPServer(('127.0.0.1', 0), h.BaseHTTPRequestHandler)\n"
FOR_EVER = "import asyncio\nasync def wait(): await asyncio.Event().wait()\n"
IN_A_THREAD = "thread = threading.Thread(target=trained); thread.start(); thread.join()\n"
PROGRAMS = {
    "breakpoint": ("trained(); breakpoint()\npass", "debugger"),
    "post mortem": ("import pdb\ntrained()\ntry: 1 / 0\nexcept Exception: pdb.post_mortem()", "debugger"),
    "input": ("trained(); input()", "user"),
    "console": ("import code; trained(); code.interact()", "user"),
    "IPython": ("import IPython; trained(); IPython.embed()", "user"),
    "HTTP server": (f"{SERVER}trained(); server.serve_forever()", "requests"),
    "server whose handler trained": (f"{SERVER}{IN_A_THREAD}server.serve_forever()", "requests"),
    "server with a pool": (
        f"{FOR_EVER}import concurrent.futures as f; pool = f.ThreadPoolExecutor()\n"
        "pool.submit(trained); asyncio.run(wait())",
        "requests",
    ),
    "event loop after a training loop": (
        f"{FOR_EVER}for _ in range(3): pass\ntry: trained()\nexcept OSError: pass\nasyncio.run(wait())",
        "requests",
    ),
    "event loop in a training loop": (f"{FOR_EVER}for _ in range(3):\n    trained()\n    asyncio.run(wait())", "None"),
    "lock": ("trained(); threading.Event().wait()", "None"),
    "batch named input": ("input = time\ntrained(); input.sleep(99)", "None"),
    "wait for a dead thread": (f"import queue\n{IN_A_THREAD}queue.Queue().get()", "None"),
}


@pytest.fixture
def seen(tmp_path, monkeypatch):
    (tmp_path / "observer.py").write_text(OBSERVER)
    (file := tmp_path / "seen").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEEN", str(file))
    monkeypatch.setenv("HOME", str(tmp_path))

    def settles_on(expected, seconds=60):
        file.write_text("")
        eventually(lambda: file.read_text().split()[-5:] == [expected] * 5, file.read_text, seconds)

    return settles_on


@pytest.fixture
def python():
    with ExitStack() as stack:

        def start(program, *flags):
            terminal, its_end = os.openpty()
            command = [sys.executable, *flags, "-c", f"from observer import *\n{program}"]
            process = subprocess.Popen(command, stdin=its_end, stdout=its_end)
            for step in (lambda: os.close(terminal), lambda: os.close(its_end), process.wait, process.terminate):
                stack.callback(step)
            return terminal

        yield start


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_a_program_waits_for(name, seen, python):
    program, expected = PROGRAMS[name]
    python(program)
    seen(expected)


def test_python_s_own_prompt_waits_for_its_user_but_a_statement_may_hang(seen, python):
    terminal = python("trained()", "-i")
    seen("user")
    os.write(terminal, b"threading.Event().wait()\r")
    seen("None")


def test_a_kernel_waits_for_its_user_but_a_cell_may_hang(seen, tmp_path):
    kernel = KernelManager(transport="ipc", ip="kernel")
    kernel.start_kernel()
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        client.execute("from observer import *; trained()")
        seen("user")
        client.execute("input(); threading.Event().wait()")
        client.get_stdin_msg(timeout=60)
        seen("user")
        client.input("")
        seen("None")
    finally:
        with suppress(RuntimeError):
            client.stop_channels()
        kernel.shutdown_kernel(now=True)


@on_loopback_only
@pytest.mark.long
@pytest.mark.parametrize(("method", "options"), [("def", ""), ("async def", ""), ("def", "max_concurrency=2")])
def test_an_idle_ray_actor_waits_for_requests(method, options, seen, python, tmp_path, monkeypatch):
    # With a count of TPUs, and a file that names the provider, Ray asks no cloud's metadata address for either.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    for name, value in RAY_VARIABLES.items():
        monkeypatch.setenv(name, value)
    python(
        "import ray\n"
        "ray.init('local', num_cpus=1, resources={'TPU': 0}, include_dashboard=False, object_store_memory=80 << 20)\n"
        f"class Actor:\n    {method} train(self): import observer; observer.trained()\n"
        f"actor = ray.remote(Actor).options({options}).remote(); ray.get(actor.train.remote()); time.sleep(300)"
    )
    seen("requests", seconds=120)
