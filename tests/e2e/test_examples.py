"""Every file in examples/, against a real API server and the installed chart."""

import json

import pytest
import yaml

from rankscope_sandbox import assets
from rankscope_sandbox.cluster import RELEASE
from tests.e2e.tenant import SYSTEM, Tenant

EXAMPLES = assets.examples()
FILES = sorted(str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*") if path.is_file())
# The sandbox has neither Flux nor Argo CD. Each of their objects is named here, and has a test below.
# kustomize's own file is for kubectl alone, and test_huggingface.py builds it.
FOREIGN = {
    "argocd/operator.yaml": ["Application"],
    "argocd/sessions.yaml": ["Application"],
    "flux/operator.yaml": ["GitRepository", "HelmRelease"],
    "flux/sessions.yaml": ["Kustomization"],
    "huggingface/kustomization.yaml": ["Kustomization"],
}
TESTED_ELSEWHERE = ("workloads/", "alertmanager/")  # in test_manual.py, and with Alertmanager itself


def objects(file):
    return list(yaml.safe_load_all((EXAMPLES / file).read_text()))


def installed(cluster, *what):
    return json.loads(cluster.kubectl("get", "-n", SYSTEM, "-o", "json", *what).stdout)


@pytest.fixture(scope="module")
def user(cluster):
    return Tenant(cluster)


@pytest.mark.parametrize("file", [file for file in FILES if not file.startswith(TESTED_ELSEWHERE)])
def test_the_api_server_accepts_all_that_it_knows(cluster, user, file):
    known = set(cluster.kubectl("api-versions").stdout.split())
    assert [each["kind"] for each in objects(file) if each["apiVersion"] not in known] == FOREIGN.get(file, [])
    for each in objects(file):
        if each["apiVersion"] in known:
            each["metadata"].pop("namespace", None)
            answer = user.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=json.dumps(each))
            assert "(server dry run)" in answer.stdout


def render(cluster, tmp_path, release, namespace, path, values):
    (tmp_path / "values.json").write_text(json.dumps(values))
    options = ["-n", namespace, "--values", str(tmp_path / "values.json")]
    rendered = cluster.helm("template", release, str(EXAMPLES.parent / path), *options).stdout
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(rendered) if each}


def test_flux_s_release_renders_the_chart(cluster, tmp_path):
    namespace, source, release = objects("flux/operator.yaml")
    spec, chart = release["spec"], release["spec"]["chart"]["spec"]
    assert chart["sourceRef"] == {"kind": source["kind"], "name": source["metadata"]["name"]}
    assert namespace["metadata"]["name"] == source["metadata"]["namespace"] == release["metadata"]["namespace"]
    rendered = render(cluster, tmp_path, spec["releaseName"], SYSTEM, chart["chart"], spec["values"])
    assert ("Deployment", "rankscope-controller") in rendered


def test_argo_s_application_renders_the_chart_and_ignores_what_the_operator_writes(cluster, tmp_path):
    spec = objects("argocd/operator.yaml")[0]["spec"]
    helm, [ignored] = spec["source"]["helm"], spec["ignoreDifferences"]
    namespace, path = spec["destination"]["namespace"], spec["source"]["path"]
    rendered = render(cluster, tmp_path, helm["releaseName"], namespace, path, helm["valuesObject"])

    wanted = rendered[ignored["kind"], ignored["name"]]["webhooks"]
    live = installed(cluster, f"{ignored['kind']}.{ignored['group']}", ignored["name"])["webhooks"]
    for ours, theirs in zip(wanted, live, strict=True):
        [added] = theirs["clientConfig"].keys() - ours["clientConfig"].keys()
        assert ignored["jqPathExpressions"] == [f".webhooks[]?.clientConfig.{added}"]


def test_applying_the_release_on_the_server_finds_no_drift(cluster):
    """Flux's way to detect drift. It holds although the operator has written to the webhook configuration."""
    manifest = cluster.helm("get", "manifest", RELEASE, "-n", SYSTEM).stdout
    result = cluster.kubectl("diff", "--server-side", "-f", "-", stdin=manifest, check=False)
    assert "MutatingWebhookConfiguration" in manifest
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_the_sessions_are_synced_apart_and_never_recreated():
    [flux], [argo] = objects("flux/sessions.yaml"), objects("argocd/sessions.yaml")
    assert flux["spec"]["wait"]  # without it, or healthChecks, Flux ignores healthCheckExprs
    assert not flux["spec"].get("force")
    assert not {"Replace=true", "Force=true"} & set(argo["spec"]["syncPolicy"].get("syncOptions", ()))
    assert SYSTEM not in (flux["spec"]["targetNamespace"], argo["spec"]["destination"]["namespace"])


def test_the_network_policies_name_the_pods_and_ports_of_the_chart(cluster):
    def selected(selector, ports):
        labels = ",".join(f"{key}={value}" for key, value in selector["matchLabels"].items())
        pods = installed(cluster, "pods", "-l", labels)["items"]
        served = [port for pod in pods for port in pod["spec"]["containers"][0]["ports"]]
        return {port["name"] for port in served if {"protocol": "TCP", "port": port["containerPort"]} in ports}

    policies = objects("network/operator.yaml")
    assert {policy["metadata"]["namespace"] for policy in policies} == {SYSTEM}
    opened = [selected(policy["spec"]["podSelector"], policy["spec"]["ingress"][0]["ports"]) for policy in policies]
    assert opened == [{"hub"}, {"webhook"}]

    rule = objects("network/trainers.yaml")[0]["spec"]["egress"][0]
    [peer] = rule["to"]
    labels = installed(cluster, "namespace", SYSTEM)["metadata"]["labels"]
    assert peer["namespaceSelector"]["matchLabels"].items() <= labels.items()
    assert selected(peer["podSelector"], rule["ports"]) == {"hub"}
