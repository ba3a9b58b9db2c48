"""What an idle sidecar costs beside 8 real trainers: before any capture, after one, and under a watch.

Memory is summed over all of the sidecar's processes. PSS divides a shared page among its users, and in the sandbox the
trainers and the operator use the same Python and libraries, which they would not from images of their own. So it is
flattered here. RSS errs the other way: it counts the pages that the sidecar's own processes share twice.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import psutil

from rankscope_sandbox.cluster import Sandbox
from tests.e2e.tenant import Tenant, trainer_container
from tests.waiting import eventually

PROCESSES = 8
MIB = 1 << 20


def family(first: psutil.Process) -> list[psutil.Process]:
    return [first, *first.children(recursive=True)]


def cpu_seconds(first: psutil.Process) -> float:
    """Children that have ended are included."""
    return sum(sum(process.cpu_times()[:4]) for process in family(first))


def measure(first: psutil.Process, seconds: float) -> dict[str, float]:
    used, began = cpu_seconds(first), time.monotonic()
    time.sleep(seconds)
    share = (cpu_seconds(first) - used) / (time.monotonic() - began)
    memory = [process.memory_full_info() for process in family(first)]
    sizes = {
        f"{kind}MiB": round(sum(getattr(each, kind) for each in memory) / MIB, 1) for kind in ("pss", "rss", "uss")
    }
    return {"processes": len(memory), **sizes, "percentOfACore": round(100 * share, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="the length of each measurement")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        tenant = Tenant(sandbox)
        script = "".join(f"RANK={rank} python /app/trainer.py & " for rank in range(PROCESSES)) + "wait"
        tenant.pod("train", trainer_container(command=["sh", "-c", script]))
        eventually(lambda: len(list(tenant.control("train").glob("step-*"))) == PROCESSES, "all to train", 180)
        eventually(lambda: "Connected" in sandbox.logs(tenant.name, "train", "rankscope"), "the sidecar to connect")
        sidecar = psutil.Process(sandbox.container_pid(tenant.name, "train", "rankscope"))
        before = measure(sidecar, seconds)
        assert tenant.succeed("once", window={"duration": "5s", "delay": "0s"})["ranks"] == PROCESSES
        after = measure(sidecar, seconds)
        tenant.watch("all")
        tenant.await_watch("all", lambda status: status.get("jobCount"))
        watched = measure(sidecar, seconds)
    result = {"trainers": PROCESSES, "seconds": seconds, "beforeAnyCapture": before, "afterACapture": after}
    result["watched"] = watched
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
