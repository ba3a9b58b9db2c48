"""Real NaNs under `rankscope run --watch`."""

import pytest

from bench.watch.running import moment
from tests.e2e.launcher import python, torchrun
from tests.e2e.test_run_watch import run_to_its_end

JOB = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer, scaler = torch.optim.Adam(model.parameters(), fused={fused}), torch.amp.GradScaler("cpu")
for step in range(125):
    if step in (50, 120) and dist.get_rank() == 1:
        print(time.time(), file=open("times", "a"), flush=True)
    is_bad = 50 <= step < 120 and dist.get_rank() == 1
    scaler.scale(model(torch.full((2, 4), float("nan") if is_bad else 1.0)).mean()).backward()
    time.sleep(0.1)
    scaler.step(optimizer); scaler.update(); optimizer.zero_grad()
dist.destroy_process_group()
"""


@pytest.mark.parametrize("fused", [False, pytest.param(True, marks=pytest.mark.long)])
def test_skipped_updates_are_told_with_their_rank_their_start_and_their_end(tmp_path, fused):
    (tmp_path / "job.py").write_text(JOB.format(fused=fused))
    [incident] = run_to_its_end(tmp_path, [*torchrun(2)[:-1], "job.py"]).incidents
    assert (incident["reason"], incident["rank"], incident["resolution"]) == ("SkippedUpdates", 1, "Recovered")
    times = list(map(float, (tmp_path / "times").read_text().split()))
    assert [moment(incident["start"]), moment(incident["end"])] == pytest.approx(times, abs=0.5)
    assert "since step 50;" in incident["verdict"]


SKIPS = """
import time, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

def evaluate():
    for _ in range(70):
        model(torch.ones(4)); time.sleep(0.1)

for step in range(133):
    if step in (40, 130):
        print(time.time(), file=open("times", "a"), flush=True)
    if step == 20 and {evaluates}:
        evaluate()
    loss = model(torch.full((4,), float("nan") if 40 <= step < 130 else 1.0))
    if loss.isfinite():
        loss.backward(); time.sleep(0.1)
    else:
        time.sleep(0.1); {then}
    optimizer.step(); optimizer.zero_grad()
"""


@pytest.mark.parametrize(
    ("then", "evaluates"), [("continue", False), pytest.param("pass", True, marks=pytest.mark.long)]
)
def test_skipped_backward_passes_are_told_and_an_evaluation_with_autograd_on_is_not(tmp_path, then, evaluates):
    run = run_to_its_end(tmp_path, python(SKIPS.format(then=then, evaluates=evaluates)))
    [incident], [job] = run.incidents, run.status["jobs"]
    assert (incident["reason"], incident["resolution"]) == ("SkippedBackward", "Recovered")
    began, ended = map(float, (tmp_path / "times").read_text().split())
    assert [moment(incident["start"]), moment(incident["end"])] == pytest.approx([began, ended], abs=0.5)
    assert "since step 40," in incident["verdict"] and job["time"]["Redone"] == pytest.approx(ended - began, abs=1.5)
