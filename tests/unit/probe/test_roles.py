"""What the probe reads to tell a rank's role."""

import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from rankscope_probe import bytecode, placement, sends


def here():
    frame = sys._getframe(1)
    return frame.f_code, frame.f_lineno


def test_loops_are_counted_once_though_they_continue():
    outside = here()
    for _ in range(1):
        outer = here()
        for token in range(2):
            if not token:
                continue
            inner = here()
    assert [bytecode.loops_around(*place) for place in (outside, outer, inner)] == [0, 1, 2]
    assert bytecode.loops_around(*inner, outer[1]) == 1


class Group:
    def __init__(self, description):
        self.group_desc = description


def test_axes_come_from_the_descriptions_of_the_groups(monkeypatch):
    groups = {"default_pg": [0, 1, 2, 3], "mesh_dp": [1, 3], "TENSOR_MODEL_PARALLEL_GROUP": [2, 3], "mesh_cp": [3]}
    ranks = {Group(name): {rank: at for at, rank in enumerate(own)} for name, own in groups.items()}
    c10d = SimpleNamespace(_world=SimpleNamespace(pg_group_ranks=ranks))
    monkeypatch.setitem(sys.modules, "torch.distributed.distributed_c10d", c10d)
    assert placement.axes(3, False) == [("dp", 1, 2), ("tp", 1, 2)]


def test_an_unknown_ray_has_no_actor(monkeypatch):
    worker = SimpleNamespace(global_worker=SimpleNamespace(actors={1: Group("")}))
    monkeypatch.setitem(sys.modules, "ray._private.worker", worker)
    assert placement.actor() == "Group"
    worker.global_worker.actors = None
    assert placement.actor() == ""


def test_a_blocking_receive_is_timed_until_it_returns_and_a_send_tells_its_rank(monkeypatch):
    for name, value in {"were_made": False, "are_all_timed": True, "destinations": set()}.items():
        monkeypatch.setattr(sends, name, value)

    def irecv():
        sends.note(sys._getframe())

    def recv():
        irecv()
        return time.time()

    def send(dst):
        sends.note(sys._getframe())

    returned_at = recv()
    assert sends.starts.pop() <= returned_at <= sends.ends.pop() and sends.are_all_timed
    send(3), send(object()), irecv()
    assert (sends.destinations, sends.are_all_timed) == ({3, -1}, False)
    sends.starts.clear(), sends.ends.clear()


FUNCTIONAL = """
import traceback, torch, torch.distributed as dist, torch.distributed._functional_collectives as functional
from rankscope_probe import exchanges
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
packet = torch.ops._c10d_functional.all_to_all_single
table = {packet: 1, packet.default: 2}
def exchange(tokens):
    return functional.all_to_all_single(tokens, [len(tokens)], [len(tokens)], dist.group.WORLD) + 1
def failure():
    try:
        packet(torch.ones(2), "no sizes")
    except RuntimeError:
        return traceback.format_exc()
compiled, plain = torch.compile(exchange, backend="aot_eager", dynamic=True, fullgraph=True), failure()
exchanges.watch(True), exchanges.stepped()
assert (table[packet], table[packet.default], failure()) == (1, 2, plain)
exchanges.take()
assert compiled(torch.ones(5, 3)).sum() == 30
print(exchanges.take())
exchanges.watch(False)
torch._dynamo.config.error_on_recompile = True
assert compiled(torch.ones(7, 3)).sum() == 42 and not exchanges.take()
"""


@pytest.mark.long
def test_a_functional_all_to_all_is_read_once_and_the_compiler_does_not_notice():
    ran = subprocess.run([sys.executable, "-c", FUNCTIONAL], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.splitlines()[-1:]) == (0, ["[['all_to_all_single', 1, 60, 60]]"]), ran.stderr
