"""Finished runs in their buckets. The keys stay here."""

import hashlib
from collections.abc import Generator
from pathlib import Path

from rankscope.client.fetch.keys import read_failure
from rankscope.client.fetch.merge import choose_tracks, merge, merged_path, parse_ranks
from rankscope.client.fetch.remote import RemoteRun, run_of
from rankscope.client.kube.connection import Connection
from rankscope.client.kube.sessions import Session
from rankscope.errors import UserError
from rankscope.messages.wording import size
from rankscope.storage import StorageError
from rankscope.storage.layout import first_traces
from rankscope.storage.manifest import Artifact
from rankscope_cli.ui.background import Background
from rankscope_cli.ui.views.files import MERGE_BYTES, listed_files


class RunStore:
    def __init__(self, endpoint: str | None) -> None:
        self.endpoint = endpoint
        self._opened = Background[RemoteRun]()

    async def open(self, cluster: Connection, session: Session) -> RemoteRun:
        return await self._opened.get(_key(session), lambda: run_of(cluster, session, self.endpoint))

    async def open_again(self, cluster: Connection, session: Session, seconds: float) -> RemoteRun | None:
        """So that a page offers no file while the bucket is away. None if the bucket takes longer."""
        return await self._opened.peek(_key(session), lambda: run_of(cluster, session, self.endpoint), seconds, 0)


def _key(session: Session) -> tuple[str, str | None]:
    return session.body["metadata"]["uid"], session.status.url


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
        raise read_failure(error, artifact.path) from None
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
            "Choose fewer ranks, or open their traces one by one."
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
    merge(tracks, target := folder / merged_path(folder, tracks).name)
    return target
