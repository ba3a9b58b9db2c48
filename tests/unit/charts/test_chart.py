"""The chart as real helm renders it."""

import itertools
import json
import re
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from prometheus_client import REGISTRY

from rankscope import __version__
from rankscope_operator import metrics
from rankscope_operator.settings import Settings, SidecarSettings
from rankscope_sandbox import assets
from rankscope_sandbox.tools import ensure_tools

INJECT = "rankscope.dev/inject"
ROLES = ("controller", "webhook")


def helm_template(values=None, *, release="rankscope", kubernetes="1.29.0", registry="registry.invalid/ml"):
    command = [ensure_tools() / "helm", "template", release, assets.chart(), "--namespace", "ops", "--values", "-"]
    command += ["--kube-version", kubernetes, "--set", f"image.registry={registry}"]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


def render(values=None, **options):
    result = helm_template(values, **options)
    assert result.returncode == 0, result.stderr
    return [document for document in yaml.safe_load_all(result.stdout) if document]


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def named(objects, kind, name):
    [found] = [each for each in of_kind(objects, kind) if each["metadata"]["name"] == name]
    return found


def pod(objects, role):
    [found] = [each for each in of_kind(objects, "Deployment") if each["metadata"]["name"].endswith(role)]
    return found["spec"]["template"]


