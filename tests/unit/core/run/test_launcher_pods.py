"""Heads and launchers that train, those that do not, and the workers that they leave without a rank."""

from dataclasses import replace

import pytest

from rankscope.api.spec import Spec
from rankscope.cluster.workloads import pod_set
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import CollectorResult, PodReport, Problem, Process, State
from rankscope.run.decisions.outcomes import conclude
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope.run.decisions.selection import LATECOMER_SECONDS, decide, planned_pods
from rankscope_operator.sessions.candidates import candidates_of
from tests.unit.core.run.test_outcomes import outcomes, reported, working
from tests.unit.operator.builders import pod

STARTED = State([Process("trainer", 1, expects_steps=True)], trainer_age=60)
STEPPING = State([Process("trainer", 1, expects_steps=True, step=9)], trainer_age=60)
YOUNG = State([Process("trainer", 1)], trainer_age=1)
IDLE, UNINJECTED = State(), None
PART, KUBEFLOW = "jobset.sigs.k8s.io/replicatedjob-name", "training.kubeflow.org"


def train_job(nodes):
    return "TrainJob", {"trainer": {"numNodes": nodes}}, lambda name: {PART: name.rstrip("-0123456789")}


def job_set(nodes):
    """As Kubeflow Trainer makes it, with this many pods beside the launcher."""
    jobs = [{"name": name, "template": {"spec": {"parallelism": n}}} for name, n in [("node", nodes), ("launcher", 1)]]
    return "JobSet", {"replicatedJobs": jobs}, train_job(nodes)[2]


def launcher_as_worker(workers):
    def labels(name):
        role, _, index = name.replace("node", "worker").partition("-")
        return {f"{KUBEFLOW}/job-role": role, f"{KUBEFLOW}/replica-index": str(int(index or -1) + 1)}

    return "MPIJob", {"runLauncherAsWorker": True, "mpiReplicaSpecs": {"Worker": {"replicas": workers}}}, labels


def ray_cluster(workers):
    def labels(name):
        return {"ray.io/node-type": "head" if name == "launcher" else "worker"}

    return "RayCluster", {"workerGroupSpecs": [{"replicas": workers}]}, labels


def decided(workload, states, seconds, **target):
    kind, body, labels = workload
    spec = Spec.model_validate({"target": {"workload": {"kind": kind, "name": "x"}, **target}})
    pods = [pod(name, name, labels(name), injected=state is not None) for name, state in states.items()]
    candidates = [replace(one, state=states[one.pod.name]) for one in candidates_of(pods, now=0)]
    return spec, decide(spec, pod_set(spec.target, {"spec": body}).size, candidates, seconds, seconds)


@pytest.mark.parametrize(
    ("workload", "launcher", "nodes", "starts_after"),
    [
        (train_job(3), STARTED, [STARTED, STARTED], 0),  # runLauncherAsNode
        (train_job(3), IDLE, [STARTED, STARTED], None),
        (train_job(3), STARTED, [STARTED, IDLE], None),
        (train_job(3), STARTED, [STARTED], None),
        (train_job(3), UNINJECTED, [STARTED, STARTED], 3),
        (train_job(1), STARTED, [STARTED], 0),  # Trainer makes one worker even so
        (train_job(1), STEPPING, [IDLE], LATECOMER_SECONDS),  # and mpirun -np 1 leaves it idle
        (train_job(2), IDLE, [STARTED, STARTED], 0),  # the launcher does not train
        (train_job(2), UNINJECTED, [STARTED, STARTED], 0),
        (train_job(2), STARTED, [STARTED, IDLE], None),
        (job_set(2), STARTED, [STARTED, STARTED], 0),
        (job_set(2), YOUNG, [STARTED, STARTED], None),
        (launcher_as_worker(2), STARTED, [STARTED, STARTED], 0),
        (launcher_as_worker(2), STARTED, [STARTED, IDLE], None),
        (ray_cluster(3), IDLE, [STEPPING, STEPPING, IDLE], LATECOMER_SECONDS),
        (ray_cluster(2), STEPPING, [STEPPING, IDLE], LATECOMER_SECONDS),
        (ray_cluster(2), IDLE, [STARTED, IDLE], None),
    ],
)
def test_when_a_run_starts_and_that_it_takes_every_trainer(workload, launcher, nodes, starts_after):
    states = {"launcher": launcher} | {f"node-{at}": state for at, state in enumerate(nodes)}
    first = next((at for at in range(60) if decided(workload, states, at)[1].go), None)
    assert first == starts_after
    if first is not None:
        trainers = {name for name, state in states.items() if state and state.processes}
        assert decided(workload, states, first)[1].chosen == trainers


def test_an_initializer_is_not_taken_for_a_train_job_s_only_node():
    assert not decided(train_job(1), {"dataset-initializer-0": UNINJECTED}, 60)[1].go


def test_min_pods_is_waited_for_though_the_job_makes_steps():
    assert not decided(ray_cluster(2), {"launcher": IDLE, "node-0": STEPPING, "node-1": IDLE}, 60, minPods=2)[1].go


def test_a_launcher_that_trains_reads_its_node_s_metrics():
    spec, selection = decided(train_job(2), {"launcher": STARTED, "node-0": STARTED}, 0)
    assert [member.leads_node for member in planned_pods(selection, spec)] == [True, True]


@pytest.mark.parametrize(
    ("world_size", "expected_pods", "outcome", "phase"),
    [(2, 2, "NotInjected", "PartiallySucceeded"), (1, 1, "NoRank", "Succeeded"), (2, 0, "NoRank", "Succeeded")],
)
def test_a_launcher_without_a_sidecar_is_named_if_ranks_are_missing(world_size, expected_pods, outcome, phase):
    launcher = PlannedPod("launcher", "launcher", excluded_because=Problem(Outcome.NOT_INJECTED))
    plan = RunPlan("run", {}, 0, [launcher, PlannedPod("a", "a", place=0)], expected_pods)
    done = conclude(plan, {"a": reported(*working(1, world_size=world_size))})
    assert (outcomes(done), done.phase) == ([outcome, "Captured"], phase)
    assert ("Only 1 of the job's 2 ranks came" in str(done.message)) == (outcome == "NotInjected")


def test_a_launcher_is_not_blamed_for_the_ranks_of_a_worker_that_failed():
    launcher = PlannedPod("launcher", "launcher", excluded_because=Problem(Outcome.NOT_INJECTED))
    plan = RunPlan("run", {}, 0, [launcher, PlannedPod("a", "a", place=0), PlannedPod("b", "b", place=1)], 2)
    done = conclude(plan, {"a": reported(*working(1, world_size=2)), "b": Problem(Outcome.POD_GONE)})
    assert outcomes(done) == ["NoRank", "Captured", "PodGone"]


@pytest.mark.parametrize(("world_size", "outcome"), [(1, "NoRank"), (2, "TimedOut")])
def test_a_driver_that_makes_no_step_is_no_problem_if_every_rank_came(world_size, outcome):
    timed_out = CollectorResult("torch", [Problem(Outcome.TIMED_OUT)], trainers=working(7))
    endings = {"head": PodReport("run", [timed_out], []), "a": reported(*working(1, rank=0, world_size=world_size))}
    plan = RunPlan("run", {}, 0, [PlannedPod("head", "head"), PlannedPod("a", "a", place=0)], 1)
    assert outcomes(conclude(plan, endings)) == [outcome, "Captured"]
