"""The fleet as `rankscope top` shows it, from the statuses of watches."""

import json
import re

import yaml

from rankscope.client.faulty_nodes import faulty_nodes
from rankscope.client.fleet import fleet_of
from rankscope_cli.output.fleet import show_jobs, show_nodes
from tests.manual import ROOT

NOW = 1_800_000_000
TIME = "2027-01-15T08:00:00Z"
READY = {
    "type": "Ready",
    "status": "True",
    "reason": "",
    "message": "",
    "observedGeneration": 1,
    "lastTransitionTime": TIME,
}


def job(name, ranks, share=None, state="Healthy", **loss):
    found = {"workload": {"kind": "Job", "name": name}, "state": state, "ranks": ranks, "stepMicros": 812_000}
    loss = {"share": share, "message": "it waits", "basis": "Steps", "time": TIME} | loss
    return found | ({} if share is None else {"loss": loss})


def incident(name, node, kind="Straggler", **more):
    about = {"id": f"{name}-1", "type": kind, "workload": {"kind": "Job", "name": name}, "start": TIME}
    return about | {"verdict": "rank 3 is late", "rank": 3, "node": node, **more}


def watch(namespace, *jobs, **status):
    status = {"conditions": [READY], "jobs": jobs, "jobCount": len(jobs), "updatedAt": TIME} | status
    return {"metadata": {"namespace": namespace, "name": "all"}, "status": status}


def test_jobs_are_listed_by_the_gpu_hours_that_they_lose_with_what_that_rests_on(capsys):
    small, large = job("small", 8, 0.9), job("large", 512, 0.1, basis="Capture", session="look", message="\x1b[2Jgone")
    small |= {"goodput": 0.29}
    show_jobs(fleet_of([watch("a", small, job("well", 1024)), watch("b", large)]), None, False, NOW + 150)
    out, err = capsys.readouterr()
    assert [line.split() for line in out.splitlines()[1:]] == [
        ["b", "job/large", "Healthy", "512", "812", "ms", "10%", "1,229", "capture", "look", "2m", "-", "\\x1b[2Jgone"],
        ["a", "job/small", "Healthy", "8", "812", "ms", "90%", "173", "step", "times", "2m", "29%", "it", "waits"],
        ["a", "job/well", "Healthy", "1024", "812", "ms", *"------"],
    ]
    assert "A rank counts as one GPU" in err and "rankscope capture job/well -n a" in err


def test_what_is_old_missing_or_from_a_later_release_is_said(capsys):
    later = watch("later", job("a", 1, 0.5, state="Dozing", basis="Telepathy") | {"mood": 1}, jobCount=101)
    broken = watch("broken", {"workload": 1})
    show_jobs(fleet_of([later, broken, {"metadata": {"namespace": "new", "name": "all"}}]), None, True, NOW + 3600)
    found = json.loads(capsys.readouterr().out)
    [one], notes = found["jobs"], " ".join(found["notes"])
    assert (one["state"], one["stale"], one["loss"]["ageSeconds"], one["lostGpuHoursPerDay"]) == (
        "Dozing",
        True,
        3600,
        12,
    )
    for words in ("100 more jobs", "needs a later release", "has taken up ProfileWatch new/all", "for 60m"):
        assert words in notes


def test_with_no_watch_it_says_how_to_get_one(capsys):
    show_jobs(fleet_of([]), "ml", False, NOW)
    out, err = capsys.readouterr()
    assert not out and "no ProfileWatch in the namespace ml" in err
    manifest = re.search(r"echo '(.*)' \| kubectl apply -f - -n ml$", err)[1]
    assert json.loads(manifest) == yaml.safe_load((ROOT / "examples/profilewatch.yaml").read_text())


def test_a_loss_with_no_incident_is_explained_and_leads_to_a_capture(capsys):
    fleet = fleet_of([watch("ml", job("hungry", 8, 0.3, basis="Loader"), job("new", 8))])
    show_jobs(fleet, "ml", False, NOW)
    err = capsys.readouterr().err
    assert "Healthy means" in err and "rankscope capture job/hungry -n ml" in err
    show_jobs(fleet, "ml", False, NOW + 3600)
    assert "rankscope capture" not in capsys.readouterr().err  # no controller would take it up


def test_the_node_that_most_jobs_blame_comes_first(capsys):
    loud = [incident("loud", "gpu-1", "Crash", end=TIME)] * 3
    cleared = incident("cleared", "gpu-9", resolution="Withdrawn", end=TIME)
    watches = [
        watch("a", job("x", 16, 0.5, node="gpu-7"), incidents=[*loud, cleared, incident("x", "gpu-7", session="x-1")])
    ]
    finding = {"type": "Straggler", "rank": 0, "node": "gpu-7", "message": "late", "evidence": "", "nextStep": ""}
    sessions = [
        {
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"target": {"workload": {"kind": "Job", "name": name[0]}}},
            "status": {"window": {"start": TIME}, "findings": [finding, finding | {"rank": 1}]},
        }
        for namespace, name in (("a", "x-1"), ("a", "x-by-hand"), ("b", "y-by-hand"))
    ]
    fleet = fleet_of(watches)
    show_nodes(faulty_nodes(fleet, sessions), fleet, None, True, NOW)
    nodes = json.loads(capsys.readouterr().out)["nodes"]
    assert [(one["node"], one["jobs"], len(one["faults"]), one["lostGpuHoursPerDay"]) for one in nodes] == [
        ("gpu-7", ["a/job/x", "b/job/y"], 2, 192),
        ("gpu-1", ["a/job/loud"], 3, 0),
    ]


def test_a_job_with_a_faulty_gpu_and_no_loss_is_told_by_its_fault(capsys):
    fault = incident("llama", "gpu-7", "DeviceFault", verdict="GPU 3 has fallen off the bus")
    show_jobs(fleet_of([watch("ml", job("llama", 8, state="Degraded"), incidents=[fault])]), "ml", False, NOW)
    assert re.search(r"job/llama +Degraded .* GPU 3 has fallen off the bus", capsys.readouterr().out)
