"""The objects of one kind that exist, so that an observer hears of each change once and of every deletion. No I/O."""

import contextvars
import logging
from collections.abc import Callable, Iterable

from rankscope.cluster import Json

log = logging.getLogger(__name__)

Observer = Callable[[Json, bool], None]  # the object, and whether it is deleted; then it has only its names and labels

_KEPT = ("uid", "namespace", "name", "resourceVersion", "labels")


class KnownObjects:
    """Kopf keeps the events of one UID in order, but not those of two objects that had the same name."""

    def __init__(self, observe: Observer) -> None:
        self._observe = observe
        self._metadata: dict[tuple[str, str], Json] = {}  # by namespace and name
        self._deleted: set[str] = set()  # UIDs, whose late events must not bring them back
        self._deleted_before_the_sweep: set[str] = set()

    @property
    def uids(self) -> set[str]:
        return {metadata["uid"] for metadata in self._metadata.values()}

    def changed(self, body: Json) -> None:
        metadata = {field: body["metadata"][field] for field in _KEPT if field in body["metadata"]}
        earlier = self._metadata.get(_key(metadata))
        if earlier == metadata or metadata["uid"] in self._deleted or metadata["uid"] in self._deleted_before_the_sweep:
            return
        if earlier and earlier["uid"] != metadata["uid"]:
            self.deleted(earlier)
        self._metadata[_key(metadata)] = metadata
        self._tell(body, is_deleted=False)

    def deleted(self, metadata: Json) -> None:
        self._deleted.add(metadata["uid"])
        known = self._metadata.get(_key(metadata))
        if known and known["uid"] == metadata["uid"]:
            del self._metadata[_key(metadata)]
            self._tell({"metadata": known}, is_deleted=True)

    def sweep(self, missing_uids: Iterable[str]) -> None:
        """Takes those that were known before a list began, and were not in it."""
        self._deleted_before_the_sweep, self._deleted = self._deleted, set()
        by_uid = {metadata["uid"]: metadata for metadata in self._metadata.values()}
        for uid in by_uid.keys() & missing_uids:
            self.deleted(by_uid[uid])

    def _tell(self, body: Json, is_deleted: bool) -> None:
        try:
            # A task inherits its creator's context, and that of a Kopf handler holds the whole object.
            contextvars.Context().run(self._observe, body, is_deleted)
        except Exception:
            log.exception("Skipping a change of %s/%s", *_key(body["metadata"]))


def _key(metadata: Json) -> tuple[str, str]:
    return metadata["namespace"], metadata["name"]
