"""What the probe reads to tell a rank's role."""

import sys
from types import SimpleNamespace

from rankscope_probe import bytecode, placement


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
