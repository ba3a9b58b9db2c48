"""On a real kubelet: python -m bench.node. It needs what `make e2e` needs, and exits with 1 if a goal is missed.

Under qemu the node is emulated, and its times are many times a real node's. Every image is on the node already. The
trainers sleep in place of device time, and rank 1 is slow from its first step.
"""

import statistics
import sys
import time

from rankscope import names
from tests.node.archives import compressed_bytes
from tests.node.images import archive_of, ours
from tests.node.start import started
from tests.node.team import LABELLED, Team, line_of, pod_spec, thing

MOST_IMAGE_MB, MOST_MEMORY_MIB = 60, 40
STARTS = 5
WATCHED_SECONDS = 60


def first_answer(node) -> tuple[Team, dict]:
    node.uninstall()
    began = time.monotonic()
    node.install()
    installed, team = time.monotonic(), Team(node)
    team.job("train", pods=2, env={"ORDER": "tokenise", "ORDERED_RANK": "1"})
    team.await_steps("train", more=1)
    training = time.monotonic()
    incident = team.explained("train")
    assert (incident["rank"], incident["where"]["line"]) == (1, line_of("sleep(0.7)")), incident
    times = {"helm install": installed - began, "to the first step": training - installed}
    times |= {"to the rank and line": time.monotonic() - training, "in all": time.monotonic() - began}
    return team, {f"{name}, s": round(seconds) for name, seconds in times.items()}


def working_set_mib(team: Team, job: str) -> float:
    """As the kubelet counts it: all that the cgroup is charged with, but inactive files."""
    cgroup = team.cgroup(team.pods(job)[0], names.SIDECAR)
    current, *stat = team.node.shell(f"cat {cgroup}/memory.current {cgroup}/memory.stat").stdout.splitlines()
    return round((int(current) - int(dict(map(str.split, stat))["inactive_file"])) / 2**20, 1)


def memory(team: Team) -> dict:
    after_a_capture = working_set_mib(team, "train")
    team.finish("train")
    team.job("healthy")
    team.await_state("healthy", "Healthy")
    time.sleep(WATCHED_SECONDS)
    watching = working_set_mib(team, "healthy")
    team.finish("healthy")
    return {"sidecar that only watches, MiB": watching, "sidecar after a capture, MiB": after_a_capture}


def start_seconds(team: Team, name: str, labels: dict) -> float:
    """From before the pod's creation to its command's first line, by the node's clock."""
    pod = thing("Pod", name, spec=pod_spec(["date", "+%s.%N"]))
    pod["metadata"]["labels"] = labels
    began = float(team.node.shell("date +%s.%N").stdout)
    team.apply(pod)
    team.kubectl("wait", f"pod/{name}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=10m")
    return float(team.kubectl("logs", name, "-c", "trainer").stdout) - began


def starts(team: Team) -> dict:
    sides = {"plain": {}, "labelled": LABELLED}
    turns = [[start_seconds(team, f"{side}-{turn}", sides[side]) for side in sides] for turn in range(STARTS)]
    return {
        f"start of a {side} pod, s": f"{statistics.median(times):.1f} ({min(times):.1f} to {max(times):.1f})"
        for side, times in zip(sides, zip(*turns, strict=True), strict=True)
    }


def main() -> None:
    with started() as node:
        team, figures = first_answer(node)
        try:
            figures |= memory(team) | starts(team)
        finally:
            team.close()
    megabytes = figures["sidecar image, MB"] = round(compressed_bytes(archive_of(ours("sidecar"))) / 1e6, 1)
    print("\n".join(f"{name:36}{value}" for name, value in figures.items()))
    sys.exit(megabytes > MOST_IMAGE_MB or figures["sidecar that only watches, MiB"] > MOST_MEMORY_MIB)


if __name__ == "__main__":
    main()
