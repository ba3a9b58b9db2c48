"""The ranks, step by step: lining them up, the chain of waiting, slow links, and costs."""

import random

import msgspec
import pytest

from rankscope.diagnosis import diagnose
from rankscope.diagnosis.lineup import line_up
from rankscope.records.analysis import Rank
from rankscope.records.summary import Collective, Device, Digest, Phases, Series, Step, Summary, Transfers
from rankscope.trace.digest import digest
from tests.unit.core.diagnosis.test_diagnosis import EVERYONE, found, job, on

GPU = {"device": Device(1, 1, 1, 0, 0)}


def in_turns(jitter, skews=(0, 0, 0, 0), firsts=(0, 0, 0, 0)):
    """One of four ranks is 40 ms late in each step. Each has a clock of its own, and a first step."""
    chance, rows, now = random.Random(1), [[] for _ in skews], 1e15
    for _ in range(24):
        late, length = chance.randrange(4), 125e3 + chance.uniform(0, jitter * 1e3)
        for rank, skew in enumerate(skews):
            work = 120e3 if rank == late else 80e3
            rows[rank].append(Step(now + skew * 1e3, Phases(0, work / 2, work / 2, 0, length - work)))
        now += length
    summaries = (Summary(1, 3, steps[at:], collectives=EVERYONE, **GPU) for steps, at in zip(rows, firsts, strict=True))
    return [Rank(rank, digest(summary)) for rank, summary in enumerate(summaries)]


@pytest.mark.parametrize(
    ("jitter", "skews", "firsts"),
    [
        (0, (0, 3, -20, 9), (0, 2, 1, 4)),
        (20, (0, 400, -270, 0), (0, 2, 1, 4)),
        (0, (0, 130, -260, 0), (0, 0, 0, 0)),
        (20, (0, 3.6e6, 0, -7e7), (1, 0, 3, 0)),
    ],
)
def test_steps_are_lined_up_whatever_the_clocks_say(jitter, skews, firsts):
    ranks = in_turns(jitter, skews, firsts)
    lineup = line_up(ranks, {rank.number: rank.digest.mean for rank in ranks})
    assert len(set(lineup.firsts + firsts)) == 1
    [finding] = diagnose(ranks).findings
    assert (finding.type, finding.share) == ("Imbalance", pytest.approx(40 / (125 + jitter / 2), abs=0.03))


@pytest.mark.parametrize("size", [2, 8])
def test_a_pause_at_the_end_of_a_step_makes_the_others_wait_in_the_next(size):
    def steps(rank):
        rows = [
            Phases(0, 80e3, 0, 0, 5e3 + 40e3 * ((at - 1) % size != rank), 40e3 * (at % size == rank))
            for at in range(16)
        ]
        return [Step(125e3 * at - 40e3 * ((at - 1) % size != rank), row) for at, row in enumerate(rows)]

    ranks = [Rank(rank, digest(Summary(1, 2, steps(rank), collectives=EVERYONE, **GPU))) for rank in range(size)]
    [finding] = diagnose(ranks).findings
    assert (finding.type, finding.cause, finding.share) == ("Imbalance", "Host", pytest.approx(0.32, abs=0.01))


@pytest.mark.parametrize("phases", [b"", b"\xff" * 24, b"\x00\xbc" * 12, b"\x00\x7c" * 18, b"abc", None])
def test_a_digest_with_no_usable_steps_in_order_is_compared_by_its_means(phases):
    series = None if phases is None else Series(0, 1, phases)
    ranks = [
        Rank(rank.number, msgspec.structs.replace(rank.digest, series=series)) for rank in job(extra=on({2}, host=40))
    ]
    assert found(ranks) == [("Straggler", 2, "Host")]


def test_the_steps_survive_the_way_to_the_controller():
    [rank] = job(1, on({0}, forward=400_000), steps=500)
    text = msgspec.json.encode(rank.digest)
    assert len(text) < 2000 and msgspec.json.decode(text, type=Digest) == rank.digest


