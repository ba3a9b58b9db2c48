import json
from xml.etree import ElementTree

import pytest

from rankscope.stacks import formats
from rankscope.stacks.hang import Process, by_likeness, find_hangs
from rankscope.stacks.model import DominantStack, is_helper, parse_folded

REDUCE, BARRIER = (
    "all_reduce (torch/distributed/distributed_c10d.py:9)",
    "barrier (torch/distributed/distributed_c10d.py:5)",
)
LOCK, ITEM = "wait_for_lock (train.py:3)", "log_loss (train.py:8)"


def hangs(*places, share=1.0, wakeups=0):
    dominant = [
        DominantStack(rank, rank, ["main (train.py:1)", place], share, 250, wakeups)
        for rank, place in enumerate(places)
    ]
    return [item.rank for item in find_hangs(by_likeness([Process("p", "n", item, item.rank, 5) for item in dominant]))]


@pytest.mark.parametrize(
    ("places", "ranks"),
    [
        ((REDUCE, LOCK), [1]),
        ((LOCK, REDUCE, LOCK), [0, 2]),
        ((ITEM, ITEM, LOCK), [2]),
        ((REDUCE, BARRIER, REDUCE), [1]),
        ((REDUCE, REDUCE), [None]),
        ((ITEM, LOCK), [None]),
        ((LOCK, LOCK), []),
    ],
)
def test_the_odd_rank(places, ranks):
    assert hangs(*places) == ranks


@pytest.mark.parametrize(("share", "wakeups", "ranks"), [(0.8, 0, []), (1, 10, []), (0.99, 4000, []), (1, 4000, [1])])
def test_ranks_that_wait_for_a_straggler_still_move(share, wakeups, ranks):
    assert hangs(REDUCE, LOCK, share=share, wakeups=wakeups) == ranks


def test_both_formats_keep_the_proportions_and_names_stay_text():
    counts = parse_folded("main;a;<script>\x01 3\nmain;a 1\nother;b 4\nnot a line\n")
    boxes = ElementTree.fromstring(formats.flame_graph("a & b", counts)).findall("{*}g")
    widths = {box[0].text.partition(":")[0]: float(box[1].get("width")) for box in boxes}
    assert widths == {"main": 600, "a": 600, "<script>?": 450, "other": 600, "b": 600}
    profiles = json.loads(formats.speedscope("title", counts, rate=2))["profiles"]
    assert [(item["name"], item["weights"]) for item in profiles] == [("main", [1.5, 0.5]), ("other", [2])]


def test_idle_workers_with_no_rank_do_not_outvote_a_trainer():
    stacks = [[ITEM], [LOCK], [LOCK], [LOCK]]
    processes = [
        Process("p", "n", DominantStack(pid, None, stack, 1, 250, 0), None, 5) for pid, stack in enumerate(stacks)
    ]
    assert find_hangs(by_likeness(processes)) == []
    assert is_helper(["_bootstrap (multiprocessing/process.py:3)", "worker (multiprocessing/pool.py:114)"])
    assert not is_helper(["_wrap (torch/multiprocessing/spawn.py:90)", "worker (train.py:4)"])
