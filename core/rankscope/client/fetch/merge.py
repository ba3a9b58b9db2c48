"""Several ranks as one trace for Perfetto, on one clock. It holds one batch of events at a time."""

import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from rankscope.client.fetch.gzipped import create_gzip
from rankscope.errors import UserError
from rankscope.messages import about_lookups
from rankscope.messages.text import join
from rankscope.messages.wording import some
from rankscope.storage.atomic import replacing
from rankscope.storage.layout import BUCKET, MERGED, first_traces
from rankscope.storage.manifest import Manifest, RankSource
from rankscope.trace.readers.chrome_json import TraceReader, read_header
from rankscope.trace.readers.format import TraceError
from rankscope.trace.readers.kineto import MERGED_KEY

Event = dict[str, Any]

_BASE = "baseTimeNanoseconds"


@dataclass(frozen=True)
class Track:
    rank: int
    title: str
    file: Path
    clock_offset_seconds: float = 0


def parse_ranks(text: str) -> list[range]:
    spans = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise UserError(f"--ranks {text!r} is not a list of ranks. Write it like 0,3-5.")
        spans.append(span)
    return spans


def spell_ranks(ranks: Collection[int]) -> list[str]:
    runs = ([rank for _, rank in run] for _, run in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]))
    return [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]


def choose_tracks(manifest: Manifest, folder: Path, spans: Sequence[range] | None) -> list[Track]:
    traces = first_traces(manifest)
    if not traces:
        raise UserError("The run has no torch traces to merge.")
    for span in spans or ():
        if (absent := next((rank for rank in span if rank not in traces), None)) is not None:
            raise UserError(f"The run has no trace of rank {absent}. It has {some(spell_ranks(traces), 8)}.")
    offsets = {entry.pod: entry.clock_offset_seconds for entry in manifest.pods}
    tracks = []
    for rank, artifact in traces.items():
        if spans is None or any(rank in span for span in spans):
            title = f"rank {rank} ({'inferred, ' * (artifact.rank_source is RankSource.INFERRED)}pod {artifact.pod})"
            tracks.append(Track(rank, title, folder / BUCKET / artifact.path, offsets.get(artifact.pod or "") or 0))
    return tracks


def merged_path(folder: Path, tracks: Sequence[Track]) -> Path:
    name = "_".join(spell_ranks([track.rank for track in tracks]))
    if len(name) > 80:
        name = f"{name[:70]}_{zlib.crc32(name.encode()):08x}"
    return folder / MERGED / f"ranks-{name}.json.gz"


def merge(tracks: Sequence[Track], target: Path) -> list[str]:
    """Returns notes on damaged traces."""
    notes = []
    track = tracks[0]
    try:
        bases = []
        for track in tracks:
            bases.append(_base_nanoseconds(track.file))
        origin = min(bases)
        header = {MERGED_KEY: [track.rank for track in tracks], _BASE: origin, "displayTimeUnit": "ms"}
        pids: dict[tuple[int, str], int] = {}
        with replacing(target) as partial, create_gzip(partial) as out:
            out.write(msgspec.json.encode(header)[:-1] + b',"traceEvents":[')
            separator = b"\n"
            for place, (track, base) in enumerate(zip(tracks, bases, strict=True)):
                # Whole microseconds, so that rounding cannot push an event out of the one that it is nested in.
                shift = round((base - origin) / 1000 + track.clock_offset_seconds * 1e6)
                with track.file.open("rb") as file:
                    reader = TraceReader(file)
                    for events in filter(None, _moved(reader, track, shift, pids, place, len(tracks))):
                        out.write(separator + msgspec.json.encode(events)[1:-1])
                        separator = b",\n"
                    if reader.damage:
                        notes.append(f"The trace of rank {track.rank} is damaged, and is merged as far as it goes.")
            out.write(b"\n]}\n")
    except TraceError as error:
        raise UserError(join(f"{track.file} {error}", about_lookups.LEAVE_OUT_OF_MERGE())) from None
    except OSError as error:
        raise UserError(f"Could not write {target}: {error.strerror}.") from None
    return notes


def _base_nanoseconds(path: Path) -> int:
    with path.open("rb") as file:
        base = read_header(file).get(_BASE)
        if base is None:  # some releases write it after the events, and older ones count from 1970
            file.seek(0)
            reader = TraceReader(file)
            for _ in reader.batches(msgspec.Raw):
                pass
            base = reader.metadata.get(_BASE)
    return int(base) if isinstance(base, int | float) else 0


def _moved(
    reader: TraceReader, track: Track, shift: int, pids: dict[tuple[int, str], int], place: int, places: int
) -> Iterator[list[Event]]:
    """One rank's events, with times, pids and ids that can stand beside the others'; then its processes' names."""
    labels: dict[int, str] = {}
    for batch in reader.batches(dict):
        kept = []
        for event in batch:
            own = event.get("pid", "")
            if event.get("ph") == "M" and str(event.get("name")).startswith("process_"):
                args = event.get("args")
                if isinstance(args, dict) and "labels" in args:
                    labels[pids.setdefault((place, str(own)), len(pids) + 1)] = str(args["labels"])
                continue
            event["pid"] = pid = pids.setdefault((place, str(own)), len(pids) + 1)
            labels.setdefault(pid, str(own))
            if isinstance(event.get("ts"), int | float):
                event["ts"] = round(event["ts"] + shift, 3)
            for key in "id", "bind_id":
                if key in event:
                    number = event[key] if isinstance(event[key], int) else zlib.crc32(str(event[key]).encode())
                    event[key] = number * places + place
            kept.append(event)
        yield kept
    for pid, label in labels.items():
        about = {"ph": "M", "pid": pid, "tid": 0}
        yield [
            about | {"name": "process_name", "args": {"name": f"{track.title} {label}".rstrip()}},
            about | {"name": "process_sort_index", "args": {"sort_index": pid}},
        ]
