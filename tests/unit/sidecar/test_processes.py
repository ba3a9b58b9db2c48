from dataclasses import replace

import pytest

from rankscope.records.protocol import Trainer
from rankscope.stacks.model import waits_for_a_child
from rankscope_sidecar.collectors.pyspy.processes import PythonProcess, is_a_launcher, ranks_among


def process(pid, parent, command="python train.py", name="python", **environment):
    return PythonProcess(pid, parent, name, command, environment)


@pytest.mark.parametrize(
    ("processes", "ranks"),
    [
        ([process(1, 0), process(2, 1), process(3, 1, "python -c spawn_main", "pt_data_worker")], [1]),
        (
            [
                process(1, 0, "python /bin/torchrun train.py", RANK="0"),
                process(2, 1, RANK="0", LOCAL_RANK="0"),
                process(3, 2, "python -c spawn_main", RANK="0", LOCAL_RANK="0"),
                process(4, 0, "python -m tensorboard"),
                process(5, 0, "python -m rankscope_sidecar.agent"),
            ],
            [2],
        ),
        ([process(1, 0), process(2, 1, LOCAL_RANK="1")], [1, 2]),
    ],
    ids=["alone", "torchrun", "lightning"],
)
def test_which_processes_are_ranks(processes, ranks):
    assert [item.pid for item in ranks_among(processes)] == ranks


def test_the_forked_children_of_a_process_that_waits_for_them_are_no_workers():
    assert [item.pid for item in ranks_among([replace(process(1, 0), is_in_wait=True), process(2, 1)])] == [1, 2]


@pytest.mark.parametrize(
    ("parent", "child_may_train", "innermost", "expected"),
    [
        ({"has_a_framework": True}, True, "Popen.wait (subprocess.py:1264)", True),
        ({"has_a_framework": True}, True, "communicate (subprocess.py:1209)", True),
        ({"has_a_framework": True}, True, "BaseProcess.join (multiprocessing/process.py:149)", True),
        ({}, True, "poll (launch.py:9)", True),
        ({"has_a_framework": True}, True, "backward (torch/_tensor.py:1)", False),
        ({"has_a_framework": True}, False, "Popen.wait (subprocess.py:1264)", False),
        ({"has_a_framework": True, "known": Trainer("main", 1, rank=0)}, True, "wait (subprocess.py:1264)", False),
    ],
    ids=["wait", "communicate", "join", "no framework", "lightning", "stuck in an upload", "a known rank"],
)
def test_a_launcher_is_told_from_a_rank_that_has_children(parent, child_may_train, innermost, expected):
    child = replace(process(3, 2), has_a_framework=child_may_train, ancestors=(2, 1))
    only_waits = waits_for_a_child(["main (train.py:1)", innermost])
    assert is_a_launcher(replace(process(1, 0), **parent), [child], only_waits) == expected
