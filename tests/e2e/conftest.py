import os

import pytest

from rankscope_sandbox.cluster import Sandbox
from tests.e2e.command import Command
from tests.e2e.google import google
from tests.e2e.relay import Relay
from tests.e2e.tenant import Tenant

os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
LIMITS = {"sessions": 30, "schedules": 10, "watches": 5}
PRICE = {"gpuHour": 3600.5, "currency": "EUR"}  # so that seconds cost more than is rounded away
IMAGES = {"with-a-path": {"PYTHONPATH": "/src:/opt/more"}}


@pytest.fixture(scope="session")
def endpoints():
    with Relay() as relay, google() as gcs:
        yield relay, gcs


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, endpoints):
    """One sandbox with the chart, for all tests that leave it as they found it."""
    relay, gcs = endpoints
    values = {
        "allowedEndpoints": [relay.url, gcs.url, gcs.key["token_uri"]],
        "uploadPatienceSeconds": 15,
        "limits": LIMITS,
        "price": PRICE,
    }
    with Sandbox(tmp_path_factory.mktemp("cluster"), values=values, image_env=IMAGES) as sandbox:
        relay.upstream = sandbox.env["AWS_ENDPOINT_URL"]
        yield sandbox


@pytest.fixture
def relay(cluster, endpoints):
    """A second way to the cluster's bucket, which the chart allows."""
    endpoints[0].reset()
    return endpoints[0]


@pytest.fixture
def gcs(endpoints):
    endpoints[1].reset()
    return endpoints[1]


@pytest.fixture
def tenants(cluster):
    made = []

    def make(labels=None):
        made.append(Tenant(cluster, labels))
        return made[-1]

    yield make
    for tenant in made:
        tenant.close()


@pytest.fixture
def tenant(tenants):
    return tenants()


@pytest.fixture(scope="module")
def solo(cluster):
    """A namespace with one training pod, `solo`, which the module's tests share and must not harm."""
    tenant = Tenant(cluster)
    tenant.pod("solo")
    tenant.await_training("solo")
    yield tenant
    tenant.close()


@pytest.fixture
def rankscope(cluster, tmp_path):
    return Command(cluster, tmp_path)
