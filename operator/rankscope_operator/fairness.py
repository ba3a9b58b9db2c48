"""What keeps one namespace from using up the operator: shares of the work, and limits on what it may hold."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from rankscope.cluster import Json
from rankscope.messages.wording import size

SPEC_BYTES = 4 << 20  # of one kind in one namespace. The largest object that etcd takes fits twice.


class Slots:
    """So many at once for each namespace. A namespace queues only behind itself."""

    def __init__(self, each: int) -> None:
        self._semaphores = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(each))
        self._users = Counter[str]()

    def in_use(self, namespace: str) -> int:
        """With those who wait."""
        return self._users[namespace]

    @asynccontextmanager
    async def of(self, namespace: str) -> AsyncIterator[None]:
        self._users[namespace] += 1
        try:
            async with self._semaphores[namespace]:
                yield
        finally:
            self._users[namespace] -= 1
            if not self._users[namespace]:
                del self._users[namespace], self._semaphores[namespace]


class Quota:
    """How many resources of one kind each namespace has at work, and how large their specs are."""

    def __init__(self, most: int, plural: str, chart_value: str, has_a_queue: bool = True) -> None:
        self._has_a_queue = has_a_queue  # False where what is refused does not wait for room
        self._most = most
        self._plural = plural
        self._chart_value = chart_value
        self._held: dict[str, dict[str, int]] = {}  # each spec's size, by namespace and name
        self._refused: dict[tuple[str, str], int] = {}  # each spec's size, the oldest first

    def claim(self, body: Json, is_at_work: bool = False) -> str | None:
        """Why it is refused, if it is. What an earlier controller has set to work is never refused."""
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        self._held.get(namespace, {}).pop(name, None)
        held, wanted = self._held.get(namespace, {}), len(msgspec.json.encode(body.get("spec")))
        self._refused[namespace, name] = wanted
        if not is_at_work and len(held) >= self._most:
            return (
                f"The namespace {namespace} already has {len(held):,} {self._plural}, and the chart's "
                f"{self._chart_value} allows {self._most:,}."
            )
        if not is_at_work and sum(held.values()) + wanted > SPEC_BYTES:
            return (
                f"With this one's {size(wanted)}, the specs of the {self._plural} in {namespace} would take over "
                f"{size(SPEC_BYTES)}. Select pods by a label that they share, not by a list of values."
            )
        del self._refused[namespace, name]
        self._held.setdefault(namespace, held)[name] = wanted
        return None

    def release(self, namespace: str, name: str) -> str | None:
        """If that makes room, the name of the one that it is now kept for: of those that fit, the longest refused."""
        self._refused.pop((namespace, name), None)
        held, heir = self._held.get(namespace, {}), None
        if held.pop(name, None) is not None and self._has_a_queue and len(held) < self._most:
            room = SPEC_BYTES - sum(held.values())
            fitting = (
                claimant for (where, claimant), wanted in self._refused.items() if where == namespace and wanted <= room
            )
            if heir := next(fitting, None):
                held[heir] = self._refused.pop((namespace, heir))
        if not held:
            self._held.pop(namespace, None)
        return heir


def session_quota(most: int) -> Quota:
    return Quota(most, "ProfileSessions that have not ended", "limits.sessions", has_a_queue=False)
