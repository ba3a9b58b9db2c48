"""Real NaNs under `rankscope run --watch`."""

import pytest

from bench.watch.running import moment
from tests.e2e.launcher import torchrun
from tests.e2e.test_run_watch import run_to_its_end

JOB = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer, scaler = torch.optim.Adam(model.parameters(), fused={fused}), torch.amp.GradScaler("cpu")
for step in range(180):  # a report and a pulse must tell of the recovery before the job ends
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
