"""From stack samples to the user's line, and from lines to findings."""

import random

import msgspec
import pytest

from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.analysis import Rank
from rankscope.records.frame import Frame, Where
from rankscope.records.probe_evidence import Collection, ProcessEvidence, Sample, Stall, StepEnd
from rankscope.records.summary import Phases, Step, Summary
from rankscope.stacks.model import DominantStack
from rankscope.stacks.places import figures_of, places_of_py_spy
from rankscope.stacks.processes import Process
from rankscope.trace.digest import digest
from tests.unit.core.diagnosis.test_diagnosis import EVERYONE, job, on

TORCH = "/usr/lib/python3.11/site-packages/torch"
MAIN = Frame("main", "/app/train.py", 9)
TRAINING = [MAIN, Frame("backward", f"{TORCH}/_tensor.py", 1)]
LOADING = [MAIN, Frame("__next__", f"{TORCH}/utils/data/dataloader.py", 1)]
LOGGING = [MAIN, Frame("log", "/app/train.py", 17), Frame("request", "/usr/lib/python3.11/http/client.py", 1)]


def evidence(*parts, rank=0, **more):
    """Each part is a stack, and the hundredths of each of two one-second steps that are spent in it."""
    frames = list(dict.fromkeys(frame for stack, _ in parts for frame in stack))
    order = [at for at, (_, length) in enumerate(parts) for _ in range(length)] * 2
    samples = [Sample(100, 0), *(Sample(100 + (at + 1) / 100, stack) for at, stack in enumerate(order))]
    stacks = [list(map(frames.index, stack)) for stack, _ in parts]
    steps = [StepEnd(number, 100 + number) for number in range(3)]
    return ProcessEvidence(rank=rank, steps=steps, frames=frames, stacks=stacks, samples=samples, **more)


def first_finding(ranks, *processes):
    return conclude(Evidence(ranks, by_probes=list(map(figures_of, processes)))).findings[0]


@pytest.mark.parametrize(
    ("inner", "reason"),
    [
        ([], None),
        ([Frame("save", f"{TORCH}/serialization.py", 1)], "Checkpoint"),
        ([Frame("checkpoint", f"{TORCH}/utils/checkpoint.py", 1)], None),
        ([Frame("_compile", f"{TORCH}/_dynamo/convert_frame.py", 1)], "Recompile"),
    ],
)
def test_a_straggler_s_line_is_where_its_peers_are_not(inner, reason):
    slow = evidence((TRAINING, 55), (LOGGING + inner, 45), rank=1)
    finding = first_finding(job(2, on({1}, host=60)), evidence((TRAINING, 100)), slow)
    assert (finding.rank, finding.where, finding.reason) == (1, Where("log", "train.py", 17), reason)


def test_both_lines_of_a_straggler_with_two_faults_are_named():
    slow = evidence((TRAINING, 50), (LOADING, 30), (LOGGING, 20), rank=1)
    finding = first_finding(job(2, on({1}, data_loading=60, host=40)), evidence((TRAINING, 100)), slow)
    assert finding.message.endswith("in data loading, at main (train.py:9), and also at log (train.py:17)")
    assert "train.py:17 takes another 20%" in finding.evidence


def test_no_line_is_named_for_a_rank_that_is_slow_throughout():
    even = [evidence((TRAINING, 90), (LOGGING, 10), rank=rank) for rank in range(2)]
    assert first_finding(job(2, on({1}, forward=60)), *even).where is None


def test_a_collection_is_counted_though_no_sample_falls_in_it():
    slow = evidence((TRAINING, 100), (LOGGING, 0), rank=1, collections=[Collection(100.3, 101.1, 2, 1)])
    slow.samples[:] = [sample for sample in slow.samples if not 100.3 < sample.at < 101.1]
    assert [(place.activity, place.share) for place in figures_of(slow).places] == [("model", 0.6), ("gc", 0.4)]
    finding = first_finding(job(2, on({1}, host=60)), evidence((TRAINING, 100)), slow)
    assert finding.message.endswith("garbage collection, from log (train.py:17)") and "gc.freeze" in finding.next_step


def test_a_slow_loader_s_line_is_in_its_workers_and_not_in_what_they_were_forked_from():
    loop = [*LOADING, Frame("_worker_loop", f"{TORCH}/utils/data/_utils/worker.py", 1)]
    worker = evidence((loop, 55), ([*loop, Frame("decode", "/app/data.py", 3)], 45))
    ranks = [evidence((TRAINING, 50), (LOADING, 50), rank=rank, workers=[worker]) for rank in range(2)]
    finding = first_finding(job(2, on({0, 1}, data_loading=70)), *ranks)
    assert (finding.type, finding.where) == ("InputBound", Where("decode", "data.py", 3))


