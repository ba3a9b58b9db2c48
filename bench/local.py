"""A job with the probe and a sidecar, on this machine and with no controller, which can be captured again and again."""

import asyncio
import gzip
import hashlib
import io
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rankscope import payloads
from rankscope.api.collectors import Collectors
from rankscope.api.spec import Window
from rankscope.payloads import probe
from rankscope.records.protocol import Plan, trace_name
from rankscope.run.decisions import plan, steps
from rankscope.trace.summarise import summarise
from rankscope_sidecar import trainers
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.torch import collect, probe_evidence
from rankscope_sidecar.kineto.daemon import KinetoDaemon
from rankscope_sidecar.probes.server import ProbeServer
from tests.ports import free_port
from tests.waiting import eventually

QUIET = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
PYTHON = os.environ.get("TRAINER_PYTHON", sys.executable)  # that runs the jobs
_runs = itertools.count()


def torchrun(ranks):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address]


class Job:
    def __init__(self, command, variables, logs):
        self._out, self._err = Path(f"{logs}.out"), Path(f"{logs}.err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(command, env=variables, stdout=out, stderr=err, start_new_session=True)

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def await_text(self, text, times=1):
        eventually(lambda: self.stdout.count(text) >= times, lambda: f"{text!r} in:\n{self.stdout}{self.stderr}")

    def wait(self, seconds=90):
        return self.process.wait(seconds)

    def kill(self):
        self.process.terminate()  # torchrun's ranks have sessions of their own, and it ends them
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@dataclass
class Captured:
    """Also the bucket of its run."""

    plan: Plan
    stored: dict = field(default_factory=dict)
    uploads: list = field(default_factory=list)
    result: object = None
    future: object = None

    async def send(self, name, source):
        self.stored[name] = data = b"".join(source())
        return len(data), hashlib.sha256(data).hexdigest()

    def wait(self, seconds=180):
        self.result = self.future.result(seconds)
        return self

    @property
    def outcomes(self):
        return [problem.outcome for problem in self.result.problems]

    @property
    def told(self):
        return " ".join([*(problem.detail for problem in self.result.problems), *self.result.warnings])

    @property
    def methods(self):
        return {upload.method for upload in self.uploads if upload.method}

    def raw_traces(self):
        ordered = sorted(self.result.trainers, key=lambda trainer: trainer.rank or 0)
        names = (trace_name(one.container, one.pid, is_of_xla) for one in ordered for is_of_xla in (False, True))
        return [self.stored[name] for name in names if name in self.stored]

    @property
    def traces(self):
        return [json.loads(gzip.decompress(trace)) for trace in self.raw_traces()]

    @property
    def summaries(self):
        return [summarise(io.BytesIO(trace)) for trace in self.raw_traces()]

    @property
    def evidence(self):
        return sorted(json.loads(self.stored["probe.json"])["processes"], key=lambda one: one["rank"] or 0)


class Site:
    def __init__(self, with_sidecar=True):
        self.root = Path(tempfile.mkdtemp(prefix="rs-", dir="/tmp"))  # a socket's path must be short
        self.folder = self.root / "c0"
        self.folder.mkdir()
        probe.install(self.folder, for_any_user=False)
        self._with_sidecar = with_sidecar
        self._jobs, self._captures = [], []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._kineto = None

    def __enter__(self):
        self._thread.start()
        if self._with_sidecar:
            self.start_sidecar()
        return self

    def __exit__(self, *_):
        for job in self._jobs:
            job.kill()
        for future in self._captures:
            future.cancel()
        self.stop_sidecar()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        shutil.rmtree(self.root)

    def start_sidecar(self):
        folders = {"trainer": str(self.folder)}
        self._kineto, self.probes = KinetoDaemon(folders), ProbeServer(folders)
        self._kineto.start()
        self._serving = asyncio.run_coroutine_threadsafe(self.probes.serve(), self._loop)

    def stop_sidecar(self):
        if self._kineto:
            self._kineto.stop()
            self._serving.cancel()
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop).result()
            self._kineto = None

    def variables(self, early=False):
        """What the webhook gives a container."""
        root = self.folder / payloads.PROBE
        ours = payloads.kineto_variables(str(self.folder), str(root / "kineto.conf"))
        held = [name for name in ours if not (early and name == "KINETO_USE_DAEMON")]
        return ours | {"PYTHONPATH": str(root), payloads.OUR_VARIABLES: " ".join(held)}

    def start(self, *arguments, python=PYTHON, prepared=True, early=False, **variables):
        variables = os.environ | QUIET | (self.variables(early) if prepared else {}) | variables
        self._jobs.append(Job([python, *map(str, arguments)], variables, self.root / str(len(self._jobs))))
        return self._jobs[-1]

    @property
    def state(self):
        return trainers.state(self._kineto, self.probes)

    def await_trainers(self, count=1, steps=5):
        def ready():
            return sum((process.step or 0) >= steps for process in self.state.processes) >= count

        eventually(ready, lambda: f"{count} trainers in {self.state}:\n{self._jobs[-1].stderr[-3000:]}")

    def begin(self, options=None, automatic=False, **window):
        """Plan it as the controller would. The keywords are those of spec.window."""
        window, states = Window.model_validate({"warmup": "0s"} | window), [self.state]
        lead = plan.lead(window, states, 0)
        captured = Captured(
            Plan(
                run=f"run-{next(_runs)}",
                start=time.time() + lead,
                seconds=window.seconds,
                warmup=0,
                collectors=Collectors.model_validate({"torch": options or {}}).chosen(),
                steps=window.steps,
                first_step=steps.first_step(window, states, lead),
                stretch_seconds=steps.stretch_seconds(window, states),
                memory_bytes=steps.memory_bytes(window, automatic),
                is_automatic=automatic,
            )
        )
        nothing = {"window_closed": lambda at: None, "alive": lambda: asyncio.sleep(0), "save": lambda: None}
        parts = {"kineto": self._kineto, "probes": self.probes, "uploader": captured, "uploads": captured.uploads}
        capture = Capture(
            "torch", captured.plan, captured.plan.start, terminating=asyncio.Event(), notes={}, **nothing, **parts
        )
        captured.future = asyncio.run_coroutine_threadsafe(collect(capture), self._loop)
        self._captures.append(captured.future)
        return captured

    def capture(self, options=None, **window):
        return self.begin(options, **window).wait()

    def await_recording(self, captured, processes=1):
        def recording():
            journals = self.folder.glob(f"*{captured.plan.run}_*.probe.tmp")
            return (
                sum(len(probe_evidence.read((str(self.folder), one.name)).steps) > 1 for one in journals) >= processes
            )

        eventually(recording, lambda: f"the window to open: {captured.future}")
