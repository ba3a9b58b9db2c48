"""Kopf, which watches the resources of both roles and dispatches the webhook's requests. It writes nothing.

Each kind has a Kopf of its own, since Kopf looks for CRDs only when it starts, and ends when any one watch fails.

Lists come in small pages, and idle workers soon drop their last object, so that one tenant's large objects cannot fill
the memory.
"""

import asyncio
import itertools
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NoReturn

import kopf
import msgspec

from rankscope import names
from rankscope.cluster import Json
from rankscope.retry import CONTROLLER
from rankscope_operator.kube.client import ONLY_METADATA, ApiError, Kube, server_url
from rankscope_operator.kube.known_objects import KnownObjects, Observer

log = logging.getLogger(__name__)

PAGE_ITEMS = 32  # a tenant can make each of them 1.5 MiB
SWEEP_SECONDS = 60.0
_SWEEP_PAGE_ITEMS = 128  # of metadata alone, in which the annotations can take 256 KiB


class Framework:
    def __init__(self, kube: Kube, service_account_dir: Path) -> None:
        self._kube = kube
        self._service_account_dir = service_account_dir
        self._stop: Callable[[], object] = lambda: None
        logging.getLogger("kopf").setLevel(logging.WARNING)

    def on_signal(self, stop: Callable[[], object]) -> None:
        """Calls `stop` on SIGTERM and SIGINT, whether or not a Kopf is running."""
        self._stop = stop
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)

    async def follow(
        self,
        plural: str,
        observe: Observer,
        first: Callable[[Json], bool] = lambda body: True,
        seeded: Callable[[], None] = lambda: None,
        api_version: str = names.API_VERSION,
    ) -> None:
        """Tells `observe` of a kind's objects in all namespaces, until it is cancelled.

        Kopf gives its handlers no order and no end of the list. So one list of our own comes before it: `observe` gets
        the objects that `first` picks, and then `seeded` is called.
        """
        known = KnownObjects(observe)
        path = f"/apis/{api_version}/{plural}" if "/" in api_version else f"/api/{api_version}/{plural}"

        # It needs no finalizer or annotation. It returns nothing, since Kopf would patch a result into the status.
        async def changed(event: kopf.RawEvent, **_: Any) -> None:
            body = _taken_from(event)
            if event["type"] == "DELETED":
                known.deleted(body["metadata"])
            else:
                known.changed(body)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_sweeping(path, known))
            failures = 0
            while True:
                try:
                    await self._require_in_discovery(api_version, plural)
                    await self._seed(path, known, first)
                    seeded()
                    failures, registry = 0, kopf.OperatorRegistry()
                    kopf.on.event(api_version, plural, registry=registry)(changed)
                    await self.run(registry)
                except Exception as error:
                    failures += 1
                    if failures == 1:
                        log.warning("Could not follow the %s, and will keep trying: %s", plural, error)
                await asyncio.sleep(CONTROLLER.delay(failures))

    async def run(self, registry: kopf.OperatorRegistry, server: kopf.WebhookServerProtocol | None = None) -> NoReturn:
        """Until it is cancelled, or raises what ended Kopf.

        kopf.operator() would not do. When it ends, it waits 5 s for every task that the process has started since it
        began, and then cancels them. That would hold up the Lease's release, and end the runs when one watch fails.
        """
        kopf.on.login(registry=registry)(self._login)
        identity: Any = names.GROUP  # left to itself, Kopf names the process after a user that an image need not have
        tasks = await kopf.spawn_tasks(
            registry=registry, settings=_tuning(server), identity=identity, standalone=True, clusterwide=True
        )
        self.on_signal(self._stop)  # Kopf has just taken the signals
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in ended:
            task.result()
        raise RuntimeError("Kopf has ended without an error.")

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        return kopf.ConnectionInfo(
            server=server_url(),
            ca_path=str(self._service_account_dir / "ca.crt"),
            token=(self._service_account_dir / "token").read_text().strip(),
            expiration=datetime.now(UTC) + timedelta(minutes=10),  # then the renewed token is read
        )

    async def _require_in_discovery(self, api_version: str, plural: str) -> None:
        """A new CRD can be listed a moment before it appears there, and Kopf would then never watch it."""
        if "/" not in api_version:
            return
        groups = (await self._kube.call("GET", "/apis"))["groups"]
        is_listed = any(version["groupVersion"] == api_version for group in groups for version in group["versions"])
        resources = (await self._kube.call("GET", f"/apis/{api_version}"))["resources"] if is_listed else []
        if not any(resource["name"] == plural for resource in resources):
            raise ApiError(404, "The cluster does not have their CRD. Apply crds/, or set the chart's crds.install.")

    async def _seed(self, path: str, known: KnownObjects, first: Callable[[Json], bool]) -> None:
        async for page in self._kube.pages(path, items=PAGE_ITEMS):
            for body in filter(first, map(msgspec.json.decode, page.items)):
                known.changed(body)

    async def _keep_sweeping(self, path: str, known: KnownObjects) -> NoReturn:
        """When Kopf has to list again, it does not report what was deleted since its last watch."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with suppress(ApiError, msgspec.DecodeError):
                if missing := known.uids:
                    async for page in self._kube.pages(path, items=_SWEEP_PAGE_ITEMS, accept=ONLY_METADATA):
                        missing -= {msgspec.json.decode(item)["metadata"]["uid"] for item in page.items}
                known.sweep(missing)


def _taken_from(event: kopf.RawEvent) -> Json:
    """Leaves Kopf only the object's names. What it holds can outlast the handler until a garbage collection."""
    held: Any = event["object"]
    body: Json = dict(held)
    held.clear()
    held["metadata"] = {field: body["metadata"][field] for field in ("uid", "namespace", "name")}
    return body


class _Backoffs:
    """Kopf gives up when its retries run out. These never do."""

    def __iter__(self) -> Iterator[float]:
        return map(CONTROLLER.delay, itertools.count(1))


class _NoDiffs(kopf.DiffBaseStorage):
    """No handler takes a diff. Kopf would still copy each object for one, and fail on a bad annotation."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _tuning(server: kopf.WebhookServerProtocol | None) -> kopf.OperatorSettings:
    tuning = kopf.OperatorSettings()
    tuning.admission.server = server
    tuning.scanning.disabled = True  # it would need the right to watch all CRDs
    tuning.posting.enabled = False
    tuning.process.ultimate_exiting_timeout = None  # or a Kopf that has ended kills the process 10 minutes later
    tuning.persistence.diffbase_storage = _NoDiffs()
    # Never set. Kopf removes a finalizer of this name, and the default may be that of another operator.
    tuning.persistence.finalizer = f"{names.GROUP}/unused"
    tuning.watching.chunk_size = PAGE_ITEMS
    tuning.queueing.idle_timeout = 0.1  # an idle worker holds its last object
    tuning.networking.error_backoffs = _Backoffs()
    tuning.networking.connect_timeout = 10
    tuning.networking.request_timeout = 60
    # Load balancers drop idle watches without a word, so both sides end them first.
    tuning.watching.connect_timeout = 10
    tuning.watching.server_timeout = 120
    tuning.watching.client_timeout = 130
    return tuning
