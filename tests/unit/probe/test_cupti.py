"""When CUPTI is torn down. bench/gpu.py checks the same on a GPU."""

import ctypes
import os
from types import SimpleNamespace

import pytest

from rankscope_probe import torch_facts
from rankscope_probe.cupti import Cupti

getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))  # as Kineto reads it


@pytest.fixture
def job(monkeypatch):
    def start(cuda, variable=None):
        if variable:
            monkeypatch.setenv("TEARDOWN_CUPTI", variable)
        return Cupti(SimpleNamespace(version=SimpleNamespace(cuda=cuda)))

    monkeypatch.setattr(torch_facts, "may_use_an_accelerator", lambda torch: True)
    yield start
    os.unsetenv("TEARDOWN_CUPTI")


@pytest.mark.parametrize(
    ("cuda", "has_graphs", "variable", "is_torn_down"),
    [
        ("12.6", True, None, False),
        ("13.0", True, None, False),
        ("13.0", False, None, True),
        ("12.4", False, None, True),
        ("12.4", True, None, False),
        ("13.0", True, "1", False),
        ("12.8", False, "0", False),
    ],
)
def test_an_automatic_capture_uses_cupti_only_if_it_is_torn_down(job, cuda, has_graphs, variable, is_torn_down):
    cupti = job(cuda, variable)
    if has_graphs:
        cupti.note_a_graph()
    assert (cupti.allows_a_trace(is_automatic=True), cupti.allows_a_trace(is_automatic=False)) == (is_torn_down, True)
    cupti.prepare()
    assert (getenv(b"TEARDOWN_CUPTI") == b"1", cupti.is_attached) == (is_torn_down, not is_torn_down)
    assert os.environ.get("TEARDOWN_CUPTI") == variable


@pytest.mark.parametrize(("cuda", "is_allowed"), [("11.8", False), ("12.10", True)])
def test_on_an_old_cuda_cupti_is_not_started_again_once_the_job_has_a_graph(job, cuda, is_allowed):
    cupti = job(cuda)
    cupti.prepare()
    cupti.note_the_end(100)
    cupti.note_a_graph()
    assert (cupti.allows_a_trace(is_automatic=False), getenv(b"TEARDOWN_CUPTI")) == (is_allowed, b"0")
    assert not cupti.is_attached


def test_a_graph_that_is_made_during_a_trace_calls_the_teardown_off_unless_that_has_begun(job):
    cupti = job("13.0")
    cupti.prepare()
    cupti.note_a_graph()
    cupti.note_the_end(100)
    assert (cupti.is_attached, getenv(b"TEARDOWN_CUPTI"), cupti.may_await_a_call(0)) == (True, b"0", True)


def test_a_teardown_is_over_only_once_the_job_has_stepped_again(job):
    cupti = job("13.0")
    assert not cupti.may_await_a_call(stepped_at=0)
    cupti.prepare()
    cupti.note_the_end(100)
    assert [cupti.may_await_a_call(stepped_at) for stepped_at in (99, 100.5, 110)] == [True, True, False]


def test_a_torch_without_cuda_is_left_alone(job):
    cupti = job(None)
    cupti.prepare()
    assert (cupti.allows_a_trace(is_automatic=True), cupti.is_attached, getenv(b"TEARDOWN_CUPTI")) == (
        True,
        False,
        None,
    )
