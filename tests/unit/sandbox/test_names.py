"""Services, names and addresses, with namespaces and without."""

from pathlib import Path

import pytest

from rankscope_sandbox.node import plain, services
from rankscope_sandbox.node.launch import Identity, Launch


def service(name, namespace, address, **spec):
    metadata = {"name": name, "namespace": namespace}
    return {"metadata": metadata, "spec": {"clusterIP": address, "selector": {"app": "a"}, **spec}}


def endpoint(name, ip, ready=True, namespace="ml"):
    spec = {"subdomain": "train", "containers": [{"ports": [{"name": "web", "containerPort": 8080}]}]}
    pod = {"metadata": {"name": name, "namespace": namespace, "labels": {"app": "a"}}, "spec": spec}
    return services.Endpoint(pod, ip, ready)


SERVICES = [service("train", "ml", "None"), service("hub", "ops", "127.96.0.9"), service("db", "ml", "127.96.0.8")]
PODS = [endpoint("train-0", "127.97.0.1"), endpoint("train-1", "127.97.0.2", ready=False)]


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("train-0.train", "127.97.0.1"),
        ("train-0.train.ml.svc.cluster.local", "127.97.0.1"),
        ("train-1.train", None),
        ("me", "127.97.0.3"),
        ("hub.ops.svc", "127.96.0.9"),
        ("hub", None),
        ("db", "127.96.0.8"),
    ],
)
def test_hosts_file(name, address):
    text = services.hosts_file(endpoint("me", "").pod, "127.97.0.3", services.records(SERVICES, PODS))
    assert next((line.split()[0] for line in text.splitlines() if name in line.split()), None) == address


@pytest.mark.parametrize(("publish", "ips"), [(False, ["127.97.0.1"]), (True, ["127.97.0.1", "127.97.0.2"])])
def test_routes_lead_to_the_ready_pods_of_the_namespace(publish, ips):
    ports = [{"port": 80, "targetPort": "web"}, {"port": 81, "targetPort": "absent"}]
    web = service("web", "ml", "127.96.0.5", ports=ports, publishNotReadyAddresses=publish)
    found = services.routes([web], [*PODS, endpoint("stranger", "127.97.0.9", namespace="other")])
    assert found == {("127.96.0.5", 80): [(ip, 8080) for ip in ips]}


def test_addresses_run_out_and_come_back():
    pool = services.AddressPool("127.97.0.0/30")
    assert [pool.promise("peer"), pool.take(None), pool.take(None)] == ["127.97.0.1", "127.97.0.2", None]
    assert pool.take("peer") == "127.97.0.1"
    pool.give_back("127.97.0.1")
    pool.give_back("127.97.0.2")
    assert [pool.take(None), pool.take(None), pool.take("peer")] == ["127.97.0.2", None, "127.97.0.1"]


@pytest.mark.parametrize(
    ("text", "rewritten"),
    [
        ("--master-addr=train-7.train", "--master-addr=promised"),
        ("https://hub.ops.svc:8443/x", "https://127.96.0.9:8443/x"),
        ("db:5432", "127.96.0.8:5432"),
        ("db", "db"),
        ("-m models.train", "-m models.train"),
        ("/data/hub.ops", "/data/hub.ops"),
    ],
)
def test_names_are_rewritten_but_not_words(text, rewritten):
    resolve = plain.resolver("ml", SERVICES, services.records(SERVICES, PODS), lambda name: "promised")
    assert plain.rewrite_names(text, resolve) == rewritten


@pytest.mark.parametrize(
    ("text", "rewritten"),
    [
        ("/data", "/0"),
        ("--in=/data/a:/data/deep/b", "--in=/0/a:/1/b"),
        ("unix:///data/s", "unix:///0/s"),
        ("/database /my/data s3://data", "/database /my/data s3://data"),
    ],
)
def test_paths_are_rewritten_whole(text, rewritten):
    assert plain.rewrite_paths(text, {"/data": "/0", "/data/deep": "/1"}) == rewritten


@pytest.mark.parametrize(("beside", "host"), [({}, "127.96.0.9"), ({"ADDRESS": "127.96.0.9"}, "hub.ops.svc")])
def test_a_name_given_with_its_address_is_kept_for_tls(beside, host):
    env = {"HOST": "hub.ops.svc", **beside}
    launch = Launch(["run"], env, None, "me", Identity(), [], False, Path("hosts"), Path("tmp"))
    resolve = plain.resolver("ml", SERVICES, services.records(SERVICES, PODS), lambda name: None)
    assert plain.rewritten(launch, {}, resolve).env["HOST"] == host