def settings(objects, role="controller"):
    """What the operator would read in that role's container."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in pod(objects, role)["spec"]["containers"][0]["env"]:
            patch.setenv(variable["name"], variable.get("value", "127.0.0.1"))
        return Settings.from_environment()


def may(objects, role, verb, resource, *, namespace, name=None):
    """Whether the chart's RBAC lets that role's service account do this."""
    account = {"kind": "ServiceAccount", "name": pod(objects, role)["spec"]["serviceAccountName"], "namespace": "ops"}
    bindings = of_kind(objects, "ClusterRoleBinding") + of_kind(objects, "RoleBinding")
    return any(
        verb in rule["verbs"] and resource in rule["resources"] and name in rule.get("resourceNames", [name])
        for binding in bindings
        if account in binding["subjects"] and binding["metadata"].get("namespace", namespace) == namespace
        for granted in of_kind(objects, binding["roleRef"]["kind"])
        if granted["metadata"] == binding["metadata"]
        for rule in granted["rules"]
    )


def webhook_paths(objects, *, namespace="ml", namespace_label=None, pod_label=None):
    """The paths that the API server would call for such a pod."""

    def selects(selector, labels):
        return all(
            (labels[term["key"]] in term["values"]) == {"In": True, "NotIn": False}[term["operator"]]
            for term in selector["matchExpressions"]
        )

    [configuration] = of_kind(objects, "MutatingWebhookConfiguration")
    return [
        webhook["clientConfig"]["service"]["path"]
        for webhook in configuration["webhooks"]
        if selects(webhook["objectSelector"], {INJECT: pod_label})
        and selects(webhook["namespaceSelector"], {INJECT: namespace_label, "kubernetes.io/metadata.name": namespace})
    ]


@pytest.fixture(scope="module")
def defaults():
    return render()


def test_every_render_gives_the_same_bytes():
    assert helm_template().stdout == helm_template().stdout != ""


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((assets.chart() / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_every_value_has_a_comment():
    lines = [line.strip() for line in (assets.chart() / "values.yaml").read_text().splitlines()]
    values = [(above, line) for above, line in itertools.pairwise(["", *lines]) if line and not line.startswith("#")]
    assert values
    assert [line for above, line in values if not above.startswith("#")] == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"registry": ""}, "image.registry is required"),
        ({"registry": "https://registry.invalid"}, "registry"),
        ({"kubernetes": "1.28.9"}, "kubeVersion"),
        ({"values": {"webhook": {"hostNetwork": True}}}, "the kubelet has 10250"),
        ({"values": {"destinaton": {}}}, "destinaton"),
        ({"values": {"destination": {"url": "bucket/prefix"}}}, "url"),
        ({"values": {"injection": {"guard": "sometimes"}}}, "guard"),
        ({"values": {"image": {"sidecar": {"digest": "latest"}}}}, "digest"),
        ({"values": {"sidecar": {"runAsUser": 0}}}, "runAsUser"),
        ({"values": {"sidecar": {"resources": {"limits": {"memory": "1 GB"}}}}}, "memory"),
        ({"values": {"sidecar": {"resources": {"limits": {"ephemeral-storage": "1Gi"}}}}}, "ephemeral-storage"),
    ],
)
def test_a_mistake_is_refused_by_name(arguments, complaint):
    result = helm_template(**arguments)
    assert result.returncode != 0
    assert complaint in result.stderr


def test_a_vendors_version_is_admitted():
    assert of_kind(render(kubernetes="v1.29.3-eks-adc7111"), "Deployment")


@pytest.mark.parametrize("role", ROLES)
def test_the_charts_defaults_are_the_operators(defaults, role):
    read = settings(defaults, role)
    required = {name: getattr(read, name) for name, field in Settings.model_fields.items() if field.is_required()}
    required["sidecar"] = SidecarSettings(image=f"registry.invalid/ml/rankscope-sidecar:{__version__}")
    mounted = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    assert read == Settings(**required, pod_name="127.0.0.1", pod_ip="127.0.0.1", service_account_dir=mounted)


def test_values_reach_the_operator():
    digest = "sha256:" + "a" * 64
    destination = {
        "url": "s3://bucket/prefix",
        "endpoint": "https://s3.invalid",
        "region": "eu-west-1",
        "secretName": "keys",
        "serverSideEncryption": "aws:kms",
        "kmsKeyId": "alias/traces",
    }
    injection = {"guard": "always", "kinetoStart": "early", "kinetoInitDelaySeconds": 0, "teardownCupti": True}
    values = {
        "image": {"pullPolicy": "Always", "sidecar": {"repository": "agent", "tag": "7", "digest": digest}},
        "destination": destination,
        "allowedEndpoints": ["https://other.invalid"],
        "uploadPatienceSeconds": 7,
        "certificateLifetimeSeconds": 31536000,
        "sidecar": {"runAsUser": None, "pullSecrets": ["pull"], "resources": {"limits": {"cpu": 1.5, "memory": 2**30}}},
        "injection": injection,
    }
    read = settings(render(values))
    assert read.destination.model_dump(by_alias=True) == destination
    assert read.injection.model_dump(by_alias=True) == injection
    assert read.allowed_endpoints == ["https://other.invalid"]
    assert (read.upload_timeout_seconds, read.certificate_lifetime_seconds) == (7, 31536000)
    assert read.sidecar == SidecarSettings(
        image=f"registry.invalid/ml/agent:7@{digest}",
        pull_policy="Always",
        pull_secrets=["pull"],
        run_as_user=None,
        limits={"cpu": "1.5", "memory": "1073741824"},
    )


@pytest.mark.parametrize("release", ["rankscope", "prod", "x" * 53])
def test_the_settings_name_the_objects_that_are_installed(release):
    objects = render({"controller": {"port": 9443}, "webhook": {"port": 9444}}, release=release)
    read = settings(objects)
    for role, name, port in [("controller", read.hub_service, 9443), ("webhook", read.webhook_service, 9444)]:
        service = named(objects, "Service", name)["spec"]
        assert len(name) <= 63
        assert [(each["port"], each["targetPort"]) for each in service["ports"]] == [(port, port)]
        active = {"rankscope.dev/active": "true"} if role == "controller" else {}
        assert (
            active.items() <= service["selector"].items() <= (pod(objects, role)["metadata"]["labels"] | active).items()
        )
        assert may(objects, role, "update", "secrets", namespace="ops", name=read.tls_secret)
    assert (read.namespace, read.hub_port, read.webhook_port) == ("ops", 9443, 9444)
    for webhook in named(objects, "MutatingWebhookConfiguration", read.webhook_configuration)["webhooks"]:
        service = webhook["clientConfig"]["service"]
        assert (service["namespace"], service["name"], service["port"]) == ("ops", read.webhook_service, 9444)


@pytest.mark.parametrize("role", ROLES)
def test_a_roles_values_reach_its_pod_alone(defaults, role):
    placement = {
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
        "priorityClassName": "high",
    }
    proxy = {"name": "HTTPS_PROXY", "value": "http://proxy.invalid"}
    objects = render({role: {**placement, "podAnnotations": {"team": "ml"}, "extraEnv": [proxy]}})
    changed = pod(objects, role)
    assert {field: changed["spec"][field] for field in placement} == placement
    assert changed["metadata"]["annotations"] == {"team": "ml"}
    assert proxy in changed["spec"]["containers"][0]["env"]
    [other] = set(ROLES) - {role}
    assert pod(objects, other) == pod(defaults, other)


def test_pull_secrets_and_the_cloud_identity_are_passed_on():
    identity = {"iam.gke.io/gcp-service-account": "traces@project.invalid"}
    objects = render({"image": {"pullSecrets": ["pull"]}, "controller": {"serviceAccount": {"annotations": identity}}})
    assert [pod(objects, role)["spec"]["imagePullSecrets"] for role in ROLES] == [[{"name": "pull"}]] * 2
    assert named(objects, "ServiceAccount", "rankscope-controller")["metadata"]["annotations"] == identity
    assert "annotations" not in named(objects, "ServiceAccount", "rankscope-webhook")["metadata"]


@pytest.mark.parametrize("role", ROLES)
def test_pods_meet_the_restricted_level(defaults, role):
    spec = pod(defaults, role)["spec"]
    assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    for container in spec["containers"] + spec.get("initContainers", []):
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert container["resources"]["limits"]["memory"]


def test_the_webhook_starts_only_once_the_sidecars_image_has_run(defaults):
    checks = pod(defaults, "webhook")["spec"]["initContainers"]
    assert {check["image"] for check in checks} == {settings(defaults).sidecar.image}
    assert [check["command"][:2] for check in checks] == [
        ["rankscope-sidecar", "--check"],
        ["rankscope-sidecar", "--install-probe"],
    ]


def test_the_webhook_cannot_hold_a_pod_back(defaults):
    for webhook in named(defaults, "MutatingWebhookConfiguration", "rankscope")["webhooks"]:
        assert (webhook["failurePolicy"], webhook["reinvocationPolicy"]) == ("Ignore", "IfNeeded")
        assert webhook["timeoutSeconds"] <= 5
        assert [(rule["resources"], rule["operations"]) for rule in webhook["rules"]] == [(["pods"], ["CREATE"])]
        assert "caBundle" not in webhook["clientConfig"]


@pytest.mark.parametrize(
    ("pod_label", "namespace_label", "paths"),
    [
        ("enabled", None, ["/labelled"]),
        ("enabled", "enabled", ["/labelled"]),
        ("enabled", "disabled", ["/labelled"]),
        (None, "enabled", ["/labelled"]),
        (None, None, ["/targeted"]),
        ("typo", "typo", ["/targeted"]),
        (None, "disabled", []),
        ("disabled", None, []),
        ("disabled", "enabled", []),
    ],
)
def test_labels_choose_at_most_one_webhook(defaults, pod_label, namespace_label, paths):
    assert webhook_paths(defaults, pod_label=pod_label, namespace_label=namespace_label) == paths


def test_excluded_namespaces_are_left_out_whatever_their_labels():
    objects = render({"injection": {"excludedNamespaces": ["vault"]}})
    namespaces = ["kube-system", "kube-public", "kube-node-lease", "ops", "vault"]
    for namespace, pod_label, namespace_label in itertools.product(namespaces, [None, "enabled"], [None, "enabled"]):
        assert webhook_paths(objects, namespace=namespace, pod_label=pod_label, namespace_label=namespace_label) == []


def test_session_namespaces_limit_only_injection_by_target():
    objects = render({"injection": {"sessionNamespaces": ["ml"]}})
    assert webhook_paths(objects, namespace="ml") == ["/targeted"]
    assert webhook_paths(objects, namespace="web") == []
    assert webhook_paths(objects, namespace="web", pod_label="enabled") == ["/labelled"]


def test_secret_namespaces_narrow_what_the_controller_reads(defaults):
    assert may(defaults, "controller", "get", "secrets", namespace="web", name="any")
    objects = render({"secretNamespaces": ["ml"], "destination": {"secretName": "keys"}})
    assert may(objects, "controller", "get", "secrets", namespace="ml", name="any")
    assert may(objects, "controller", "get", "secrets", namespace="ops", name="keys")
    assert not may(objects, "controller", "get", "secrets", namespace="ops", name="any")
    assert not may(objects, "controller", "get", "secrets", namespace="web", name="any")


def test_the_webhook_reads_no_storage_keys():
    objects = render({"destination": {"secretName": "keys"}})
    for namespace in ("ops", "ml"):
        assert not may(objects, "webhook", "get", "secrets", namespace=namespace, name="keys")


def test_neither_role_can_list_secrets_or_touch_a_pod(defaults):
    assert "*" not in json.dumps(of_kind(defaults, "ClusterRole") + of_kind(defaults, "Role"))
    forbidden = [("list", "secrets"), ("watch", "secrets"), ("create", "pods/exec"), ("create", "pods/eviction")]
    forbidden += [(verb, "pods") for verb in ("create", "update", "patch", "delete")]
    for role, (verb, resource) in itertools.product(ROLES, forbidden):
        assert not may(defaults, role, verb, resource, namespace="ml")
        moves_its_label = (role, verb, resource) == ("controller", "patch", "pods")
        assert may(defaults, role, verb, resource, namespace="ops") == moves_its_label


@pytest.mark.parametrize("role", ROLES)
def test_each_role_has_two_replicas_on_different_nodes_and_a_disruption_budget(defaults, role):
    deployment = named(defaults, "Deployment", f"rankscope-{role}")["spec"]
    budget = named(defaults, "PodDisruptionBudget", f"rankscope-{role}")["spec"]
    [spread] = deployment["template"]["spec"]["topologySpreadConstraints"]
    assert (deployment["replicas"], budget["maxUnavailable"]) == (2, 1)
    assert budget["selector"] == spread["labelSelector"] == deployment["selector"]


def test_the_controllers_find_each_other_and_may_hold_only_their_own_lease(defaults):
    read, selector = settings(defaults), named(defaults, "Deployment", "rankscope-controller")["spec"]["selector"]
    assert dict(pair.split("=") for pair in read.controller_selector.split(",")) == selector["matchLabels"]
    assert may(defaults, "controller", "update", "leases", namespace="ops", name=read.lease)
    assert not may(defaults, "controller", "update", "leases", namespace="ops", name="another")


def test_the_webhook_can_use_its_nodes_network():
    objects = render({"webhook": {"hostNetwork": True, "port": 9443, "healthPort": 9444}})
    spec = pod(objects, "webhook")["spec"]
    assert (spec["hostNetwork"], spec["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert [port["containerPort"] for port in spec["containers"][0]["ports"]] == [9443, 9444]
    assert [settings(objects, role).health_port for role in ROLES] == [8081, 9444]
    assert "hostNetwork" not in pod(objects, "controller")["spec"]


def test_crds_outlive_the_release_and_can_be_left_out(defaults):
    definitions = of_kind(defaults, "CustomResourceDefinition")
    assert {each["metadata"]["annotations"]["helm.sh/resource-policy"] for each in definitions} == {"keep"}
    assert of_kind(render({"crds": {"install": False}}), "CustomResourceDefinition") == []


def test_only_the_controller_creates_and_prunes_sessions(defaults):
    for role, verb in itertools.product(ROLES, ("create", "delete")):
        assert may(defaults, role, verb, "profilesessions", namespace="ml") == (role == "controller")
    assert not may(defaults, "controller", "patch", "profileschedules", namespace="ml")


def test_the_service_monitor_is_optional_and_reaches_both_roles(defaults):
    assert of_kind(defaults, "ServiceMonitor") + of_kind(defaults, "PrometheusRule") == []
    objects = render({"metrics": {"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}}})
    monitor = named(objects, "ServiceMonitor", "rankscope")
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    [service] = [each["spec"] for each in of_kind(objects, "Service") if wanted <= each["metadata"]["labels"].items()]
    [port], [endpoint] = service["ports"], monitor["spec"]["endpoints"]
    assert (port["name"], port["targetPort"]) == (endpoint["port"], "health")
    assert [rule["action"] for rule in endpoint["relabelings"]] == ["replace"], "the CRD would add it, as drift"
    for role in ROLES:
        assert {"name": "health", "containerPort": 8081} in pod(objects, role)["spec"]["containers"][0]["ports"]
    assert all(service["selector"].items() <= pod(objects, role)["metadata"]["labels"].items() for role in ROLES)


def test_alerts_name_only_series_that_exist(monkeypatch):
    metrics.start_at_zero()
    monkeypatch.setattr(metrics.SCHEDULES, "readings", {("ml", "s"): metrics.Reading(True, True, 1, time.time())})
    samples = [sample for family in REGISTRY.collect() for sample in family.samples]
    [rules] = of_kind(render({"metrics": {"prometheusRule": {"enabled": True}}}), "PrometheusRule")
    for alert in rules["spec"]["groups"][0]["rules"][7:]:  # those of incidents meet a real Prometheus
        [(name, matchers)] = re.findall(r"(rankscope_\w+)(\{.*?\})?", alert["expr"])
        labels = dict(re.findall(r'(\w+)="(\w+)"', matchers))
        found = [sample for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
        assert found, alert["alert"]
        assert set(re.findall(r"\$labels\.(\w+)", alert["annotations"]["summary"])) <= found[0].labels.keys()
