"""The xla collector against real JAX, and against small servers for what JAX cannot be made to do."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Plan
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.xla import collector, wire
from rankscope_sidecar.collectors.xla.wire import encode, parts
from rankscope_sidecar.upload import UploadError
from tests.ports import free_port
from tests.waiting import eventually

ONE_EVENT = encode({1: encode({3: encode({4: encode({1: 1})})})})


class Bucket(dict):
    async def send(self, name, source):
        next(iter(source()))  # an upload may start again
        self[name] = b"".join(source())
        return len(self[name]), "0" * 64


def capture(port, seconds=1.0, lead=2.0, folder=None, bucket=None):
    plan = Plan("run", time.time() + lead, seconds, 0, {"xla": {"port": port}})
    kineto = SimpleNamespace(endpoints={"trainer": SimpleNamespace(folder=str(folder))} if folder else {})
    bucket = Bucket() if bucket is None else bucket
    return Capture("xla", plan, plan.start, kineto, bucket, asyncio.Event(), id, lambda: asyncio.sleep(0), {}, list)


def only_problem(taken):
    [problem] = asyncio.run(collector.collect(taken)).problems
    assert problem.detail.startswith("xla: ")
    assert not taken.uploads
    return problem


@pytest.fixture(scope="module")
def jax(tmp_path_factory):
    port, control = free_port(), tmp_path_factory.mktemp("jax")
    command = [sys.executable, Path(__file__).parents[2] / "e2e/jax_trainer.py", str(port)]
    with subprocess.Popen(command, env=os.environ | {"CONTROL": str(control)}) as trainer:
        try:
            eventually(lambda: any(path.stat().st_size for path in control.iterdir()), "JAX to step")
            yield port
            assert trainer.poll() is None
        finally:
            trainer.kill()


@contextmanager
def serving(**methods):
    server = grpc.server(ThreadPoolExecutor(2))
    handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("tensorflow.ProfilerService", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0)


def call(port, method, request):
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.max_receive_message_length", -1)]) as channel:
        return channel.unary_unary(method)(request)


def started_at(xspace):
    """The first stat of this plane is profile_start_time: its field 1, then a varint in field 3."""
    [plane] = [plane for plane in parts(memoryview(xspace), 1) if b"Task Environment" in map(bytes, parts(plane, 2))]
    return min(sum((byte & 0x7F) << 7 * n for n, byte in enumerate(stat[3:])) for stat in parts(plane, 6)) / 1e9


def test_jax_waits_for_the_start_and_a_large_reply_arrives_whole(jax, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_MEMORY_LIMIT", str(512 << 20))
    taken = capture(jax, seconds=2)
    assert not asyncio.run(collector.collect(taken)).problems
    xspace = taken.uploader[f"@xla/{jax}.xplane.pb"]
    assert len(xspace) > 4 << 20
    assert b"train_step" in xspace
    assert taken.start <= started_at(xspace) < taken.start + 2


def test_a_second_capture_is_busy_and_a_pod_that_ends_delivers_what_there_is(jax):
    async def run():
        both = {
            asyncio.create_task(collector.collect(one)): one for one in (capture(jax, 600, 0), capture(jax, 600, 0))
        }
        [refused], [running] = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        assert [problem.outcome for problem in refused.result().problems] == [Outcome.BUSY]
        await asyncio.sleep(1)  # the length of the profile
        both[running].terminating.set()
        assert not (await running).problems
        assert b"train_step" in both[running].uploader[f"@xla/{jax}.xplane.pb"]

    asyncio.run(run())


async def refuse(name, source):
    raise UploadError("It said no.")


def test_a_server_that_ignores_emit_xspace_writes_into_the_shared_folder(jax, tmp_path):
    def without_the_field(request, context):
        return call(jax, wire.PROFILE, request.removesuffix(encode({9: True})))

    with serving(Profile=without_the_field) as port:
        taken = capture(port, folder=tmp_path)
        assert not asyncio.run(collector.collect(taken)).problems
        assert b"train_step" in taken.uploader[f"@xla/{port}.xplane.pb"]
        assert [Path(*place) for place in taken.spent] == list(tmp_path.iterdir())
        assert only_problem(capture(port)).outcome is Outcome.PROFILER_FAILED

        refused = capture(port, folder=tmp_path, bucket=SimpleNamespace(send=refuse))
        assert f"It stays at {tmp_path}" in only_problem(refused).detail and not refused.spent


def test_an_absent_server_is_told_how_to_start():
    port = free_port()
    problem = only_problem(capture(port, lead=0))
    assert problem.outcome is Outcome.NOT_PREPARED
    assert f"start_server({port})" in problem.detail


@pytest.mark.parametrize(
    ("response", "outcome", "words"),
    [
        (None, Outcome.NOT_PREPARED, "not a profiler"),
        (encode({7: True}), Outcome.EMPTY, "too old"),
        (encode({8: encode({1: encode({2: "/host:CPU"})})}), Outcome.EMPTY, "no event"),
        (encode({8: ONE_EVENT})[:-1], Outcome.PROFILER_FAILED, "not a profile"),
    ],
)
def test_a_reply_without_a_profile(response, outcome, words):
    with serving(**{} if response is None else {"Profile": lambda *_: response}) as port:
        problem = only_problem(capture(port, 60))
    assert (problem.outcome, words in problem.detail) == (outcome, True)


@pytest.mark.parametrize(("megabytes", "fits"), [(80, True), (150, False), (420, False)])
def test_what_fits_in_a_sidecar_of_the_default_size(megabytes, fits, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_MEMORY_LIMIT", str(512 << 20))
    with serving(Profile=lambda *_: encode({8: ONE_EVENT + encode({4: bytes(megabytes << 20)})})) as port:
        result = asyncio.run(collector.collect(capture(port, 60)))
    assert ["384 MiB" in problem.detail for problem in result.problems] == ([] if fits else [True])


def test_a_window_that_has_passed_and_a_bucket_that_refuses():
    with serving(Profile=lambda *_: encode({8: ONE_EVENT + encode({3: "No TPU"})})) as port:
        assert only_problem(capture(port, lead=-5)).outcome is Outcome.MISSED_WINDOW
        assert only_problem(capture(port, 60, bucket=SimpleNamespace(send=refuse))).outcome is Outcome.UPLOAD_FAILED
        complaint, late, *_ = asyncio.run(collector.collect(capture(port, 60, lead=-5))).warnings
    assert "No TPU" in complaint
    assert "late" in late


def test_a_trainer_that_ends_in_the_window():
    called, over = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with serving(Profile=lambda *_: called.set() or over.wait(90)) as port:
            problem = pool.submit(only_problem, capture(port, 60))
            assert called.wait(90)
        over.set()
        assert problem.result().outcome is Outcome.PROCESS_GONE


def test_the_agent_never_loads_grpc():
    script = "import sys, rankscope_sidecar.collectors.xla.collector; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
