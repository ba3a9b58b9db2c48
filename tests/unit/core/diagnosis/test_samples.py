"""What stack samples say by themselves, where a job could afford no trace."""

from msgspec.structs import replace

from rankscope.analysis.compare import compared
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.frame import Place
from rankscope.records.probe_evidence import StepFigures

ACTIVITIES = {"forward": "model", "train": "model", "next_batch": "input", "save": "checkpoint"}


def rank(number, on_a_gpu=False, **shares):
    places = [Place(name, "train.py", 7, ACTIVITIES.get(name, "other"), share) for name, share in shares.items()]
    loading = shares.get("next_batch", 0)
    return StepFigures(number, 20, 250_000, loading, 0, places, cut="memory", uses_accelerator=on_a_gpu)


def found(*ranks):
    analysis = conclude(Evidence(by_probes=ranks, homes={1: ("train-1", "node-b")}))
    return [(one.type.value, one.rank, one.where.function, one.share) for one in analysis.findings], analysis.verdict


def test_the_rank_that_the_others_wait_for_is_named_with_its_pod_and_line():
    findings, verdict = found(rank(0, forward=0.4, train=0.6), rank(1, forward=0.4, train=0.1, augment=0.5))
    assert findings == [("Straggler", 1, "augment", 0.5)]
    assert verdict.startswith("rank 1 (pod train-1, node node-b) costs 50% of each step, at augment (train.py:7)")
    assert "from stack samples, since the trainer has too little memory" in verdict


def test_a_slow_model_and_two_slow_ranks_of_four_stand_out():
    waiting, slow = {"forward": 0.3, "train": 0.7}, {"forward": 0.8, "train": 0.2}
    findings, _ = found(rank(0, **waiting), rank(1, **slow), rank(2, **waiting), rank(3, **slow))
    assert findings == [("Straggler", 1, "forward", 0.25), ("Straggler", 3, "forward", 0.25)]


def test_noise_and_work_that_nobody_waits_for_are_no_findings():
    assert found(rank(0, forward=0.5, train=0.5), rank(1, forward=0.56, train=0.44))[0] == []
    assert found(rank(0, forward=0.6, train=0.4), rank(1, forward=0.4, train=0.4, log=0.2))[0] == []


def test_what_all_ranks_lose_is_named():
    alike = {"forward": 0.2, "next_batch": 0.3, "tokenise": 0.5}
    findings, _ = found(rank(0, **alike), rank(1, **alike))
    assert findings == [("HostBound", None, "tokenise", 0.5), ("InputBound", None, "next_batch", 0.3)]


def test_on_a_gpu_a_line_that_may_only_wait_for_the_device_is_not_blamed():
    assert found(rank(0, True, log_loss=0.9, train=0.1), rank(1, True, train=1.0))[0] == []
    findings, verdict = found(rank(0, True, log_loss=0.9, train=0.1))
    assert findings == [] and "at log_loss (train.py:7), perhaps waiting for the device" in verdict
    assert found(rank(0, True, log_loss=0.9), rank(1, True, save=0.6, log_loss=0.3))[0] == [
        ("Straggler", 1, "save", 0.6)
    ]


def test_runs_with_only_samples_are_compared_by_their_step():
    def run(step_us):
        return "run", conclude(Evidence(by_probes=[replace(rank(0, train=1.0), step_us=step_us, spread_us=2000)]))

    slower = compared(run(150_000), run(300_000))
    assert (slower.verdict, slower.comparison.phases) == ("a step is 100% slower than in run", [])
    assert compared(run(300_000), run(150_000)).verdict.startswith("no regression: a step takes 150")
