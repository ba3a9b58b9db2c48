from dataclasses import replace

import pytest

from rankscope.records.protocol import Plan
from rankscope_sidecar.collectors.torch.request_state import ProcessSnapshot, RequestResult, result_of

BY_TIME = Plan("run", start=100, seconds=5, warmup=2, collectors={})
BY_STEPS = Plan("run", start=100, seconds=300, warmup=2, collectors={}, steps=5)
COLLECTING = ProcessSnapshot(True, False, 0, 98, alive=True, last_poll=101, idle=False, idle_since=None, interval=1)
WAITING = {"idle": True, "partial_bytes": None}


@pytest.mark.parametrize(
    ("plan", "change", "now", "expected"),
    [
        (BY_TIME, {}, 110, None),
        (BY_TIME, {"whole": True, "alive": False}, 110, RequestResult.WHOLE),
        (BY_TIME, {"alive": False}, 102, RequestResult.GONE),
        (BY_TIME, {"taken": False}, 98, None),
        (BY_TIME, {"taken": False}, 100, RequestResult.BUSY),
        (BY_TIME, WAITING | {"taken": False}, 100, RequestResult.LATE),
        (BY_TIME, WAITING | {"last_poll": 97}, 97, None),
        (BY_TIME, WAITING | {"last_poll": 102, "partial_bytes": 0}, 102, RequestResult.LATE),
        (BY_TIME, {"idle": True, "idle_since": 101}, 102, None),
        (BY_TIME, {"idle": True, "idle_since": 101, "last_poll": 104}, 104, RequestResult.INTERRUPTED),
        (BY_TIME, {}, 406, RequestResult.STUCK),
        (BY_TIME, {"partial_bytes": 10**9, "partial_changed": 400}, 406, None),
        (BY_STEPS, WAITING, 159, None),
        (BY_STEPS, WAITING, 161, RequestResult.NO_STEP),
        (BY_STEPS, {"idle": True, "partial_changed": 102, "last_poll": 103}, 103, None),
        (BY_STEPS, {"idle": True, "partial_changed": 102, "last_poll": 105}, 105, RequestResult.LATE),
        (BY_STEPS, {}, 399, None),
        (BY_STEPS, {}, 401, RequestResult.STUCK),
    ],
)
def test_results(plan, change, now, expected):
    assert result_of(replace(COLLECTING, **change), plan, 100, now) is expected
