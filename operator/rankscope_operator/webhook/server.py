"""The webhook role: Kopf's admission handlers around `inject`. Whatever goes wrong, the pod is admitted."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import kopf
import msgspec
from aiohttp import web

from rankscope import names
from rankscope.cluster import Json
from rankscope.cluster.trainers import can_train
from rankscope_operator import metrics
from rankscope_operator.kube.client import ApiError
from rankscope_operator.kube.known_objects import Observer
from rankscope_operator.runtime import Runtime, listening
from rankscope_operator.webhook.inject.pod import Injection, has_sidecar, inject
from rankscope_operator.webhook.inject.sidecar_resources import NamespaceRules
from rankscope_operator.webhook.pending_targets import PendingTargets

log = logging.getLogger(__name__)

_CONNECTION_SECONDS = 1.0  # well inside the pause that the chart gives a leaving replica
_FIRST_LIST_SECONDS = 15.0


class _ByNamespace:
    """The watched objects of one kind."""

    def __init__(self) -> None:
        self._objects: dict[str, dict[str, Json]] = {}

    def observe(self, body: Json, deleted: bool) -> None:
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        objects = self._objects.setdefault(namespace, {})
        objects[name] = body | {"metadata": {"name": name}}
        if deleted:
            del objects[name]
        if not objects:
            del self._objects[namespace]

    def of(self, namespace: str) -> list[Json]:
        return list(self._objects.get(namespace, {}).values())


class Webhook:
    def __init__(self, runtime: Runtime) -> None:
        self.targets = PendingTargets(runtime.kube, runtime.settings.limits.sessions)
        self._runtime = runtime
        self._hub_address: str | None = None
        self.limit_ranges, self.quotas = _ByNamespace(), _ByNamespace()

    def _rules_in(self, namespace: str) -> NamespaceRules:
        items = [item for body in self.limit_ranges.of(namespace) for item in body["spec"].get("limits") or ()]
        return NamespaceRules(items, self.quotas.of(namespace))

    async def look_up_hub(self) -> None:
        settings = self._runtime.settings
        with suppress(ApiError):
            path = f"/api/v1/namespaces/{settings.namespace}/services/{settings.hub_service}"
            self._hub_address = (await self._runtime.kube.call("GET", path))["spec"]["clusterIP"]

    async def keep_hub_address(self) -> None:
        while True:
            await asyncio.sleep(60 if self._hub_address else 1)
            await self.look_up_hub()

    async def admit(self, body: kopf.Body, patch: kopf.Patch, warnings: list[str], labelled: bool) -> None:
        # Kopf turns a handler's exception into a denial, whatever the failure policy.
        try:
            pod, settings = dict(body), self._runtime.settings
            metadata = pod["metadata"]
            has_the_label = (metadata.get("labels") or {}).get(names.INJECT_LABEL) == names.ENABLED
            is_targeted = not has_sidecar(pod) and await self.targets.want(metadata.get("namespace", ""), pod)
            if is_targeted or has_sidecar(pod) or (labelled and (has_the_label or can_train(pod))):
                controller = (settings.hub_host, self._hub_address, settings.hub_port, self._runtime.tls.ca)
                rules = self._rules_in(metadata.get("namespace", ""))
                injected = inject(pod, Injection(settings.sidecar, settings.injection, *controller, rules, is_targeted))
                if note := (injected["metadata"].get("annotations") or {}).get(names.SKIPPED_ANNOTATION):
                    warnings.append(f"Rankscope cannot profile this pod with torch. {note}")
                patch.fns.append(lambda changed: changed.update(injected))  # type: ignore[typeddict-item]
        except Exception:
            log.exception("Admitting a pod without the sidecar")

    async def __call__(self, review: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """Kopf's webhook server. Its own would not take a certificate that is renewed in memory."""

        opened: WeakKeyDictionary[object, float] = WeakKeyDictionary()

        async def respond(request: web.Request) -> web.Response:
            began = time.monotonic()
            try:
                payload = msgspec.json.decode(await request.read())
                payload["request"]["object"]["metadata"].setdefault("namespace", payload["request"]["namespace"])
            except (msgspec.DecodeError, KeyError, TypeError, AttributeError):
                raise web.HTTPBadRequest(text="Expected an AdmissionReview of a pod.") from None
            answer = await review(payload, webhook=request.match_info["handler"])
            response = web.Response(body=msgspec.json.encode(answer), content_type="application/json")
            # The API server would keep using a connection to a replica that is leaving, until it broke in mid-call.
            if (
                time.monotonic() - opened.setdefault(request.transport or request, time.monotonic())
                > _CONNECTION_SECONDS
            ):
                response.force_close()
            metrics.WEBHOOK_SECONDS.observe(time.monotonic() - began)
            return response

        settings = self._runtime.settings
        app = web.Application(client_max_size=8 << 20)
        app.add_routes([web.post("/{handler}", respond)])
        async with listening(app, settings.pod_ip, settings.webhook_port, self._runtime.tls.context):
            self._runtime.serving.set()
            yield {"url": f"https://{settings.webhook_host}:{settings.webhook_port}"}
            await asyncio.Event().wait()


async def serve(runtime: Runtime) -> None:
    metrics.keep_only_the_webhook_s()
    webhook, registry = Webhook(runtime), kopf.OperatorRegistry()

    # The chart's selectors send a pod to the first if it or its namespace has the label, and else to the second.
    @kopf.on.mutate("v1", "pods", id="labelled", operations=["CREATE"], registry=registry)
    async def labelled(body: kopf.Body, patch: kopf.Patch, warnings: list[str], **_: Any) -> None:
        await webhook.admit(body, patch, warnings, labelled=True)

    @kopf.on.mutate("v1", "pods", id="targeted", operations=["CREATE"], registry=registry)
    async def targeted(body: kopf.Body, patch: kopf.Patch, warnings: list[str], **_: Any) -> None:
        await webhook.admit(body, patch, warnings, labelled=False)

    await webhook.look_up_hub()
    followed: list[tuple[str, str, Observer]] = [
        (names.API_VERSION, names.SESSIONS, webhook.targets.observe),
        ("v1", "limitranges", webhook.limit_ranges.observe),
        ("v1", "resourcequotas", webhook.quotas.observe),
    ]
    seeded = {plural: asyncio.Event() for _, plural, _ in followed}
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(webhook.keep_hub_address())
        for version, plural, observe in followed:
            tasks.create_task(runtime.framework.follow(plural, observe, seeded=seeded[plural].set, api_version=version))
        with suppress(TimeoutError):  # labelled pods are injected even if the CRD is missing
            async with asyncio.timeout(_FIRST_LIST_SECONDS):
                for event in seeded.values():
                    await event.wait()
        await runtime.framework.run(registry, webhook)
