import os
import socket
import struct
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope_sidecar.collectors.torch.request import ProfileRequest
from rankscope_sidecar.kineto import codec
from rankscope_sidecar.kineto import endpoint as endpoint_module
from rankscope_sidecar.kineto.daemon import KinetoDaemon
from rankscope_sidecar.kineto.endpoint import Endpoint
from rankscope_sidecar.kineto.pollers import Poller, Pollers, trainer_age
from tests.unit.sidecar.client import Client, datagram, poll
from tests.unit.sidecar.collecting import Collecting
from tests.waiting import eventually


class Clock:
    """The endpoint's view of the time: frozen at the real time of its making, plus what a test adds."""

    def __init__(self):
        self.now = time.time()
        self.then = []

    def time(self):
        return self.now + (self.then.pop(0) if self.then else 0)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(endpoint_module, "time", made := Clock())
    return made


@pytest.fixture
def endpoint(folder, clock):
    made = Endpoint("trainer", folder)
    made.tend(clock.now)
    yield made
    made.close()


def exchange(endpoint, client, data):
    client.send(data)
    endpoint.answer_one()
    return client.reply()


def keys(request):
    return dict(line.split("=") for line in request.splitlines())


@pytest.mark.parametrize(("kinds", "idle"), [(3, True), (2, True), (1, False), (0, False)])
def test_a_poll(kinds, idle):
    assert codec.decode(poll(7, 3, kinds=kinds)) == codec.Poll(7, (3, 1), idle)


def test_a_request_by_time():
    options = {"shapes": True, "memory": True, "gpuBufferMB": 512}
    assert keys(codec.request_by_time("/x/a.json", options, start=110, seconds=1.5, warmup=2)) == {
        "ACTIVITIES_LOG_FILE": "/x/a.json",
        "PROFILE_START_TIME": "110000",
        "ACTIVITIES_DURATION_MSECS": "1500",
        "ACTIVITIES_WARMUP_PERIOD_SECS": "2",
        "ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB": "512",
        "PROFILE_REPORT_INPUT_SHAPES": "true",
        "PROFILE_WITH_STACK": "false",
        "PROFILE_PROFILE_MEMORY": "true",
        "PROFILE_WITH_FLOPS": "false",
        "PROFILE_WITH_MODULES": "false",
    }


@pytest.mark.parametrize(("now", "warmup"), [(106.9, 2), (107.5, 1), (108.95, 0), (109.1, None)])
def test_a_late_process_gets_less_warm_up_or_no_request(now, warmup):
    assert codec.warmup_that_fits(start=110, warmup=1.5, now=now) == warmup


def test_a_process_that_dropped_its_request_is_asked_again(endpoint):
    capture = Collecting("torch", seconds=1, warmup=2).capture
    offer = ProfileRequest(replace(capture, start=110, kineto=SimpleNamespace(endpoints={"trainer": endpoint})), [])
    poller = Poller(7, (), "address", born=0, last_poll=0, idle=True)

    def warmup_offered(now):
        if request := offer.request_for("trainer", poller, now):
            offer.taken_by("trainer", poller)
            return keys(request)["ACTIVITIES_WARMUP_PERIOD_SECS"]

    assert [warmup_offered(now) for now in (106.5, 107.5, 108.5, 109.5)] == ["2", None, "0", None]


def test_no_text_can_add_a_line():
    with pytest.raises(ValueError, match="path"):
        codec.request_by_steps("/a\nPROFILE_MEMORY", {}, 1, 0, 0)
    assert "PROFILE_MEMORY" not in keys(codec.request_by_steps("/a", {"stacks": "x\nPROFILE_MEMORY=true"}, 1, 0, 0))


