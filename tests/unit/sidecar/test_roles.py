from dataclasses import replace

import pytest

from rankscope.records.protocol import Plan
from rankscope.trace.scan import TraceScan
from rankscope_sidecar.collectors.torch import caveats, process_roles
from rankscope_sidecar.collectors.torch.process_roles import TracedProcess
from rankscope_sidecar.collectors.torch.request_state import RequestResult

BY_TIME = Plan("run", start=100, seconds=5, warmup=2, collectors={})
TRAINS = TraceScan(operators=True, training=True, steps=8, whole=True, ended=105)
LOADS, NOTHING = TraceScan(operators=True, whole=True), TraceScan(whole=True)


def chain(*scans):
    """Each process is the child of the one before. None stands for a process that ended with no trace."""
    return [
        TracedProcess("c", pid, tuple(range(1, pid)), RequestResult.WHOLE if seen else RequestResult.GONE, seen)
        for pid, seen in enumerate(scans, 1)
    ]


@pytest.mark.parametrize(
    ("everyone", "expected", "problem"),
    [
        (chain(TRAINS), "RANK", None),
        (chain(NOTHING, TRAINS, LOADS), "HELPER RANK HELPER", None),
        (chain(None, TRAINS, None), "HELPER RANK HELPER", None),
        (chain(LOADS, TRAINS), "HELPER RANK", None),
        (chain(TRAINS, TRAINS), "RANK RANK", None),
        (chain(NOTHING, LOADS, LOADS), "HELPER RANK HELPER", None),
        (chain(NOTHING, NOTHING, NOTHING), "HELPER IDLE HELPER", "Empty"),
        (chain(NOTHING, None), "HELPER LOST", "ProcessGone"),
        ([], "", "NoProcess"),
    ],
)
def test_roles(everyone, expected, problem):
    assert " ".join(process_roles.role(process, everyone).name for process in everyone) == expected
    assert [item.outcome for item in process_roles.losses(everyone)] == ([problem] if problem else [])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, None),
        ({"gpu": True, "kernels": True}, None),
        ({"gpu": True}, "no GPU kernels"),
        ({"ended": 102}, "gpuBufferMB"),
        ({"steps": 2}, "spec.window"),
        ({"whole": False}, "cut off"),
    ],
)
def test_warnings(change, words):
    found = caveats.warnings(chain(replace(TRAINS, **change)), BY_TIME, 100)
    assert [words in str(warning) for warning in found] == ([True] if words else [])


@pytest.mark.parametrize(("asked", "words"), [(5, "only just started"), (1, "lengthen spec.window")])
def test_too_few_steps_in_a_window_by_steps(asked, words):
    plan = Plan("run", start=100, seconds=300, warmup=2, collectors={}, steps=asked)
    [warning] = caveats.warnings(chain(replace(TRAINS, steps=1)), plan, 100)
    assert words in str(warning)