def grid(slow_groups=(), factor=3, straggler=None, per_node=4, missing=(), exposed=True):
    """16 ranks. Each computes for 70 ms, and reduces for 10 in its tensor group of 4, and for 10 in its data group."""
    tensor, data = (lambda rank: f"tp{rank // 4}"), (lambda rank: f"dp{rank % 4}")
    chance, steps, spent = random.Random(0), [[] for _ in range(16)], [([], []) for _ in range(16)]
    for _ in range(8):
        work = [chance.gauss(70e3, 500) + 30e3 * (rank == straggler) for rank in range(16)]
        ends, waits = work, []
        for group in tensor, data:
            takes = [10e3 * (factor if group(rank) in slow_groups else 1) for rank in range(16)]
            last = [max(end for other, end in enumerate(ends) if group(other) == group(rank)) for rank in range(16)]
            waits.append([last[rank] + takes[rank] - ends[rank] for rank in range(16)])
            ends = [last[rank] + takes[rank] for rank in range(16)]
        for rank in range(16):
            waiting = max(ends) - work[rank] if exposed else 1000
            steps[rank].append(Step(0, Phases(forward=work[rank], collectives=waiting)))
            spent[rank][0].append(round(waits[0][rank] + max(ends) - ends[rank]))
            spent[rank][1].append(round(waits[1][rank]))

    def summary(rank):
        names = tensor(rank), data(rank)
        calls = [
            Collective("all_reduce", name, name, 4, size, 8, 1)
            for name, size in zip(names, (10**8, 10**9), strict=True)
        ]
        transfers = [Transfers(call.group, call.bytes, us) for call, us in zip(calls, spent[rank], strict=True)]
        return Summary(1, 1, steps[rank], world_size=16, collectives=calls, transfers=transfers, **GPU)

    return [Rank(rank, digest(summary(rank)), node=f"n{rank // per_node}") for rank in range(16) if rank not in missing]


def test_the_chain_of_waiting_ends_at_the_straggler_and_no_link_is_blamed():
    [finding] = diagnose(grid(straggler=6)).findings
    assert (finding.type, finding.rank, finding.share) == ("Straggler", 6, pytest.approx(0.25, abs=0.02))
    assert "it comes last in group dp2, group tp1, and 9 other ranks" in finding.evidence


def test_a_slow_group_is_named_and_not_those_that_wait_for_it():
    [finding] = diagnose(grid({"tp2"})).findings
    assert (finding.type, finding.node, finding.share) == ("SlowLink", "n2", pytest.approx(20 / 110, abs=0.02))
    assert "group tp2 (ranks 8, 9, 10, 11)" in finding.message and "3.33 GB/s, against 10 GB/s" in finding.evidence


def test_slow_groups_that_share_a_node_or_a_rank_name_it():
    [finding] = diagnose(grid({"tp2", "dp1"})).findings
    assert (finding.node, finding.rank) == ("n2", 9) and "node n2, in 2 groups" in finding.message


def test_a_slow_link_beside_a_straggler():
    assert {(kind, rank) for kind, rank, _ in found(grid({"dp0"}, straggler=6))} == {
        ("Straggler", 6),
        ("SlowLink", None),
    }


def test_links_that_are_even_or_hidden_cost_nothing():
    assert found(grid()) == found(grid({"tp2"}, factor=1.1)) == found(grid({"dp2"}, exposed=False)) == []


def test_a_group_that_waits_for_a_rank_that_was_not_captured_is_no_slow_link():
    analysis = diagnose(grid(straggler=6, missing={6}))
    assert "SlowLink" not in [finding.type for finding in analysis.findings]
    assert "the waiting leads to group tp1 (ranks 4, 5, 7), of which some ranks were not captured" in analysis.verdict


def test_each_loss_has_its_own_cost_and_the_verdict_gives_them_in_that_order():
    analysis = diagnose(job(extra=lambda rank, step: {"data_loading": 58, "optimizer": 30 * (rank == 1)}, noise=0))
    assert [(one.type, one.share) for one in analysis.findings] == [
        ("InputBound", pytest.approx(60 / 168, abs=0.005)),
        ("Straggler", pytest.approx(30 / 168, abs=0.005)),
    ]
    assert analysis.verdict.startswith("; ".join(one.message for one in analysis.findings) + ". Raise the DataLoader")


