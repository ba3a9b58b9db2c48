"""Three jobs that a watch must say nothing of, in the sandbox, with the label and an empty ProfileWatch.

A notebook's kernel trains for some seconds and then idles. A job of two pods trains all the time. A third is suspended,
resumed and suspended again, and dies untidily each time, since torchrun also signals its loader's worker.
"""

import json
import time
from pathlib import Path

from rankscope_sandbox.cluster import Sandbox
from tests.e2e.tenant import INJECT, Tenant, trainer_container
from tests.e2e.test_watch_truth import NOTEBOOK

HEALTHY = {"STEP": "0.5", "UNEVEN": "0.2", "SAVE_EVERY": "300", "SAVE_SECONDS": "12", "EVALUATE_EVERY": "200"}


def measure(root: Path, minutes: float) -> bool:
    with Sandbox(root / "quiet") as sandbox:
        tenant = Tenant(sandbox, INJECT)
        tenant.watch("all")
        tenant.pod("notebook", trainer_container(command=["python", "-c", NOTEBOOK]))
        tenant.job("healthy", pods=2, ranks=1, env=HEALTHY, script="job.py", labels={})
        tenant.job("suspended", pods=1, ranks=1, env={"STEP": "0.5", "WORKERS": "1"}, script="job.py", labels={})

        def states(status: dict) -> dict[str, str]:
            return {job["workload"]["name"]: job["state"] for job in status.get("jobs", ())}

        def suspend(wanted: bool) -> None:
            tenant.kubectl("patch", "job/suspended", "--type=merge", "-p", json.dumps({"spec": {"suspend": wanted}}))

        for is_last in (False, True):
            tenant.await_watch("all", lambda status: states(status).get("suspended") == "Healthy", 300)
            suspend(True)
            tenant.await_watch("all", lambda status: states(status).get("suspended") != "Healthy")
            suspend(is_last)
        assert states(tenant.watched("all")).keys() >= {"notebook", "healthy"}, tenant.watched("all")
        time.sleep(60 * minutes)
        status = tenant.watched("all")
    incidents = [f"{one['workload']['name']}: {one['verdict']}" for one in status.get("incidents", ())]
    print(f"{len(incidents)} incidents in {minutes:g} minutes: {states(status)}", *incidents, sep="\n  ")
    return not incidents and states(status)["healthy"] == "Healthy"
