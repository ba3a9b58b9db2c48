import gzip

import pytest

from rankscope.trace.scan import TraceScan, scan
from tests.shared import TRACES, needs_traces

STEP = b'{"ph": "X",\n "cat": "user_annotation",\n "name": "Optimizer.step#SGD.step", "ts": 1, "dur": 1},'
TRACE = (
    b'{"deviceProperties": [{"id": 0}], "baseTimeNanoseconds": 2000000000, "traceEvents": ['
    + STEP * 3
    + STEP.replace(b"user_", b"gpu_user_")
    + b'{"name": "Record Window End", "pid": "", "ts": 3000000.5}],'
    + b'"distributedInfo": {"backend": "nccl", "rank": 12, "world_size": 128, "pg_config": [{"rank": 1}]}}'
)


@pytest.mark.parametrize("size", [1, 7, 100, 10000])
def test_it_does_not_matter_where_the_chunks_end(size):
    found = scan(TRACE[offset : offset + size] for offset in range(0, len(TRACE), size))
    assert found == TraceScan(
        True, True, gpu=True, kernels=False, steps=3, rank=12, world_size=128, ended=5, whole=True
    )


def test_a_cut_off_trace_with_bad_bytes():
    found = scan([TRACE[:250] + b"\xff\x01\\"])
    assert (found.training, found.whole, found.rank) == (True, False, None)


@needs_traces
def test_a_real_gpu_trace():
    found = scan([gzip.decompress((TRACES / "two-of-128-ranks/rank-1.json.gz").read_bytes())])
    assert (found.rank, found.world_size, found.kernels, found.training) == (1, 128, True, True)
