"""Keep the certificates in their Secret, in the server's context and in the webhook's caBundle.

To replace the CA, the API server first trusts both. Then the old CA cross-signs the new one and its key is deleted, and
each sidecar is sent the new CA. Last, the API server stops trusting the old one.
"""

import asyncio
import logging
import ssl
import tempfile
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

from rankscope import names
from rankscope.retry import CONTROLLER
from rankscope_operator.kube.client import JSON_PATCH, ApiError, Kube
from rankscope_operator.settings import Settings
from rankscope_operator.tls import certificates
from rankscope_operator.tls.certificates import Bundle

log = logging.getLogger(__name__)

_CHECK_SECONDS = 10.0


class Tls:
    """Every pod of the operator runs one. They agree through the Secret's resourceVersion."""

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.context.num_tickets = 0  # no client resumes a session
        self.ready = asyncio.Event()
        self._kube = kube
        self._settings = settings
        self._bundle: Bundle = {}
        self._pause = min(_CHECK_SECONDS, settings.certificate_lifetime_seconds / 10)

    @property
    def ca(self) -> str:
        return self._bundle["ca.crt"].decode()

    @property
    def token_secret(self) -> bytes:
        return certificates.token_secret(self._bundle)

    @property
    def trusted(self) -> str:
        return certificates.trusted(self._bundle).decode()

    @property
    def has_replaced_a_ca(self) -> bool:
        return "links.crt" in self._bundle

    async def keep(self) -> None:
        while True:
            pause = self._pause
            try:
                self._serve_with(await self._sync_secret())
                await self._sync_webhooks()
                self.ready.set()
            except ApiError as error:
                if error.status != 409:
                    log.warning("Could not check the certificates: %s", error)
                pause = pause if self.ready.is_set() else CONTROLLER.first_seconds
            await asyncio.sleep(pause)

    async def _sync_secret(self) -> Bundle:
        settings = self._settings
        secrets = f"/api/v1/namespaces/{settings.namespace}/secrets"
        secret = await self._kube.find(f"{secrets}/{settings.tls_secret}")
        stored = {key: b64decode(value) for key, value in ((secret or {}).get("data") or {}).items()}
        # A Secret that was deleted is written back, since running sidecars trust no other CA.
        request = ((secret or {}).get("metadata", {}).get("annotations") or {}).get(names.ROTATE_CA_ANNOTATION, "")
        now = datetime.now(UTC)
        bundle = certificates.renewed(
            certificates.rotated(stored or self._bundle, request, timedelta(seconds=3 * self._pause), now),
            [settings.hub_host, settings.webhook_host],
            timedelta(seconds=settings.certificate_lifetime_seconds),
            now,
        )
        data = {"data": {key: b64encode(value).decode() for key, value in bundle.items()}}
        if secret is None:
            metadata = {"name": settings.tls_secret, "labels": {"app.kubernetes.io/managed-by": "rankscope"}}
            await self._kube.call("POST", secrets, {"metadata": metadata, "type": "kubernetes.io/tls"} | data)
        elif bundle != stored:
            await self._kube.call("PUT", f"{secrets}/{settings.tls_secret}", secret | data)
        return bundle

    def _serve_with(self, bundle: Bundle) -> None:
        if bundle != self._bundle:
            with tempfile.NamedTemporaryFile(buffering=0) as chain:
                chain.write(certificates.chain(bundle))
                self.context.load_cert_chain(chain.name)
            self._bundle = bundle
            log.info("Serving with a new certificate.")

    async def _sync_webhooks(self) -> None:
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/"
        path += self._settings.webhook_configuration
        wanted = b64encode(certificates.trusted(self._bundle)).decode()
        changes = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": wanted}
            for index, webhook in enumerate((await self._kube.call("GET", path))["webhooks"])
            if webhook["clientConfig"].get("caBundle") != wanted
        ]
        if changes:
            await self._kube.call("PATCH", path, changes, JSON_PATCH)
