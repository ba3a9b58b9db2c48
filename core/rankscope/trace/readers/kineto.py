"""The Chrome traces that PyTorch's profiler writes, plain or gzipped."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from rankscope.trace.events import ANY_EVENT, whole
from rankscope.trace.gathering import Gathered
from rankscope.trace.readers.chrome_json import OTHER_FORMATS, TraceReader
from rankscope.trace.readers.format import MergedTrace, RankEvents, TraceError, TraceFormat

MERGED_KEY = "rankscopeMergedRanks"  # in a merged trace's header

_ENOUGH_EVENTS, _ENOUGH_UNREADABLE = 20_000, 1000  # to tell that a file is not PyTorch's trace
_FEW_EVENTS = 100  # an empty trace still names its processes and threads
_KINETOS_KEYS = ("schemaVersion", "deviceProperties", "distributedInfo")


class Kineto(TraceFormat):
    suffixes: tuple[str, ...] = (".json", ".trace")
    reads_gzip = True

    def matches(self, head: bytes) -> bool:
        """JSON has no magic number, and its own errors say best what is wrong with a file."""
        return not head.startswith(tuple(OTHER_FORMATS))

    def read(self, file: BinaryIO) -> Iterator[RankEvents]:
        reader = TraceReader(file)
        if MERGED_KEY in reader.metadata:
            raise MergedTrace("is a merged trace. Name the ranks' own files.")
        events, metadata = _gather(reader), reader.metadata
        distributed = metadata.get("distributedInfo")
        distributed = distributed if isinstance(distributed, dict) else {}
        yield RankEvents(
            events,
            rank=_number(distributed.get("rank")),
            world_size=_number(distributed.get("world_size")),
            host=ascii(metadata["host_name"])[1:-1][:253] if isinstance(metadata.get("host_name"), str) else None,
            base_us=(_number(metadata.get("baseTimeNanoseconds"), 2**63) or 0) / 1000,
            has_a_gpu=bool(metadata.get("deviceProperties")),
            gpu=_gpu(metadata),
            group_size=_only_group_size(distributed),
            damage=reader.damage,
        )


def _gather(reader: TraceReader) -> Gathered:
    gathered = Gathered()
    for batch in reader.batches(ANY_EVENT):
        gathered.read(batch)
        batch.clear()  # so that the next one gets the same memory, which is in the cache
        if gathered.events > _ENOUGH_EVENTS or reader.skipped > _ENOUGH_UNREADABLE:
            _refuse_others(reader, gathered)
    _refuse_others(reader, gathered)
    if len(processes := gathered.stepping_processes) > 1:
        raise TraceError(f"holds the steps of {len(processes)} processes, so it is merged. Name the ranks' own files.")
    return gathered


def _refuse_others(reader: TraceReader, gathered: Gathered) -> None:
    """A launcher's trace has no operators either, but it has Kineto's header, or its span, or no spans at all."""
    if not gathered.events and reader.skipped:
        raise TraceError("is not a timeline: its list holds no trace events.")
    names = gathered.names
    if names.is_kinetos or names.unread_device or any(key in reader.metadata for key in _KINETOS_KEYS):
        return
    if gathered.has_spans or gathered.events > _FEW_EVENTS:
        raise TraceError(
            "is another profiler's timeline: none of its events is of PyTorch's profiler. "
            "Record one with torch.profiler, or open this one in Perfetto."
        )


def _number(value: Any, limit: int = 2**24) -> int | None:
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < limit else None


def _gpu(metadata: dict[str, Any]) -> str:
    """Empty unless all of the node's GPUs have one name."""
    listed = metadata.get("deviceProperties")
    names = [device.get("name") for device in listed if isinstance(device, dict)] if isinstance(listed, list) else []
    is_one = names and isinstance(names[0], str) and names.count(names[0]) == len(names)
    return ascii(names[0])[1:-1][:60] if is_one else ""


def _only_group_size(distributed: dict[str, Any]) -> int:
    """The size that all of the rank's process groups have, or 0."""
    if isinstance(groups := distributed.get("pg_config"), list) and groups:
        sizes = {whole(group.get("pg_size")) if isinstance(group, dict) else 0 for group in groups}
        return sizes.pop() if len(sizes) == 1 else 0
    # No collective of two ranks can have a smaller group.
    is_alone = distributed.get("pg_count") == 1 or distributed.get("world_size") == 2
    return whole(distributed.get("world_size")) if is_alone else 0
