"""Run the CPU workloads under `traceml run`, plant the same faults, and store what TraceML says of each.

TraceML reads no traces, so the jobs run again, without the probe. It diagnoses a whole run. One run serves many cases
here, so its own summary pipeline is given each case's steps.
"""

import importlib.util
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from bench.accuracy.cores import taking_turns
from bench.accuracy.plan import Planned, Suite, Workload, cases_of
from bench.accuracy.running import OFFLINE, RunningJob
from bench.local import QUIET, Job
from rankscope.records.analysis import Cause, Finding, FindingType
from tests.ports import free_port
from tests.waiting import eventually

TYPES = ("Straggler", "InputBound", "HostBound")  # It has no verdict for the others.
_MIN_STEPS = 20  # It is confident from this many on.
# Its other verdicts, such as COMPUTE_BOUND and BALANCED, report no loss.
_MEANINGS = {
    "INPUT_STRAGGLER": (FindingType.STRAGGLER, Cause.DATA_LOADING),
    "COMPUTE_STRAGGLER": (FindingType.STRAGGLER, Cause.COMPUTE),
    "STRAGGLER": (FindingType.STRAGGLER, Cause.UNKNOWN),
    "INPUT_BOUND": (FindingType.INPUT_BOUND, None),
    "RESIDUAL_HEAVY": (FindingType.HOST_BOUND, None),
}


class Issue(msgspec.Struct):
    kind: str
    ranks: list[int]
    score: float | None
    summary: str


def _file(root: Path, case: str) -> Path:
    return root / "traceml" / f"{case}.json"


def findings_of(folder: Path) -> list[Finding] | None:
    """Its primary diagnosis comes first. None if it was not run on this case."""
    if not (file := _file(folder.parent, folder.name)).exists():
        return None
    findings = []
    for issue in msgspec.json.decode(file.read_bytes(), type=list[Issue]):
        if issue.kind in _MEANINGS:
            kind, cause = _MEANINGS[issue.kind]
            rank = issue.ranks[0] if kind is FindingType.STRAGGLER else None
            findings.append(Finding(kind, issue.summary, "", "", issue.score, cause, rank))
    return findings


def _issues(database: Path, steps: range) -> list[Issue] | None:
    """None until all ranks' figures for these steps have arrived."""
    from traceml_ai.step_time.model import StepTimeLoadRequest
    from traceml_ai.step_time.pipeline import StepTimePipeline
    from traceml_ai.step_time.sqlite import SQLiteStepTimeRepository

    with closing(sqlite3.connect(database)) as connection:
        arrived = "SELECT MIN(last) FROM (SELECT MAX(step) AS last FROM step_time_samples GROUP BY global_rank)"
        if (connection.execute(arrived).fetchone()[0] or 0) < steps[-1]:
            return None
        pipeline = StepTimePipeline(SQLiteStepTimeRepository(connection), profile="summary")
        result = pipeline.run(StepTimeLoadRequest(start_step=steps[0], end_step=steps[-1])).diagnosis
    issues = [Issue(one.kind, list(one.ranks), one.score, one.summary) for one in result.issues]
    return sorted(issues, key=lambda issue: issue.kind != result.primary.kind)


@contextmanager
def _running(folder: Path, suite: Suite, workload: Workload) -> Iterator[RunningJob]:
    script = importlib.util.find_spec(f"{suite.package}.{workload.name}").origin
    options = {"mode": "summary", "logs-dir": folder / "logs", "nproc-per-node": workload.ranks}
    options |= {"master-addr": "127.0.0.1", "master-port": free_port(), "aggregator-port": free_port()}
    options |= {"history-retention": "24h"}
    command = [sys.executable, "-c", "from traceml_ai.launcher.cli import main; main()", "run", script]
    variables = {"ACCURACY_FOLDER": str(folder), "ACCURACY_TRACEML": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    job = RunningJob(folder, suite, workload, lambda: "" if launcher.process.poll() is None else launcher.stderr or "?")
    command += [f"--{name}={value}" for name, value in options.items()]
    launcher = Job(command, os.environ | QUIET | OFFLINE | variables, folder / "launcher")
    try:
        job.warm_up()
        with taking_turns(job.pids):
            yield job
    finally:
        launcher.kill()


def _run_workload(
    suite: Suite, workload: Workload, planned: list[Planned], root: Path, seconds: float
) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, _running(Path(folder), suite, workload) as job:
        yield f"{workload.name} has started"
        database, waiting = next(Path(folder).glob("logs/*/aggregator/telemetry")), {}

        def store_arrived() -> bool:
            for name, steps in list(waiting.items()):
                if (issues := _issues(database, steps)) is not None:
                    _file(root, name).write_bytes(msgspec.json.encode(issues))
                    del waiting[name]
            return not waiting

        for case in planned:
            job.plant(case)
            job.settle(case)
            first = job.step + 2  # It counts from 1.
            time.sleep(seconds)
            waiting[case.name] = steps = range(first, max(job.step + 1, first + _MIN_STEPS))
            job.await_step(steps[-1])
            store_arrived()
            yield case.name
        eventually(store_arrived, "TraceML's figures", every=0.5)


def run(suite: Suite, root: Path, seed: int, seconds: float) -> Iterator[str]:
    """Yields a line on its progress after each start of a job and each case. It does not support pipelines."""
    (root / "traceml").mkdir(parents=True, exist_ok=True)
    for workload, planned in cases_of(suite, seed).items():
        chosen = [case for case in planned if not case.fault or case.fault.type in TYPES]
        missing = [case for case in chosen if not _file(root, case.name).exists()]
        if missing and "stage" not in workload.sites:
            yield from _run_workload(suite, workload, missing, root, seconds)
