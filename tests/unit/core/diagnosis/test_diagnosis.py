import random

import msgspec
import pytest

from rankscope.diagnosis import diagnose
from rankscope.records.analysis import Rank
from rankscope.records.summary import Collective, Device, Launches, Phases, Step, Summary, Tally
from rankscope.trace.digest import digest

USUAL = {"data_loading": 2, "forward": 20, "backward": 40, "optimizer": 8, "host": 5}
STAGES = ("StageImbalance", None, "Compute")
EVERYONE = [Collective("all_reduce", "", "", 0, 0, 1, 1)]


def job(
    size=4, extra=lambda rank, step: {}, steps=20, network=5, noise=0.02, seed=0, groups=lambda rank: EVERYONE, **fields
):
    """Synchronous ranks, two to a node. `extra` gives the milliseconds that a rank adds to a step's phases."""
    chance, rows = random.Random(seed), [[] for _ in range(size)]
    for step in range(steps):
        own = [
            {
                name: (ms + extra(rank, step).get(name, 0)) * chance.gauss(1000, 1000 * noise)
                for name, ms in USUAL.items()
            }
            for rank in range(size)
        ]
        end = max(sum(phases.values()) for phases in own) + network * 1000
        for rank, phases in enumerate(own):
            rows[rank].append(Step(0, Phases(**phases, collectives=end - sum(phases.values()))))
    summaries = [Summary(1, 0, rows[rank], collectives=groups(rank), **fields) for rank in range(size)]
    return [
        Rank(rank, digest(summary), pod=f"pod-{rank // 2}", node=f"node-{rank // 2}")
        for rank, summary in enumerate(summaries)
    ]


def on(ranks, **phases):
    return lambda rank, step: phases if rank in ranks else {}


def found(ranks, **options):
    return [(item.type, item.rank, item.cause) for item in diagnose(ranks, **options).findings]


def test_the_verdict():
    analysis = diagnose(job(extra=on({3}, data_loading=55), noise=0))
    (finding,) = analysis.findings
    assert finding.message == "rank 3 (pod pod-1, node node-1) costs 41% of each step, in data loading"
    assert analysis.verdict == f"{finding.message}. {finding.next_step}"
    assert "waits 5.0 ms a step in collectives" in finding.evidence
    assert "57 ms in data loading, against 2.0 ms" in finding.evidence
    assert "loader" in finding.next_step


@pytest.mark.parametrize("size", [2, 3, 64])
@pytest.mark.parametrize(
    ("phases", "cause"),
    [
        ({"data_loading": 15}, "DataLoading"),
        ({"forward": 5, "backward": 10}, "Compute"),
        ({"optimizer": 15}, "Optimizer"),
        ({"host": 15}, "Host"),
        ({"data_loading": 8, "forward": 8, "optimizer": 8, "host": 8}, "Unknown"),
    ],
)
def test_each_cause(size, phases, cause):
    assert found(job(size, on({1}, **phases))) == [("Straggler", 1, cause)]


@pytest.mark.parametrize(("size", "steps", "noise"), [(2, 2, 0.05), (8, 5, 0.1), (8, 40, 0.25), (256, 10, 0.1)])
def test_a_healthy_job_gets_no_straggler(size, steps, noise):
    for seed in range(5):
        analysis = diagnose(job(size, steps=steps, noise=noise, seed=seed))
        assert [item for item in analysis.findings if item.type == "Straggler"] == []
        assert f"no straggler among {size} ranks" in analysis.verdict


def test_a_loader_whose_workers_slow_the_computing_too_is_the_cause():
    starved = on({1}, data_loading=30, forward=40)
    (finding,) = diagnose(job(2, starved, noise=0)).findings
    assert finding.cause == "DataLoading"
    assert "32 ms in data loading, against 2.0 ms, and 100 ms in forward and backward" in finding.evidence
    assert found(job(2, starved, **GPU)) == [("Straggler", 1, "Compute")]


