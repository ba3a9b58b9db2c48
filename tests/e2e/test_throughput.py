"""Real batches under `rankscope run`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import rankscope
from tests.e2e.launcher import python
from tests.e2e.test_run_watch import run_to_its_end

JOB = """
import time, torch
model = torch.nn.Embedding(4, 1)
optimizer, began = torch.optim.SGD(model.parameters(), lr=0.1), time.monotonic()
for batch in torch.utils.data.DataLoader([{{"input_ids": torch.ones(10, dtype=int)}}] * 99999, batch_size={batch}):
    model(batch["input_ids"]).sum().backward()
    time.sleep({seconds})
    optimizer.step()
    if time.monotonic() > began + 10:
        break
"""


def test_a_longer_step_with_a_larger_batch_is_a_gain(tmp_path):
    def run(name, batch, seconds, *flags):
        (tmp_path / name).mkdir()
        return run_to_its_end(tmp_path / name, python(JOB.format(batch=batch, seconds=seconds)), flags)

    window = "--delay=0s", "--warmup=1s", "--duration=3s"
    cases = ("small", 16, 0.1, *window), ("large", 128, 0.2, *window)
    with ThreadPoolExecutor() as pool:
        small, large = pool.map(lambda case: run(*case), cases)
    found = rankscope.compare(small.out, large.out)
    assert found.verdict.startswith("no regression: the step is") and "tokens a second; that is a gain" in found.verdict
    rates = found.comparison.throughput
    assert (rates.before, rates.after) == pytest.approx((1600, 6400), rel=0.2)
    assert "samples and" in large.stderr
