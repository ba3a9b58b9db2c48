"""Where this process stands in its job: on which axes of a mesh, and as which Ray actor. It only reads."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from typing import Any

_MAX_AXES = 8
_MAX_GROUPS = 256
_OF_A_MESH = re.compile(r"mesh_(\w{1,30})", re.ASCII)
# How Megatron and vLLM describe their groups.
_KNOWN = {
    "DATA_PARALLEL_GROUP": "dp",
    "TENSOR_MODEL_PARALLEL_GROUP": "tp",
    "PIPELINE_MODEL_PARALLEL_GROUP": "pp",
    "CONTEXT_PARALLEL_GROUP": "cp",
    "EXPERT_MODEL_PARALLEL_GROUP": "ep",
}


def axes(rank: int, has_sends: bool) -> list[tuple[str, int, int]]:
    """Each with this rank's place on it, and its size. A mesh names the group of each axis after it."""
    found: dict[str, tuple[str, int, int]] = {}
    with suppress(AttributeError, LookupError, RuntimeError):
        groups = list(sys.modules["torch.distributed.distributed_c10d"]._world.pg_group_ranks.items())
        for group, places in groups[:_MAX_GROUPS]:
            description = str(getattr(group, "group_desc", ""))
            of_a_mesh = _OF_A_MESH.fullmatch(description)
            name = of_a_mesh[1] if of_a_mesh else _KNOWN.get(description)
            if name and len(places) > 1 and rank in places:
                found.setdefault(name, (name, places[rank], len(places)))
        if len(groups) == 1 and has_sends and "torch.distributed.pipelining" in sys.modules:
            return [("pp", rank, len(groups[0][1]))]
    return list(found.values())[:_MAX_AXES]


def actor() -> str:
    """The class of the Ray actor that this process holds."""
    with suppress(AttributeError, LookupError, RuntimeError, TypeError):
        actors: Any = vars(vars(sys.modules["ray._private.worker"])["global_worker"])["actors"]
        return str(type(list(actors.values())[0]).__name__[:60].encode(errors="replace").decode())  # noqa: RUF015
    return ""
