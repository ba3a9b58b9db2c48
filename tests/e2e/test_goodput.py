"""The ledger of a real job, against its own clock."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from tests.e2e.launcher import Launcher, torchrun


@pytest.mark.parametrize("thread", ["main", pytest.param("other", marks=pytest.mark.long)])
def test_a_job_that_evaluates_saves_and_is_killed(tmp_path, thread):
    (tmp_path / "out").mkdir()
    earlier = json.dumps({"formatVersion": 1, "timeSince": "2020-01-01T00:00:00Z"})
    (tmp_path / "out/job.json").write_text(earlier)
    command = [*torchrun(1, "--max-restarts=1")[:-1], Path(__file__).with_name("phased_job.py"), thread]
    run = Launcher(tmp_path, "job", command, ("--watch",), "out")
    try:
        assert run.process.wait(240) == 0, run.stderr
    finally:
        run.kill()
    own = defaultdict(float)
    for part, seconds in map(str.split, run.stdout.splitlines()):
        own[part] += float(seconds)
    report = json.loads((run.out / "job.json").read_text())
    # The steps since the probe's last report die with the rank, and count as Other.
    assert own["Redone"] - 2.5 < report["time"].get("Redone", 0) < own.pop("Redone") + 1, report["time"]
    assert {part: report["time"].get(part) for part in own} == pytest.approx(own, abs=1.5), report["time"]
    assert [report["lines"][part]["function"] for part in ("Evaluating", "Checkpointing")] == ["first", "second"]
    assert report["restarts"][0]["incident"] == report["incidents"][0]["id"] and report["checkpoints"]["count"] == 1
    assert "Goodput " in run.stderr and "Goodput " in (run.out / "report.html").read_text()
    assert [file.read_text() for file in run.out.glob("earlier/*/job.json")] == [earlier]