def test_a_rank_that_loads_and_computes_slower_alike_is_not_blamed_on_its_loader():
    ranks = job(2, lambda rank, step: {"data_loading": 28 + 30 * rank, "forward": 20 * rank, "backward": 40 * rank})
    assert ("Straggler", 1, "Compute") in found(ranks)


def test_on_cpus_a_few_steps_of_slightly_slower_computing_are_no_finding():
    assert found(job(2, on({1}, forward=11), steps=5)) == []
    assert found(job(2, on({1}, forward=11), steps=20)) == [("Straggler", 1, "Compute")]
    assert found(job(2, on({1}, forward=11), steps=5, **GPU)) == [("Straggler", 1, "Compute")]
    assert found(job(2, on({1}, forward=25), steps=5)) == [("Straggler", 1, "Compute")]


def test_several_stragglers_each_with_its_cause():
    ranks = job(8, lambda rank, step: {1: {"host": 20}, 6: {"optimizer": 40}}.get(rank, {}))
    assert found(ranks) == [("Straggler", 6, "Optimizer"), ("Straggler", 1, "Host")]
    assert "; also slow: rank 1. " in diagnose(ranks).verdict


def test_a_slow_node_that_is_half_of_the_job():
    analysis = diagnose(job(4, on({2, 3}, backward=30)))
    assert analysis.verdict.startswith("node node-1 (ranks 2, 3) costs")
    assert sorted(item.rank for item in analysis.findings) == [2, 3]


def test_a_rank_that_is_slow_on_some_steps_but_not_a_single_hiccup():
    sometimes = diagnose(job(extra=lambda rank, step: {"host": 100} if rank == 2 and step % 5 == 0 else {}))
    assert [(item.rank, item.cause) for item in sometimes.findings] == [(2, "Host")]
    assert "of the steps" in sometimes.verdict
    assert found(job(extra=lambda rank, step: {"host": 300} if (rank, step) == (2, 7) else {})) == []


def test_one_stall_that_takes_much_of_the_window():
    analysis = diagnose(job(extra=lambda rank, step: {"optimizer": 4000} if (rank, step) == (2, 7) else {}))
    assert [(item.rank, item.cause) for item in analysis.findings] == [(2, "Optimizer")]
    assert "of the window, in a single step, in the optimizer" in analysis.verdict


def test_ranks_that_wait_for_one_that_was_not_captured():
    analysis = diagnose([rank for rank in job(extra=on({1}, host=200), world_size=4) if rank.number != 1])
    assert "no straggler among 3 of 4 ranks" in analysis.verdict
    assert "a rank that was not captured" in analysis.findings[0].message


def test_the_stage_that_a_pipeline_waits_for():
    verdict = diagnose(job(8, on(range(4, 8), backward=100), groups=two_stages)).verdict
    assert verdict.startswith("the pipeline waits for the stage of ranks 4, 5, 6, 7")


def test_more_work_that_nobody_waits_for_is_no_straggler():
    apart = [
        job(2, on({0, 1}, host=ms), network=0, noise=0, groups=lambda rank: [])[rank] for rank, ms in enumerate((0, 50))
    ]
    assert found(apart) == []
    assert "no collectives" in diagnose(apart).notes[0]


def two_stages(rank):
    """Ranks 0 to 3 are the first stage. Two groups run across stages, and no name says so."""
    return [
        Collective("all_reduce", f"data {rank // 4}", "", 4, 10**9, 1, 1),
        Collective("send", f"pipeline {rank % 4}", "", 2, 10**6, 1, 1),
        Collective("all_reduce", f"ends {rank % 4}", "", 2, 10**8, 1, 1),
        Collective("all_reduce", "world", "", 8, 0, 1, 1),
    ]


@pytest.mark.parametrize("slow", [None, 1, 6])
def test_pipeline_stages_are_compared_each_within_itself(slow):
    ranks = job(
        8, lambda rank, step: {"backward": 40 * (rank >= 4), "optimizer": 20 * (rank == slow)}, groups=two_stages
    )
    assert set(found(ranks)) == {STAGES, *([("Straggler", slow, "Optimizer")] if slow else [])}


