import asyncio
from types import SimpleNamespace

import kopf

from rankscope_operator.webhook.server import Webhook
from tests.unit.operator.builders import settings


def test_a_pod_that_trips_the_injection_is_admitted_unchanged(caplog):
    webhook = Webhook(SimpleNamespace(kube=None, settings=settings(), tls=SimpleNamespace(ca="PEM")))
    odd = {"name": "trainer", "resources": {"limits": {"cpu": "many", "memory": "1Gi"}}}
    patch = kopf.Patch()

    asyncio.run(webhook.admit(kopf.Body({"metadata": {}, "spec": {"containers": [odd]}}), patch, [], labelled=True))

    assert not patch
    assert "not a quantity" in caplog.text