@pytest.mark.parametrize(("function", "kind"), [("log", "HostBound"), ("__next__", "InputBound")])
def test_a_loss_that_all_share_has_its_line_even_in_an_installed_package(function, kind):
    stack = [
        Frame("<module>", "/venv/bin/train", 1),
        Frame(function, "/venv/lib/python3.12/site-packages/llm/run.py", 4),
    ]
    ranks = [evidence((TRAINING, 80), (stack, 20), rank=rank) for rank in range(2)]
    finding = first_finding(job(2, on({0, 1}, host=14)), *ranks)
    assert (finding.type, finding.where) == (kind, Where(function, "run.py", 4))


@pytest.mark.parametrize("size", [2, 4, 16])
def test_a_long_sequence_that_falls_to_a_random_rank_is_almost_never_that_rank_s_fault(size):
    def kinds(seed):
        chance = random.Random(seed)
        late = [chance.randrange(size) for _ in range(12)]
        long, short = Phases(forward=200e3, backward=400e3, collectives=5e3), Phases(0, 20e3, 40e3, 0, 545e3)
        steps = [[Step(0, long if last == rank else short) for last in late] for rank in range(size)]
        ranks = [Rank(rank, digest(Summary(1, 7.3, steps[rank], collectives=EVERYONE))) for rank in range(size)]
        return [(finding.type, finding.reason) for finding in conclude(Evidence(ranks)).findings]

    assert sum(kinds(seed) == [("Imbalance", "SequenceLength")] for seed in range(100)) >= 90


def test_a_function_counts_with_all_of_its_lines_and_each_shared_loss_is_a_finding():
    spread = [([MAIN, Frame("score", "/app/train.py", line)], 4) for line in (20, 21, 21, 22)]
    ranks = [evidence((TRAINING, 59), (LOGGING, 25), *spread, rank=rank) for rank in range(2)]
    findings = conclude(Evidence(job(2, on({0, 1}, host=50)), by_probes=list(map(figures_of, ranks)))).findings
    assert [(one.where.function, one.where.line) for one in findings] == [("log", 17), ("score", 21)]
    assert [one.share for one in findings] == pytest.approx([0.25, 0.16], abs=0.01)


def by_py_spy(rank, logging):
    counts = {
        ("main (train.py:9)", "backward (torch/_tensor.py:1)"): 100 - logging,
        ("main (train.py:9)", "log (train.py:17)", "post (requests/api.py:1)", "readinto (socket.py:7)"): logging,
    }
    dominant = DominantStack(rank, rank, ["backward (torch/_tensor.py:1)"], 0.5, 100, 50, places_of_py_spy(counts))
    return Process("pod", "node", dominant, rank, 5)


def test_the_line_comes_from_py_spy_where_there_is_no_probe():
    [finding] = conclude(Evidence(job(2, on({1}, host=60)), stacks=[by_py_spy(0, 0), by_py_spy(1, 45)])).findings
    assert (finding.rank, finding.where) == (1, Where("log", "train.py", 17))


def test_py_spy_s_headline_goes_by_samples():
    stacks = [by_py_spy(0, 45), by_py_spy(1, 45), by_py_spy(2, 90)]
    verdict = conclude(Evidence(stacks=stacks, has_traces=False)).verdict
    assert verdict == "no hang among 3 processes; the commonest place is log (train.py:17), with 60% of the samples"


def test_a_collection_in_whose_finalizer_a_sample_falls_is_still_a_collection():
    finalizing = [*LOGGING[:2], Frame("__del__", "/app/cache.py", 3)]
    slow = evidence((TRAINING, 100), (finalizing, 0), rank=1, collections=[Collection(100.3, 101.1, 2, None)])
    slow.samples[31:110] = [Sample(101.09, 1)]
    assert [(one.function, one.activity, one.share) for one in figures_of(slow).places][1] == ("log", "gc", 0.4)


MODULE = [MAIN, Frame("_call_impl", f"{TORCH}/nn/modules/module.py", 1), Frame("forward", "/app/model.py", 5)]
MASKING = [*MODULE, Frame("build_mask", "/app/model.py", 27)]
ATTENDING = [*MODULE, Frame("attend", "/app/model.py", 40), Frame("softmax", f"{TORCH}/nn/functional.py", 1)]


