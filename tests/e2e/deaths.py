"""A job for any launcher, whose rank 1 dies in each of three ways."""

import json

import pytest

from rankscope.analysis.job import load_job

each_death = pytest.mark.parametrize(
    ("line", "reason", "code"),
    [("{}['label']", "Exception", 1), ("sys.exit(7)", "ExitCode", 7), ("ctypes.string_at(0)", "Signal", -11)],
    ids=["raise", "exit", "segfault"],
)
_JOB = """
import ctypes, resource, sys, time, torch, torch.distributed as dist
def die():
    {line}
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
dist.init_process_group("gloo")
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
for step in range(10_000):
    if (dist.get_rank(), step) == (1, 60):
        die()
    dist.all_reduce(torch.ones(1))
    optimizer.step()
    time.sleep(0.05)
"""


def write_the_job(folder, line):
    (folder / "dies.py").write_text(_JOB.format(line=line))
    return folder / "dies.py"


def assert_rank_1_is_named(out, log, reason, code):
    """By the watch, which has each rank's exit code, and by the launcher's log alone."""
    [file] = out.glob("incidents/*/incident.json")
    stored = json.loads(file.read_text())
    crash = stored["incident"]
    assert (crash["rank"], crash["reason"], crash["where"]["function"]) == (1, reason, "die"), crash
    codes = {rank["ending"]["rank"]: rank["ending"].get("exitCode") for rank in stored["ended"]}
    assert codes in ({0: 1, 1: code}, {0: -15, 1: code}), codes
    assert [finding.rank for finding in load_job([log]).analyse().findings] == [1], log.read_text()
