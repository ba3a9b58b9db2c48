"""A real leak under `rankscope run --watch`."""

from tests.e2e.launcher import python
from tests.e2e.test_run_watch import run_to_its_end

LEAKS_FILES = """
import os, resource, time, torch
resource.setrlimit(resource.RLIMIT_NOFILE, (870, 870))
optimizer, kept = torch.optim.SGD([torch.ones(1)], lr=1), []
began = time.monotonic()
while True:
    kept += [open(os.devnull) for _ in range(round(30 * (time.monotonic() - began)) - len(kept))]
    optimizer.step(); time.sleep(0.09)
"""


def test_a_leak_is_told_before_its_limit_and_the_crash_refers_to_it(tmp_path):
    crash, growth = run_to_its_end(tmp_path, python(LEAKS_FILES)).incidents
    assert (growth["type"], growth["growth"]["resource"]) == ("MemoryGrowth", "OpenFiles")
    assert 15 < growth["growth"]["perSecond"] < 35 and "its limit of open files in about" in growth["verdict"]
    assert crash["fault"] == "Limit" and "had grown by" in crash["verdict"]
