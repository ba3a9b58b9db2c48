"""What the API server itself accepts and refuses."""

import json

import pytest

from rankscope.api.crd import ProfileSession, structural_schema
from tests.e2e.tenant import Tenant

JOB = {"workload": {"kind": "Job", "name": "train"}}


@pytest.fixture(scope="module")
def tenant(cluster):
    return Tenant(cluster)


def dry_run(tenant, spec):
    body = tenant.session_object("probe") | {"spec": spec}
    return tenant.kubectl("create", "--dry-run=server", "-o=json", "-f-", stdin=json.dumps(body), check=False)


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        ({}, "spec.target", "Required"),
        ({"target": {}}, "spec.target", "exactly one of workload and selector"),
        ({"target": JOB | {"selector": {"matchLabels": {"a": "b"}}}}, "spec.target", "exactly one"),
        ({"target": {"selector": {}}}, "spec.target.selector", "empty selector"),
        ({"target": {"selector": {"matchLabels": {}, "matchExpressions": []}}}, "spec.target.selector", "empty"),
        ({"target": {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}}, "[0].values", "need values"),
        ({"target": {"workload": {"kind": "Jop", "name": "a"}}}, "spec.target.workload.kind", "PyTorchJob"),
        ({"target": JOB | {"minPods": 0}}, "spec.target.minPods", "greater than or equal to 1"),
        ({"target": JOB | {"maxPods": -1}}, "spec.target.maxPods", "greater than or equal to 1"),
        ({"target": JOB | {"minPods": 3, "maxPods": 2}}, "spec.target.minPods", "not be greater than maxPods"),
        ({"target": JOB | {"timeout": "0s"}}, "spec.target.timeout", "from 1s"),
        ({"window": {"duration": "5s", "steps": 5}}, "spec.window.steps", "duration or steps"),
        ({"window": {"duration": "5 seconds"}}, "spec.window.duration", "written like 500ms"),
        ({"window": {"duration": 5}}, "spec.window.duration", "string"),
        ({"window": {"duration": "0s"}}, "spec.window.duration", "from 1ms"),
        ({"window": {"duration": "-5s"}}, "spec.window.duration", "from 1ms"),
        ({"window": {"duration": "10m1s", "allowLong": True}}, "spec.window.duration", "to 10m"),
        ({"window": {"duration": "31s"}}, "spec.window.duration", "allowLong"),
        ({"window": {"steps": 501}}, "spec.window.steps", "allowLong"),
        ({"window": {"steps": 0}}, "spec.window.steps", "greater than or equal to 1"),
        ({"window": {"delay": "-1s"}}, "spec.window.delay", "from 0s"),
        ({"window": {"warmup": "soon"}}, "spec.window.warmup", "from 0s"),
        ({"collectors": {"torch": {"gpuBufferMB": 0}}}, "spec.collectors.torch.gpuBufferMB", "greater than"),
        ({"collectors": {"torch": {}, "nsys": {}}}, "spec.collectors.nsys", "cannot run together"),
        ({"collectors": {"ascend": {}}}, "spec.window.steps", "counts steps"),
        ({"destination": {"url": "https://bucket/x"}}, "spec.destination.url", "s3://bucket or gs://bucket"),
        ({"destination": {"url": "s3://"}}, "spec.destination.url", "s3://bucket"),
        ({"destination": {"url": "gs:///prefix"}}, "spec.destination.url", "s3://bucket"),
        ({"destination": {"url": "s3://bucket/a/../b"}}, "spec.destination.url", ".. part"),
        ({"destination": {"region": "x.example.com/"}}, "spec.destination.region", "should match"),
    ],
)
def test_a_bad_spec_is_refused_by_field(tenant, spec, field, words):
    result = dry_run(tenant, spec if "target" in spec or not spec else {"target": JOB} | spec)
    assert result.returncode != 0
    assert field in result.stderr
    assert words in result.stderr


@pytest.mark.parametrize(
    "spec",
    [
        {"window": {"duration": "30s"}},
        {"window": {"duration": "2m"}, "collectors": {"pyspy": {}}},
        {"window": {"duration": "10m", "allowLong": True}},
        {"window": {"duration": "1.5s", "delay": "0s", "warmup": "0s"}},
        {"window": {"steps": 5}, "collectors": {}},
        {"destination": {"url": "gs://my_bucket/a/.b/", "secretRef": {"name": "keys"}}},
    ],
)
def test_what_the_api_server_accepts_the_controller_can_read(tenant, spec):
    result = dry_run(tenant, {"target": JOB} | spec)
    assert result.returncode == 0, result.stderr
    ProfileSession.model_validate({"spec": json.loads(result.stdout)["spec"]})


def test_defaults(tenant):
    tenant.session("waits", {"workload": {"kind": "Job", "name": "absent"}}, window=None)
    spec = tenant.get("prof", "waits")["spec"]
    assert spec["target"]["timeout"] == "10m"
    assert (spec["window"]["delay"], spec["window"]["warmup"]) == ("10s", "2s")
    assert spec["collectors"]["torch"]["gpuBufferMB"] == 128
    assert structural_schema(ProfileSession)["properties"]["status"]["default"] == {"observedGeneration": -1}
    tenant.kubectl("delete", "prof", "waits")


def test_kubectl_explains_every_field(tenant):
    def undescribed(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field, f"{path}.{name}")

    assert list(undescribed(structural_schema(ProfileSession), "")) == []
    assert "iterations" in tenant.kubectl("explain", "profilesession.spec.window.steps").stdout
