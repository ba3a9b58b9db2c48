"""Which rank a folder is of, and which process groups it is in."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

import msgspec

from rankscope.trace.readers.ascend.layout import Part, part_of
from rankscope.trace.readers.ascend.small_files import decoded, read_part
from rankscope.trace.readers.format import Beside

_Number = Annotated[int, msgspec.Meta(ge=-1, lt=2**24)]
_FOLDER = re.compile(r"(?!rank|worker)([\w.-]{1,253})_\d{1,10}_\d{14,17}_ascend_pt", re.ASCII)
_NUMBERED = re.compile(r"profiler_info_(\d{1,7})\.", re.ASCII)


class Group(msgspec.Struct):
    group_name: str = ""
    global_ranks: list[_Number] = []


class _Info(msgspec.Struct):
    rank_id: _Number | None = None


class _Arguments(msgspec.Struct):
    world_size: _Number | None = None


class _Metadata(msgspec.Struct):
    distributed_args: _Arguments | None = None
    parallel_group_info: dict[str, Group] = {}


@dataclass
class Identity:
    rank: int | None = None
    host: str | None = None
    stated_world_size: int | None = None
    groups: dict[str, Group] = field(default_factory=dict)  # by their keys

    @property
    def world_size(self) -> int | None:
        whole = (len(group.global_ranks) for group in self.groups.values() if group.group_name == "default_group")
        return self.stated_world_size or next(whole, None) or None

    def add_groups(self, by_name: dict[str, Group]) -> None:
        self.groups |= {key_of(name): group for name, group in by_name.items()}


def key_of(communicator: str) -> str:
    """The number by which CANN's files know a communicator: two 32-bit polynomial hashes of its name, side by side."""
    high = low = 0
    for code in map(ord, communicator[:1000]):
        high, low = (high * 29 + code) % 2**32, (low * 131 + code) % 2**32
    return str(high << 32 | low)


def identity_of(beside: Beside, damage: list[str]) -> Identity:
    info = read_part(beside, Part.INFO, partial(decoded, kind=_Info), damage) or _Info()
    metadata = read_part(beside, Part.METADATA, partial(decoded, kind=_Metadata), damage) or _Metadata()
    numbered = [_NUMBERED.search(name) for name in beside.files if part_of(name) is Part.INFO]
    rank = info.rank_id if info.rank_id is not None and info.rank_id >= 0 else None
    if rank is None and len(numbered) == 1 and numbered[0]:
        rank = int(numbered[0][1])
    folder = _FOLDER.fullmatch(beside.folder)
    size = metadata.distributed_args.world_size if metadata.distributed_args else None
    identity = Identity(rank, folder[1] if folder else None, size if size and size > 0 else None)
    identity.add_groups(metadata.parallel_group_info)
    return identity
