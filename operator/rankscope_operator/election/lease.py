"""The Lease that the active controller holds.

A standby takes it once it has seen it unchanged for its whole duration, by its own clock. The holder counts the same
duration from before it sent its last renewal, so it has stopped writing by then. Conditional writes cover the rest:
a request that was on its way, and a clock that stood still.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from rankscope.cluster import Json
from rankscope_operator.election.own_loop import on_its_own_loop
from rankscope_operator.kube.client import ApiError, Kube

log = logging.getLogger(__name__)

DURATION_SECONDS = 10
_MARGIN_SECONDS = 1.0
_RENEW_SECONDS = 2.0
_LOOK_SECONDS = 1.0
_CALL_SECONDS = 3.0
STUCK_SECONDS = 30.0  # with no turn of the main event loop, after which a standby would do better

_Ask = Callable[[], Awaitable[float]]


class LeaseLost(Exception):
    pass


class Lease:
    def __init__(self, kube: Kube, namespace: str, name: str, holder: str) -> None:
        self._kube = kube
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._name = name
        self._holder = holder
        self._held: Json | None = None  # as we last wrote it
        self._held_until = 0.0
        self._loop, self._extended = asyncio.get_running_loop(), asyncio.Event()
        self._turned_at = time.monotonic()
        self._free_at = float("inf")  # when a standby may take it

    @property
    def standby_seconds(self) -> float:
        """How long this replica is sure not to be active."""
        return 0 if self._held else min(max(self._free_at - time.monotonic(), 0), DURATION_SECONDS)

    async def acquire(self) -> None:
        seen = None
        while True:
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    found = await self._kube.find(f"{self._leases}/{self._name}")
                    spec = (found or {}).get("spec") or {}
                    if spec != seen:
                        # A Lease that was deleted under its holder is the holder's to create again.
                        is_taken = spec.get("holderIdentity", "") not in ("", self._holder) or (seen and not found)
                        seen, self._free_at = spec, time.monotonic() + (DURATION_SECONDS if is_taken else 0)
                    if time.monotonic() >= self._free_at:
                        taken = {"acquireTime": _now(), "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
                        return await self._write(self._kube, found, spec | taken)
            except (ApiError, TimeoutError):
                # While the API server is away the holder cannot renew, so that time does not count against it.
                seen, self._free_at = None, float("inf")
            await asyncio.sleep(_LOOK_SECONDS)

    async def keep(self, connect: Callable[[], Kube], standby_seconds_of_others: _Ask) -> None:
        """Raises LeaseLost. A controller that is only busy keeps it, since a failover would add to the load."""

        async def renew() -> None:
            kube = connect()
            try:
                await self._renew_in_time(kube, standby_seconds_of_others)
            finally:
                await kube.close()

        await on_its_own_loop(renew(), self._has_turned)

    def _has_turned(self) -> None:
        self._turned_at = time.monotonic()

    async def _renew_in_time(self, kube: Kube, standby_seconds_of_others: _Ask) -> None:
        """With the API server away, it lasts for as long as every standby says that it will wait."""
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            if time.monotonic() - self._turned_at > STUCK_SECONDS:
                continue
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    await self._renew(kube)
            except (ApiError, TimeoutError) as error:
                log.warning("Could not renew the Lease: %s", str(error) or "The API server did not answer.")
                asked = time.monotonic()
                self._extend(asked, min(await standby_seconds_of_others(), DURATION_SECONDS))
                if time.monotonic() > self._held_until:
                    raise LeaseLost("The Lease has run out, and a standby may have taken it.") from None

    async def release(self) -> None:
        """For a standby to take over at once. Nothing can be written afterwards."""
        held, self._held_until = self._held, 0
        with suppress(ApiError, TimeoutError, LeaseLost):
            async with asyncio.timeout(_CALL_SECONDS):
                if held and (found := await self._read(self._kube)):
                    found["spec"]["holderIdentity"] = ""
                    await self._kube.call("PUT", f"{self._leases}/{self._name}", found)

    async def held(self) -> None:
        """Returns when no other replica can be active, by this one's clock. For one that has lost it, never."""
        while time.monotonic() > self._held_until:
            self._extended.clear()
            await self._extended.wait()

    async def confirm(self) -> None:
        """Returns when the API server has said, after this call began, that it is ours. Raises ApiError."""
        try:
            await self._read(self._kube)
        except LeaseLost:
            self._held_until = 0
        await self.held()

    async def _read(self, kube: Kube) -> Json | None:
        assert self._held
        found = await kube.find(f"{self._leases}/{self._name}")
        term = ("holderIdentity", "leaseTransitions")
        if found and any(found["spec"].get(field) != self._held["spec"][field] for field in term):
            raise LeaseLost(f"{found['spec'].get('holderIdentity') or 'Another replica'} has taken the Lease.")
        return found

    async def _renew(self, kube: Kube) -> None:
        assert self._held
        try:
            await self._write(kube, self._held, self._held["spec"])
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            await self._write(kube, await self._read(kube), self._held["spec"])

    async def _write(self, kube: Kube, over: Json | None, spec: Json) -> None:
        began = time.monotonic()
        spec = spec | {"holderIdentity": self._holder, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": _now()}
        if over:
            self._held = await kube.call("PUT", f"{self._leases}/{self._name}", over | {"spec": spec})
        else:
            metadata = {"name": self._name, "labels": {"app.kubernetes.io/managed-by": "rankscope"}}
            self._held = await kube.call("POST", self._leases, {"metadata": metadata, "spec": spec})
        self._extend(began, DURATION_SECONDS)

    def _extend(self, since: float, seconds: float) -> None:
        self._held_until = max(self._held_until, since + seconds - _MARGIN_SECONDS)
        self._loop.call_soon_threadsafe(self._extended.set)


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
