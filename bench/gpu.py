"""Whether the probe is right and harmless on a GPU, and what it costs there: python bench/gpu.py

It runs the checks of `rankscope doctor --gpu`, plants each fault that one GPU allows and each reason of an Inefficiency
but Throttled, and measures watching and capturing. It needs one GPU, torch, pytest, psutil and the extra `run`, but no
cluster or network. It prints each result as it comes, and exits with 1 if a check fails or the time runs out. With
--device pretend, what only a real GPU can answer is reported as not run.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench import gpu_captures as captures
from bench import gpu_watching as watching
from bench.local import PYTHON, QUIET, Site
from rankscope_cli.doctor import gpu as doctor
from rankscope_cli.doctor.gpu.trial import Setup
from rankscope_cli.doctor.model import Check, Result
from tests.fakes.nvml import FakeNvml

NOT_RUN = "Not run: it needs a real GPU."
NO_JAX = Check("jax", Result.SKIPPED, "Not run: it needs JAX.")
ONLY_REAL = {
    "speed",
    "cost",
    "compile replays",
}  # Their code runs on the pretend GPU, where their answer means nothing.
ENDING_SECONDS = 12
SAVED = ("*.pt.trace.json.gz", "probe.json", "analysis.json", "watch.json", "incident.json", "facts.json", "log")
MAX_SAVED_BYTES = 2 << 20


class Task(NamedTuple):
    name: str
    run: Callable[[Setup, dict], Iterator[Check]] | None  # None if it cannot run here
    seconds: float = 60
    group: str = ""  # Neighbours of one group may share the GPU. A task with none has it alone.


def tasks(is_real, seconds):
    """Those that tell the most come first, in case the time runs out."""

    def at_a_site(name, check, *arguments, needs_a_gpu=True, group="", **variables):
        def run(setup, machine):
            with Site() as site:
                figures = check(site, "cuda" if is_real else "cpu", *arguments, **variables)
            yield Check(name, Result.OK, ("" if is_real else "On CPUs: ") + json.dumps(figures))

        return Task(name, run if is_real or not needs_a_gpu else None, 90 if group else 60, group)

    def fault(name, group):
        return Task(name, partial(watching.check_a_fault, name=name), 120, group)

    anywhere = {"needs_a_gpu": False, "group": "untimed"}
    return [
        Task("capture", doctor.check_a_capture, 100),
        Task("graph", doctor.check_a_graph, 100),
        Task("compile", watching.check_compilation, 150, group="untimed"),
        *(fault(name, "untimed") for name in ("stuck kernel", "stuck host", "out of memory", "assertion")),
        *(at_a_site(method, captures.check_a_method, method, **anywhere) for method in captures.METHODS),
        at_a_site("two ranks", captures.check_two_ranks, **anywhere),
        at_a_site("jax", captures.check_jax, **anywhere) if find_spec("jax") else Task("jax", lambda *_: [NO_JAX]),
        at_a_site("visible devices", captures.check_visible_devices, group="untimed"),
        at_a_site("no context", captures.check_no_context, group="untimed"),
        *(fault(name, "sleeping") for name in ("slow loader", "slow host")),
        fault("slow kernels", ""),
        Task("cost", watching.check_the_cost, 90),
        at_a_site("step", captures.step_times, seconds, needs_a_gpu=False),
        at_a_site("step, graphs", captures.step_times, seconds, GRAPHS="1"),
        *(at_a_site(reason or "healthy", captures.check_a_reason, reason) for reason in ("", *captures.REASONS)),
        at_a_site("step, no teardown", captures.step_times, seconds, TEARDOWN_CUPTI="0"),
    ]


def _in_a_child(task, setup, machine, pipe):
    try:
        for check in task.run(setup, machine):
            pipe.send(check)
    except Exception as error:
        pipe.send(Check(f"{task.name} (error)", Result.FAILED, f"{type(error).__name__}: {error}"))


def run_all(waiting, setup, machine, at_once, deadline):
    """Each task has a process of its own, so that it can be stopped when its time is up."""
    running, forking = {}, multiprocessing.get_context("fork")

    def has_room(task):
        return len(running) < at_once and all(
            task.group and task.group == other.group for other, *_ in running.values()
        )

    def end(pipe):
        process = running.pop(pipe)[1]
        process.join(ENDING_SECONDS)
        process.kill()
        return process.exitcode

    try:
        while waiting or running:
            while waiting and has_room(waiting[0]):
                task, now = waiting.pop(0), time.monotonic()
                if task.run is None:
                    yield Check(task.name, Result.SKIPPED, NOT_RUN)
                elif now > deadline:
                    yield Check(
                        f"{task.name} (late)", Result.FAILED, f"Not run: the time is up. Use --only '{task.name}'."
                    )
                else:
                    reader, writer = forking.Pipe(duplex=False)
                    (process := forking.Process(target=_in_a_child, args=(task, setup, machine, writer))).start()
                    writer.close()
                    running[reader] = task, process, min(now + task.seconds, deadline)
            for pipe in wait(list(running), 0.5) if running else ():
                name = running[pipe][0].name
                try:
                    yield pipe.recv()
                except EOFError:
                    if (code := end(pipe)) != 0:
                        yield Check(f"{name} (error)", Result.FAILED, f"Its process ended with code {code}.")
            late = {pipe: entry for pipe, entry in running.items() if time.monotonic() > entry[2]}
            for _, process, _ in late.values():
                process.terminate()
            for pipe, (task, _, _) in late.items():
                end(pipe)
                yield Check(f"{task.name} (late)", Result.FAILED, "It was stopped, since its time was up.")
    finally:
        for _, process, _ in running.values():
            process.terminate()


def save(scratch, folder):
    for path in (path for pattern in SAVED for path in scratch.rglob(pattern)):
        with suppress(FileNotFoundError):  # A run that was stopped may still be tidying up.
            if path.stat().st_size <= MAX_SAVED_BYTES:
                (target := folder / path.relative_to(scratch)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target)


def pretend_setup(folder, **variables):
    nvml = FakeNvml(folder / "nvml", gpus=2).environment
    return Setup(folder, PYTHON, Path(__file__).with_name("gpu_pretend_job.py"), QUIET | nvml | variables)


def main():
    names = [task.name for task in tasks(True, 0)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "pretend"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help="; ".join(names))
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep results.json, small traces and readings there")
    parser.add_argument("--seconds", type=float, default=3, help="for each of the three step times")
    parser.add_argument("--limit", type=float, default=720, metavar="SECONDS", help="for all the checks together")
    given, began = parser.parse_args(), time.monotonic()
    is_real, results = given.device == "cuda", []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Each task inherits it, and so ends its jobs.
    if given.save:
        given.save.mkdir(parents=True, exist_ok=True)

    def tell(check):
        if not is_real and check.name in ONLY_REAL:
            check = replace(check, result=Result.SKIPPED, message=f"{NOT_RUN} On the pretend one: {check.message}")
        results.append(check)
        print(f"{time.monotonic() - began:4.0f} s {check.result:<8}{check.name:<18}{check.message}", flush=True)
        if given.save:
            document = {"device": given.device, "machine": machine, "checks": list(map(asdict, results))}
            (given.save / "results.json").write_text(json.dumps(document, indent=1))

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        setup = Setup(Path(scratch), PYTHON, variables=QUIET) if is_real else pretend_setup(Path(scratch))
        found, machine = doctor.find_the_gpu(setup)
        tell(found if is_real else replace(found, message=f"{found.message} This GPU is the pretend one."))
        if found.result is not Result.OK:
            sys.exit("Add --device pretend to run what can be run without a GPU.")
        chosen = [task for task in tasks(is_real, given.seconds) if task.name in given.only]
        try:
            for check in run_all(
                chosen, setup, machine, max(1, len(os.sched_getaffinity(0)) // 2), began + given.limit
            ):
                tell(check)
        finally:
            if given.save:
                save(Path(scratch), given.save)
    print(", ".join(f"{sum(check.result is result for check in results)} {result}" for result in Result))
    sys.exit(any(check.result is Result.FAILED for check in results))


if __name__ == "__main__":
    main()