def test_the_age_of_a_container_s_trainer():
    pollers = Pollers()
    pollers.add(codec.Poll(1, (), True), "launcher", born=0, now=0)
    assert trainer_age(pollers.all(), 50) == 50
    pollers.add(codec.Poll(5, (1,), True), "rank", born=40, now=40)
    pollers.add(codec.Poll(9, (5, 1), True), "loader", born=49, now=49)
    assert trainer_age(pollers.all(), 50) == 10


def test_polls_and_contexts_are_answered(endpoint, folder):
    first, second = Client(folder), Client(folder)
    assert exchange(endpoint, first, poll(7)) == b""
    for number, client in enumerate((first, second), 1):
        context = datagram(b"ctxt", struct.pack("iiq", 0, number, 0))
        assert exchange(endpoint, client, context) == struct.pack("i", number)


def test_a_stale_poll_gets_no_answer(endpoint, folder, clock):
    clock.now += 60
    assert exchange(endpoint, Client(folder), poll(7)) is None


def test_after_a_late_answer_one_poll_goes_unanswered_so_that_the_lag_clears(endpoint, folder, clock):
    client = Client(folder)
    clock.then = [0, 60]
    assert [exchange(endpoint, client, poll(7)) for _ in range(3)] == [b"", None, b""]


def test_a_process_that_has_ended_is_forgotten(endpoint, folder, clock):
    ended, stalled = Client(folder), Client(folder)
    exchange(endpoint, ended, poll(7))
    exchange(endpoint, stalled, poll(8))
    ended.socket.close()
    endpoint.tend(time.time() + 60)  # the agent itself stood still
    assert [poller.pid for poller in endpoint.pollers.all()] == [8]
    for second in range(62, 90, 2):
        endpoint.tend(time.time() + second)
    assert endpoint.pollers.all() == []


def test_another_daemon_keeps_the_path_until_it_ends(folder):
    daemon = KinetoDaemon({"trainer": folder})
    daemon.start()
    os.unlink(f"{folder}/dynolog")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other:
        other.bind(f"{folder}/dynolog")
        inode = os.stat(f"{folder}/dynolog").st_ino
        assert eventually(daemon.problem).outcome == "Conflict"
        assert os.stat(f"{folder}/dynolog").st_ino == inode
    eventually(lambda: daemon.problem() is None)
    daemon.stop()
    assert os.listdir(folder) == []


def test_no_datagram_harms_the_endpoint_or_gets_a_malformed_reply(endpoint, folder):
    client = Client(folder)
    bodies = st.one_of(
        st.binary(max_size=80), st.builds(struct.Struct("iiq3i").pack, *[st.integers(-(2**31), 2**31 - 1)] * 6)
    )

    @given(st.one_of(st.binary(max_size=2000), st.builds(datagram, st.sampled_from([b"req", b"ctxt", b"?"]), bodies)))
    def survives(data):
        assert len(exchange(endpoint, client, data) or b"") in (0, 4)
        assert exchange(endpoint, client, poll(7)) == b""

    survives()


@pytest.mark.parametrize(
    ("ancestors", "born", "levels", "learned", "spared"),
    [
        ((1,), 5, 0, False, False),  # a rank of some launcher, or Lightning's second
        ((1,), 30, 0, False, True),  # born after a child of the same parent had ended
        ((1,), 30, 1, False, False),  # torchrun has restarted its workers
        ((2, 1), 5, 1, False, True),
        ((2, 1), 5, 2, False, False),  # DeepSpeed has two levels of launchers
        ((2, 1), 5, 0, True, False),
    ],
)
def test_which_processes_may_be_loader_workers(ancestors, born, levels, learned, spared):
    pollers = Pollers()
    for pid, above in ((1, ()), (2, (1,)), (3, (1,))):
        pollers.add(codec.Poll(pid, above, True), f"socket-{pid}", born=0, now=20)
    pollers.forget(3)
    pollers.launchers |= {"socket-2"} if learned else set()
    assert pollers.may_be_loader_worker(Poller(9, ancestors, "", born, 40, True), levels) is spared
