import pytest

from rankscope_sidecar.collectors.pyspy.processes import PythonProcess, ranks_among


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