@pytest.mark.parametrize(("python_us", "expected"), [(36_000, [("HostBound", "build_mask", 0.3)]), (0, [])])
def test_python_inside_the_model_is_a_loss_if_the_trace_shows_no_operator_then(python_us, expected):
    probes = [figures_of(evidence((TRAINING, 40), (ATTENDING, 30), (MASKING, 30), rank=rank)) for rank in range(2)]
    ranks = job(2, on({0, 1}, forward=40), noise=0, python_us=python_us)
    findings = conclude(Evidence(ranks, by_probes=probes)).findings
    assert [(one.type, one.where.function, one.share) for one in findings] == expected


def test_ranks_that_lose_the_same_time_in_different_functions_share_a_finding():
    pushing = [MAIN, Frame("push", "/app/train.py", 30)]
    own = [evidence((TRAINING, 60), (stack, 40), rank=rank) for rank, stack in enumerate((LOGGING, pushing))]
    finding = first_finding(job(2, on({0, 1}, host=50), noise=0), *own)
    assert (finding.type, finding.where.function, finding.share) == ("HostBound", "log", 0.4)
    assert "rank 1 in push (train.py:30)" in finding.evidence


@pytest.mark.parametrize(("caller", "named"), [("run_validation", True), ("train_and_eval", False), ("values", False)])
def test_an_evaluation_on_one_rank_is_named_by_its_caller(caller, named):
    evaluating = [MAIN, Frame(caller, "/app/train.py", 46), *MODULE[1:]]
    slow = evidence((TRAINING, 30), (MODULE, 25), (evaluating, 45), rank=1)
    finding = first_finding(job(2, on({1}, forward=60)), evidence((TRAINING, 75), (MODULE, 25)), slow)
    assert (finding.where.function == caller, "Split the evaluation" in finding.next_step) == (named, named)


@pytest.mark.parametrize(("seen", "every"), [([25, 75, 100], 25), ([25, 75, 150], 25), ([30, 61, 95], 32)])
def test_a_stall_s_period_survives_the_stalls_that_the_probe_missed(seen, every):
    stalls = [Stall(step, 0.9, 1) for step in seen]
    process = evidence((TRAINING, 100), (LOGGING, 0), stalls=stalls, last_step=seen[-1] + 10, usual_seconds=0.1)
    assert figures_of(process).stalls[0].every == every


def test_a_window_with_no_step_still_says_where_its_time_goes():
    stepless = msgspec.structs.replace(evidence((MODULE, 55), (LOGGING, 45)), steps=[])
    analysis = conclude(Evidence(job(1, steps=0), by_probes=[figures_of(stepless)]))
    assert analysis.verdict.startswith("too little data") and "log (train.py:17) 45%" in analysis.notes[0]


def test_one_rank_of_a_job_of_unknown_size_is_not_called_healthy_without_a_word_of_the_others():
    assert "may be waiting for another" in conclude(Evidence(job(2, on({1}, host=40))[:1])).verdict


def test_py_spy_s_headline_names_the_rank_that_alone_runs_a_function():
    verdict = conclude(Evidence(stacks=[by_py_spy(0, 0), by_py_spy(1, 75)], has_traces=False)).verdict
    assert verdict.endswith("; rank 1 spends 75% of its time in log (train.py:17), and its peers do not")


@pytest.mark.parametrize(
    ("stack", "sampled", "is_found"), [(LOGGING, 5, True), (LOGGING, 2, False), (LOADING, 5, False)]
)
def test_turns_on_the_host_show_through_erratic_computing_if_a_function_explains_them(stack, sampled, is_found):
    chance = random.Random(0)
    late, erratic = ([chance.randrange(2) for _ in range(30)] for _ in range(2))
    ranks = job(2, lambda rank, step: {"host": 10 * (late[step] == rank), "backward": 12 * (erratic[step] == rank)}, 30)
    probes = [figures_of(evidence((TRAINING, 100 - sampled), (stack, sampled), rank=rank)) for rank in range(2)]
    found = [
        (one.type, one.cause, one.where, one.share) for one in conclude(Evidence(ranks, by_probes=probes)).findings
    ]
    assert found == [("Imbalance", "Host", Where("log", "train.py", 17), pytest.approx(0.08, abs=0.03))] * is_found
