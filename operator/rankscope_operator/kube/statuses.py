"""Write a status only over the one that this controller has seen, so that no other controller's is lost."""

import msgspec

from rankscope.cluster import Json
from rankscope_operator.kube.client import JSON_PATCH, ApiError, Kube


class Gone(Exception):
    pass


class Superseded(Exception):
    """Another controller has written the status."""

    def __init__(self, found: Json) -> None:
        super().__init__("Another controller has written the status.")
        self.found = found


class _Answer(msgspec.Struct):
    metadata: Json
    status: Json | None = None


def _is_pruned_from(stored: object, sent: object) -> bool:
    """The API server drops the fields that its CRD lacks."""
    if isinstance(stored, dict) and isinstance(sent, dict):
        return all(key in sent and _is_pruned_from(value, sent[key]) for key, value in stored.items())
    if isinstance(stored, list) and isinstance(sent, list):
        return len(stored) == len(sent) and all(map(_is_pruned_from, stored, sent))
    return stored == sent


class StoredStatus:
    def __init__(self, kube: Kube, path: str, body: Json) -> None:
        self._kube = kube
        self._path = path
        self._uid: str = body["metadata"]["uid"]
        self._saw(body["metadata"], body.get("status"))

    def _saw(self, metadata: Json, status: Json | None) -> None:
        self._version: str = metadata["resourceVersion"]
        self._status = status
        self._unanswered: list[Json] = []  # writes that may have arrived

    async def write(self, status: Json) -> None:
        """Raises Gone, Superseded or ApiError. After Superseded, the next write replaces the status that was found."""
        while True:
            patch = [
                {"op": "replace", "path": "/metadata/resourceVersion", "value": self._version},
                {"op": "add", "path": "/status", "value": status},
            ]
            try:
                body = await self._kube.raw("PATCH", f"{self._path}/status", patch, content_type=JSON_PATCH)
            except ApiError as error:
                if error.is_retryable:
                    self._unanswered = [*(sent for sent in self._unanswered[-8:] if sent != status), status]
                    raise
                await self._read_again()
                if error.status != 409:
                    raise
            else:
                answer = msgspec.json.decode(body, type=_Answer)
                return self._saw(answer.metadata, answer.status)

    async def _read_again(self) -> None:
        """A change of the spec or of a label is a conflict too."""
        found = await self._kube.find(self._path)
        if found is None or found["metadata"]["uid"] != self._uid:
            raise Gone
        stored = found.get("status")
        is_ours = stored == self._status or any(_is_pruned_from(stored, sent) for sent in self._unanswered)
        self._saw(found["metadata"], stored)
        if not is_ours:
            raise Superseded(found)