def test_without_groups_in_the_trace_stages_are_told_by_their_operators():
    ranks = job(4, on({2, 3}, backward=40), groups=lambda rank: [Collective("send", "", "", 0, 0, 1, 1)])
    replace = msgspec.structs.replace
    assert found([replace(rank, digest=replace(rank.digest, shape=str(rank.number // 2))) for rank in ranks]) == [
        STAGES
    ]


GPU = {"device": Device(1, 1, 1, 0, 0)}


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"extra": on(range(4), data_loading=40)}, "InputBound"),
        ({"network": 100}, "CommunicationBound"),
        ({"network": 40, **GPU}, "CommunicationBound"),
        ({"launches": Launches(1000, 10, 999, 0, 40_000), **GPU}, "LaunchBound"),
    ],
)
def test_findings_for_the_whole_job(options, kind):
    (finding,) = diagnose(job(**options)).findings
    assert (finding.type, finding.rank) == (kind, None)
    assert finding.evidence
    assert finding.next_step


@pytest.mark.parametrize("ranks", [[], job(steps=0), job(steps=1, extra=on({1}, host=500))])
def test_too_little_data(ranks):
    analysis = diagnose(ranks)
    assert (analysis.verdict.startswith("too little data"), analysis.findings) == (True, [])


def test_a_regression_names_the_phase_and_the_kernel():
    before = ("last-week", diagnose(job(operators=[Tally("aten::mm", 1, 20 * 30_000)])).profile)
    analysis = diagnose(job(extra=on(range(4), backward=20), operators=[Tally("aten::mm", 1, 20 * 50_000)]), before)

    (finding,) = analysis.findings
    assert (finding.type, finding.cause, finding.share) == ("Regression", "Compute", pytest.approx(0.25, abs=0.02))
    assert "aten::mm went from 30 ms to 50 ms" in finding.evidence
    assert analysis.verdict.startswith("a step is 2")
    assert found(job(seed=1), baseline=before) == []


def test_a_regression_that_a_straggler_causes_names_the_straggler_s_phase():
    findings = found(job(extra=on({1}, data_loading=30)), baseline=("before", diagnose(job()).profile))
    assert findings == [("Straggler", 1, "DataLoading"), ("Regression", None, "DataLoading")]


def test_among_many_ranks_steps_that_differ_on_all_alike_hide_no_straggler():
    ranks = job(32, lambda rank, step: {"backward": 40 * step + 10 * (rank == 5)}, steps=2, noise=0.005, **GPU)
    assert found(ranks) == [("Straggler", 5, "Compute")]


def test_a_slower_step_that_may_be_chance_is_no_finding_and_no_all_clear():
    bursts = job(extra=lambda rank, step: {"data_loading": 400 * (step % 3 == 0)}, steps=5)
    analysis = diagnose(bursts, ("before", diagnose(job()).profile))
    assert "Regression" not in [finding.type for finding in analysis.findings]
    assert "slower than in before, but the steps vary too much to be sure" in analysis.verdict


def test_a_rank_captured_alone_does_not_blame_the_network_outright():
    (finding,) = diagnose(job(extra=on({3}, data_loading=400))[:1]).findings
    assert "a rank that was not captured" in finding.message and finding.next_step.startswith("Capture the whole job")


@pytest.mark.parametrize(("steps", "ms", "doubted"), [(5, 15, True), (20, 15, False), (5, 80, False)])
def test_a_small_share_of_a_few_steps_asks_for_another_capture(steps, ms, doubted):
    analysis = diagnose(job(extra=on({1}, host=ms), steps=steps, noise=0))
    assert analysis.findings[0].rank == 1 and any("Capture again" in note for note in analysis.notes) == doubted


@pytest.mark.parametrize(("fields", "cause"), [({}, "DataLoading"), (GPU, "Compute")])
def test_a_regression_blames_a_loader_that_takes_the_cores_only_on_cpus(fields, cause):
    before = ("before", diagnose(job(**fields)).profile)
    slower = job(extra=on(range(4), data_loading=40, forward=45), **fields)
    assert ("Regression", None, cause) in found(slower, baseline=before)
