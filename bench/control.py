"""The controller under stress: python -m bench.control [failover] [flood] [--beside COMMIT]

Everything is real, in the sandbox. The trainers have one rank each. With --beside, that commit first runs its own
copy of this benchmark.

failover  The active controller is killed, frozen, or deleted, and a ProfileSession is applied at that moment for each
          of three pods, which have the sidecars of today and of both releases. The figure is the time until it
          captures.
flood     One namespace is flooded, and another captures meanwhile. The figure is the time from apply to the verdict.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.commits import THIS_CHECKOUT, checked_out
from bench.fleet.cluster import mib, series
from rankscope_sandbox.cluster import Sandbox
from tests.e2e import faults
from tests.e2e.released import with_the_released_sidecar
from tests.e2e.tenant import SYSTEM, Tenant, sleeper, trainer_container
from tests.release.source import OLDER_RELEASE, RELEASE

SESSIONS = 600
LARGE_SESSIONS = 30
IDLE_SECONDS = 60


def named(kind: str, name: str) -> dict:
    return {"workload": {"kind": kind, "name": name}}


def failover(sandbox: Sandbox) -> None:
    tenant = Tenant(sandbox)
    tenant.pod("today")
    for commit in RELEASE, OLDER_RELEASE:
        with_the_released_sidecar(tenant, commit, trainer_container(), commit)
    pods = "today", RELEASE, OLDER_RELEASE
    tenant.await_training(*pods)

    def seconds_until_it_captures(pod: str, since: float) -> float:
        tenant.session(name := f"{pod}-{uuid.uuid4().hex[:6]}", named("Pod", pod))
        tenant.await_status(name, lambda status: status.get("window"), 180)
        seconds = time.time() - since
        assert tenant.await_end(name)["phase"] == "Succeeded"
        return round(seconds, 1)

    for fault in ("killed", "frozen", "deleted") * 3:
        faults.await_standby(sandbox)
        pod, controller = faults.active_pod(sandbox), faults.controller(sandbox)
        with contextlib.ExitStack() as held, ThreadPoolExecutor() as pool:
            began = time.time()
            if fault == "killed":
                faults.kill(controller)
            elif fault == "frozen":
                held.enter_context(faults.stopped(controller))
            else:
                tenant.core.delete_namespaced_pod(pod["metadata"]["name"], SYSTEM)
            times = list(pool.map(seconds_until_it_captures, pods, [began] * len(pods)))
        figures = ", ".join(f"{name}'s sidecar {seconds} s" for name, seconds in zip(pods, times, strict=True))
        print(f"{fault:8} {figures}", flush=True)
        controller.wait(60)
    tenant.close()


def flood(sandbox: Sandbox) -> None:
    victim = Tenant(sandbox)
    victim.pod("train")
    victim.await_training("train")

    def capture() -> float:
        began = time.time()
        victim.succeed(uuid.uuid4().hex, named("Pod", "train"))
        return time.time() - began

    def requests() -> int:
        page = sandbox.kubectl("get", "--raw=/metrics").stdout
        return round(sum(sample.value for sample in series(page, "apiserver_request_total")))

    def requests_while_idle() -> int:
        before = requests()
        faults.lasting(IDLE_SECONDS)
        return requests() - before

    def memory(role: str) -> int:
        return max(mib(faults.process_of(sandbox, pod).pid) for pod in faults.operator_pods(sandbox, role))

    def show(what: str, times: list[float]) -> None:
        figures = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s of {len(times)}"
        print(
            f"{what:28} {figures}; controller {memory('controller')} MiB, webhook {memory('webhook')} MiB", flush=True
        )

    capture()
    show("no flood", [capture() for _ in range(5)])
    print(f"{'':28} {requests_while_idle()} requests to the API server in {IDLE_SECONDS} s, by all of its clients")
    values = [f"{number:063}" for number in range(1024)]
    largest = {"selector": {"matchExpressions": [{"key": "role", "operator": "In", "values": values}] * 20}}
    for what, targets in {
        f"{SESSIONS} for absent Jobs": [named("Job", f"absent-{number}") for number in range(SESSIONS)],
        f"{SESSIONS} for a pod with no torch": [named("Pod", "idle")] * SESSIONS,
        f"{LARGE_SESSIONS} with 1.3 MB selectors": [largest] * LARGE_SESSIONS,
    }.items():
        flooder = Tenant(sandbox)
        flooder.pod("idle", sleeper())
        with ThreadPoolExecutor(4) as pool:
            made = [pool.submit(flooder.session, f"s-{number}", target) for number, target in enumerate(targets)]
            times = [capture()]
            while len(times) < 5 or not all(one.done() and not one.result() for one in made):
                times.append(capture())
        show(what, times)
        faults.lasting(20)  # for each session's second look
        print(f"{'':28} {requests_while_idle()} requests in {IDLE_SECONDS} s", flush=True)
        flooder.custom.delete_collection_namespaced_custom_object(
            "rankscope.dev", "v1alpha1", flooder.name, "profilesessions"
        )
        flooder.close()
    victim.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["flood", "failover"])
    parser.add_argument("--beside", metavar="COMMIT")
    arguments = parser.parse_args()
    parts = [{"failover": failover, "flood": flood}[name] for name in arguments.parts]
    if arguments.beside:
        with checked_out(arguments.beside) as other:
            print(f"== {other.name}", flush=True)
            other.run("-m", "bench.control", *arguments.parts)
        print(f"== {THIS_CHECKOUT.name}", flush=True)
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        for part in parts:
            part(sandbox)


if __name__ == "__main__":
    main()
