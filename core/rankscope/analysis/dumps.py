"""Read the files that torch's flight recorder writes, one for each rank. Nothing in them is ever run."""

import io
import json
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from rankscope.analysis.walking import files_among
from rankscope.diagnosis.hangs.findings import StillRank
from rankscope.errors import UserError
from rankscope.messages.wording import some
from rankscope.stacks.flight_recorder import Dump, state_of
from rankscope.trace.readers.compression import unpacked

MAX_BYTES = 256 << 20
_HEAD_BYTES = 1 << 12
_PICKLE = b"\x80"
# Torch's JSON has its keys in order, and a pickle begins with the version.
_KEYS = re.compile(rb"(comm_lib_version|nccl_comm_state|nccl_version|pg_config|pg_status|collective_seq_id)")
_PICKLED_VERSION = re.compile(rb"\x80[\x02-\x05].{0,24}version.{1,24}\d\.\d", re.DOTALL)
_RANK = re.compile(r"(?:^|\D)([0-9]{1,6})(?:\.[A-Za-z]+|\.bz2)*$")


class _OnlyData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to the Python object {module}.{name}, and a dump holds only data")


def is_dump(path: Path) -> bool:
    """By its first bytes. A trace names its groups with the same word, so it is told by its own."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = unpacked(file, []).read(_HEAD_BYTES)
            if head.startswith(_PICKLE):
                return bool(_PICKLED_VERSION.match(head) or _KEYS.search(head))
            text = head.decode(json.detect_encoding(head), errors="replace")
            is_a_trace = any(key in text for key in ("traceEvents", "schemaVersion", "distributedInfo"))
            return "{" in text[:32] and bool(_KEYS.search(text.encode())) and not is_a_trace
    return False


def dumps_among(paths: Sequence[Path]) -> list[Path]:
    """Their names need have no suffix."""
    return files_among(paths, is_dump)


def read_dumps(paths: Sequence[Path], name_of: Callable[[Path], str]) -> tuple[list[StillRank], list[str]]:
    """With a sentence on each file that was skipped. A rank whose dump was cut off may be the one at fault."""
    by_rank, skipped = defaultdict[int, list[Path]](list), []
    for path in paths:
        if number := _RANK.search(path.name) or _RANK.search(path.parent.name):
            by_rank[int(number[1])].append(path)
        else:
            skipped.append(
                f"{name_of(path)} is a dump whose name does not end in its rank, as in trace_3. It is skipped."
            )
    ranks = []
    for rank, files in sorted(by_rank.items()):
        if len({file.stem.partition(".")[0] if file.suffix[1:].isalpha() else file.name for file in files}) > 1 or (
            len({file.parent for file in files}) > 1
        ):
            raise UserError(f"Several dumps claim rank {rank}: {some(map(name_of, files))}. Name those of one hang.")
        try:
            ranks.append(StillRank(rank, state_of([_read(max(files, key=lambda file: file.suffix != ".json"))])))
        except ValueError as error:
            skipped.append(
                f"{name_of(files[0])} is a flight recorder's dump that cannot be read: {error}. It is skipped."
            )
    if not ranks:
        raise UserError(f"No dump could be used. {skipped[0]}")
    return ranks, skipped


def _read(path: Path) -> Dump:
    """Raises ValueError."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES or len(body := unpacked(file, []).read(MAX_BYTES + 1)) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        loaded: Any = _OnlyData(io.BytesIO(body)).load() if body.startswith(_PICKLE) else json.loads(body)
        return msgspec.convert(loaded, Dump)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(str(error).removesuffix(".") or type(error).__name__) from None
