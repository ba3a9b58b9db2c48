"""Downloads a run, and arranges its folder for HTA and for a browser."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rankscope.client.fetch.download import download_run
from rankscope.client.fetch.gzipped import create_gzip
from rankscope.client.fetch.remote import RemoteRun
from rankscope.errors import UserError
from rankscope.report import move_links
from rankscope.storage.atomic import replacing
from rankscope.storage.layout import BUCKET, first_traces, rank_traces, trace_name
from rankscope.storage.location import MANIFEST, REPORT
from rankscope.storage.manifest import Manifest, read_manifest
from rankscope.trace.readers.chrome_json import chunks_of
from rankscope.trace.readers.format import TraceError

_HTA_RANK = re.compile(rb'"rank":[ \t]+(\d+)')  # HTA takes the first match in the file, wherever it is


def fetch_run(run: RemoteRun, folder: Path, advance: Callable[[int], None] = lambda size: None) -> list[str]:
    """Returns notes on the traces that HTA will not see."""
    _refuse_another_run(run.manifest, folder)
    return arrange(download_run(run.store, run.location, folder / BUCKET, advance), folder)


def arrange(manifest: Manifest, folder: Path) -> list[str]:
    """Put the report and each rank's trace at the top of a folder whose `bucket` is whole. Returns the same notes."""
    try:
        if any(artifact.path == REPORT for artifact in manifest.derived):
            page = (folder / BUCKET / REPORT).read_text("utf-8", errors="replace")
            with replacing(folder / REPORT) as partial:
                partial.write_text(move_links(page, BUCKET), "utf-8")
        return _place_traces(manifest, folder)
    except OSError as error:
        raise UserError(f"Could not write to {folder}: {error.strerror}.") from None


def _refuse_another_run(manifest: Manifest, folder: Path) -> None:
    with suppress(OSError, ValueError):
        held = read_manifest((folder / BUCKET / MANIFEST).read_bytes())
        if (held.namespace, held.name, held.run) != (manifest.namespace, manifest.name, manifest.run):
            raise UserError(f"{folder} holds another run ({held.name}, {held.run}). Name a new folder with --out.")


def _place_traces(manifest: Manifest, folder: Path) -> list[str]:
    notes = []
    first = first_traces(manifest)
    for rank, artifact in rank_traces(manifest):
        source, target = folder / BUCKET / artifact.path, folder / trace_name(rank)
        try:
            if artifact is not first[rank]:
                raise ValueError(f"is a second trace of rank {rank}.")
            if artifact.damaged:
                raise ValueError("is damaged.")
            if not target.exists() or target.stat().st_mtime_ns < source.stat().st_mtime_ns:
                with replacing(target) as partial:
                    _place(source, partial, rank)
        except (TraceError, ValueError) as error:
            notes.append(f"{source} {error} HTA will not see it.")
    return notes


def _place(source: Path, target: Path, rank: int) -> None:
    """A link if HTA would find the right rank in it, else a copy that begins with the rank."""
    with source.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        chunks = chunks_of(file)
        head = next(chunks, b"").lstrip()
        if not head.startswith(b"{"):
            raise ValueError("is not a JSON object.")
        stated = _HTA_RANK.search(head)
        if stated and int(stated[1]) == rank and gzipped:
            try:
                os.link(source, target)
            except OSError:  # a file system without links
                shutil.copyfile(source, target)
            return
        with create_gzip(target) as copy:
            copy.write(b'{"distributedInfo": {"rank": %d},\n' % rank + head[1:])
            for chunk in chunks:
                copy.write(chunk)
