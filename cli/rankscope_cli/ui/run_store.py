"""Finished runs in their buckets. The keys stay here."""

import asyncio
import hashlib
import time
from collections.abc import Generator
from pathlib import Path

from rankscope.client._fetch.merge import choose_tracks, merge, parse_ranks
from rankscope.client._fetch.remote import RemoteRun, run_of
from rankscope.client._kube.connection import Connection
from rankscope.client._kube.sessions import Session
from rankscope.errors import UserError
from rankscope.manifest import Artifact
from rankscope.storage import StorageError
from rankscope.storage._layout import first_traces
from rankscope.wording import size
from rankscope_cli.ui.views.files import MERGE_BYTES, listed_files

_KEPT_RUNS = 8
_FRESH_SECONDS = 300.0  # a Secret's keys may be replaced


class RunStore:
    def __init__(self, endpoint: str | None) -> None:
        self.endpoint = endpoint
        self._opened: dict[tuple[str, str | None], tuple[float, asyncio.Task[RemoteRun]]] = {}

    async def open(self, cluster: Connection, session: Session) -> RemoteRun:
        """A caller that stops waiting leaves the work to the next. A failure is told once, then tried again."""
        key = session.body["metadata"]["uid"], session.status.url
        if key not in self._opened or time.monotonic() > self._opened[key][0]:
            task = asyncio.create_task(asyncio.to_thread(run_of, cluster, session, self.endpoint))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may come back for it
            self._opened[key] = time.monotonic() + _FRESH_SECONDS, task
            if len(self._opened) > _KEPT_RUNS:
                del self._opened[min(self._opened, key=lambda old: self._opened[old][0])]
        try:
            return await asyncio.shield(self._opened[key][1])
        except Exception:
            self._opened.pop(key, None)
            raise


def checked_chunks(run: RemoteRun, artifact: Artifact) -> Generator[bytes]:
    """The last chunk is held back until the sum is known, so that a changed file never arrives whole."""
    digest, length, held = hashlib.sha256(), 0, b""
    try:
        for chunk in filter(None, run.store.stream(run.location.key(artifact.path))):
            digest.update(chunk)
            if (length := length + len(chunk)) > artifact.bytes:
                break
            if held:
                yield held
            held = chunk
    except StorageError as error:
        raise UserError(f"Could not read {artifact.path} from the bucket. {error}") from None
    if (length, digest.hexdigest()) != (artifact.bytes, artifact.sha256):
        raise UserError(f"{artifact.path} does not match the manifest's checksum: it changed after the run.")
    yield held


def merged_trace(run: RemoteRun, ranks: str, folder: Path) -> Path:
    """These ranks on one clock, as a file in the folder. It blocks."""
    try:
        spans = parse_ranks(ranks)
    except UserError:
        raise UserError(f"{ranks!r} is not a list of ranks. Write it like 0,3-5.") from None
    tracks = choose_tracks(run.manifest, folder, spans)
    traces, allowed = first_traces(run.manifest), listed_files(run.manifest)
    if (total := sum(traces[track.rank].bytes for track in tracks)) > MERGE_BYTES:
        raise UserError(
            f"These traces come to {size(total)} gzipped, and the page merges at most {size(MERGE_BYTES)}. "
            "Choose fewer ranks, or use rankscope get --merge."
        )
    for track in tracks:
        if (artifact := traces[track.rank]).path not in allowed:
            raise UserError(f"The manifest lists {artifact.path!r}, which is not a path inside the run.")
        try:
            track.file.parent.mkdir(parents=True, exist_ok=True)
            with track.file.open("wb") as file:
                file.writelines(checked_chunks(run, artifact))
        except OSError as error:
            raise UserError(f"Could not write to {folder}: {error.strerror}. Set TMPDIR to a larger disk.") from None
    merge(tracks, target := folder / "merged.json.gz")
    return target