def test_a_straggler_gains_only_until_another_rank_is_the_last():
    turns = job(
        8, lambda rank, step: {"forward": 30 * (rank == 1 + step % 7), "host": 50 * (rank == 0)}, noise=0, **GPU
    )
    shares = {one.type: one.share for one in diagnose(turns).findings}
    assert shares == pytest.approx({"Straggler": 20 / 130, "Imbalance": 30 / 130}, abs=0.01)


@pytest.mark.parametrize("batches", [2, 4, 16])
def test_a_slow_stage_costs_what_it_adds_and_even_stages_gain_nothing_on_the_first_micro_batch(batches):
    each, sends = (10e3, 40e3, 10e3), [Collective("send", "", "", 0, 0, 1, 1)]
    step, even = sum(each) + (batches - 1) * 40e3, sum(each) + (batches - 1) * 20e3
    rows = [[Step(0, Phases(forward=us * batches, collectives=step - us * batches))] * 5 for us in each]
    ranks = [Rank(at, digest(Summary(1, 1, rows[at], collectives=sends, shape=str(at), **GPU))) for at in range(3)]
    [finding] = diagnose(ranks).findings
    assert (finding.type, finding.rank) == ("StageImbalance", 1)
    assert finding.share == pytest.approx(1 - (batches + 2) * 10e3 / step, abs=0.005)
    assert f"which gains {1 - even / step:.0%}. The first micro-batch gains nothing" in finding.evidence


def test_a_host_that_falls_behind_in_a_sharded_optimizer_takes_no_turns():
    """Its GPU starves in the optimizer and in the next forward pass. Another rank has one hiccup."""
    late = {(0, 0): {"optimizer": 12}}
    late |= {(1, step): {"forward": 12, "optimizer": ms} for step, ms in ((1, 22), (2, 17), (3, 8))}
    ranks = job(8, lambda rank, step: late.get((rank, step), {}), steps=4, noise=0, **GPU)
    assert found(ranks) == [("Straggler", 1, "Optimizer")]


@pytest.mark.parametrize(
    ("size", "start"), [(1, "no loss worth"), (4, "no straggler among 4 ranks, and no loss worth")]
)
def test_a_healthy_verdict_says_where_the_time_goes(size, start):
    verdict = diagnose(job(size, noise=0)).verdict
    assert verdict.startswith(start) and "a step takes 80 ms: 75% computing, 10% in the optimizer, 6% " in verdict


def test_a_long_verdict_gives_up_its_smaller_losses_and_keeps_the_fix():
    ranks = job(extra=lambda rank, step: {"data_loading": 30, "optimizer": 90 * (rank == 1)})
    verdict = diagnose([msgspec.structs.replace(rank, pod="p" * 200, node="n" * 220) for rank in ranks]).verdict
    assert len(verdict) <= 600 and "input" not in verdict and verdict.endswith("slower memory.")


def test_a_rank_s_pauses_are_no_turns_though_all_ranks_compute_unevenly():
    def extra(rank, step):
        return {"host": 120 * (rank == 1 and step % 6 == 0), "forward": 55 * (step % 6 == 2 + 2 * rank)}

    first = diagnose(job(2, extra, steps=24)).findings[0]
    assert (first.type, first.rank, first.cause) == ("Straggler", 1, "Host")


@pytest.mark.parametrize(("ms", "blamed"), [(4, []), (8, [0])])
def test_a_device_that_is_a_little_slower_and_costs_next_to_nothing_is_not_blamed(ms, blamed):
    def extra(rank, step):
        return {"backward": ms * (rank == 0), "host": 3 * (rank == 1 + step % 31)}

    assert [rank for _, rank, _ in found(job(32, extra, noise=0, **GPU))] == blamed


def test_one_long_sequence_in_a_crowd_is_known_by_both_of_its_passes():
    def extra(rank, step):
        return {"forward": 4, "backward": 8} if rank == step else {}

    [finding] = diagnose(job(128, extra, **GPU)).findings
    assert (finding.type, finding.reason) == ("Imbalance", "SequenceLength")
