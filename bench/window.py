"""How soon after `kubectl apply` the window opens, and how closely together the ranks start.

Runs 2 pods of 2 real DDP ranks in the sandbox, and captures them again and again. A rank's start is the start of the
"PyTorch Profiler" span that Kineto writes into its trace when it begins to collect.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from rankscope_sandbox.cluster import Sandbox
from tests.e2e.tenant import Tenant

WARMUP_SECONDS = 2


def collection_start(trace: dict) -> float:
    span = next(event for event in trace["traceEvents"] if event.get("name", "").startswith("PyTorch Profiler"))
    return trace["baseTimeNanoseconds"] / 1e9 + span["ts"] / 1e6


def spread(values: list[float]) -> dict[str, float]:
    return {"median": round(statistics.median(values), 3), "worst": round(max(values), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    delays, skews = [], []
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        tenant = Tenant(sandbox)
        tenant.await_training(*tenant.job("train", pods=2, ranks=2))
        target = {"workload": {"kind": "Job", "name": "train"}}
        window = {"duration": "1s", "warmup": f"{WARMUP_SECONDS}s", "delay": "0s"}
        for run in range(runs):
            applied = time.time()  # before kubectl starts
            tenant.apply(tenant.session_object(f"run-{run}", target, window))
            starts = list(map(collection_start, tenant.traces(tenant.await_end(f"run-{run}")).values()))
            assert len(starts) == 4
            delays.append(max(starts) - applied - WARMUP_SECONDS)
            skews.append((max(starts) - min(starts)) * 1000)
    beyond = spread(delays) | {"first": round(delays[0], 3)}  # the first capture also starts Kineto
    print(json.dumps({"runs": runs, "secondsBeyondWarmup": beyond, "startSkewMs": spread(skews)}, indent=1))


if __name__ == "__main__":
    main()
