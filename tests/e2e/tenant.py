"""A namespace of the sandbox, with the moves that a user makes in it."""

import gzip
import hashlib
import itertools
import json
import os
import uuid
from pathlib import Path

import boto3
import kubernetes

from tests.e2e import crds
from tests.waiting import eventually

SYSTEM = "rankscope-system"
SESSIONS = ("rankscope.dev", "v1alpha1")
INJECT = {"rankscope.dev/inject": "enabled"}
QUICK = {"duration": "1s", "warmup": "0s", "delay": "1s"}
_ports = itertools.count(20000 + os.getpid() % 100 * 90)  # pods of all sandboxes share the machine's ports


def s3_client(sandbox, service="s3"):
    env = sandbox.env
    return boto3.session.Session().client(
        service,
        endpoint_url=env["AWS_ENDPOINT_URL"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        region_name="us-east-1",
    )


def condition(status, kind):
    return next(item for item in status["conditions"] if item["type"] == kind)


def outcomes(status):
    return {result["pod"]: result.get("outcome") for result in status["results"]}


def trainer_container(name="trainer", ranks=None, env=None, launch=(), script="trainer.py", **fields):
    """`ranks` runs it under torchrun."""
    command = ["python", f"/app/{script}"]
    if ranks:
        launch = launch or ["--master-addr=127.0.0.1"]
        command = ["torchrun", f"--nproc-per-node={ranks}", f"--master-port={next(_ports)}", *launch, command[1]]
    variables = {"CONTROL": "/control", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **(env or {})}
    return {
        "name": name,
        "image": "trainer:1",
        "command": command,
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "volumeMounts": [{"name": "app", "mountPath": "/app"}, {"name": "control", "mountPath": "/control"}],
        **fields,
    }


def impostor(*args):
    return trainer_container() | {"command": ["python", "-S", "/app/impostor.py", *map(str, args)]}


def sleeper(name="main"):
    script = "import signal, sys, time; signal.signal(15, lambda *_: sys.exit(0)); time.sleep(3600)"
    return {"name": name, "image": "sleeper:1", "command": ["python", "-S", "-c", script]}


def pod_template(*containers, labels=INJECT, annotations=None, **spec):
    volumes = [{"name": "app", "configMap": {"name": "trainer"}}, {"name": "control", "emptyDir": {}}]
    return {
        "metadata": {"labels": {"role": "trainer", **labels}, "annotations": annotations or {}},
        "spec": {
            "containers": list(containers or [trainer_container()]),
            "restartPolicy": "Never",
            "volumes": volumes + spec.pop("volumes", []),
            **spec,
        },
    }


class Tenant:
    def __init__(self, sandbox, labels=None):
        self.sandbox = sandbox
        self.name = f"t-{uuid.uuid4().hex[:8]}"
        self._client = kubernetes.config.new_client_from_config(sandbox.env["KUBECONFIG"])
        self.core = kubernetes.client.CoreV1Api(self._client)
        self.custom = kubernetes.client.CustomObjectsApi(self._client)
        self.s3 = s3_client(sandbox)
        self.core.create_namespace({"metadata": {"name": self.name, "labels": labels or {}}})
        scripts = {name: Path(__file__).with_name(name).read_text() for name in ("trainer.py", "impostor.py")}
        scripts["job.py"] = (Path(__file__).parents[2] / "bench/watch/job.py").read_text()
        self.core.create_namespaced_config_map(self.name, {"metadata": {"name": "trainer"}, "data": scripts})
        eventually(lambda: self.core.list_namespaced_service_account(self.name).items, "the default service account")

    def close(self):
        self.kubectl("delete", "profilewatches,jobs,deployments,statefulsets,profilesessions", "--all", "--wait=false")
        self.core.delete_collection_namespaced_pod(self.name, grace_period_seconds=0)

    def kubectl(self, *args, **options):
        return self.sandbox.kubectl("-n", self.name, *args, **options)

    def apply(self, *objects, **options):
        return self.kubectl("apply", "-f", "-", stdin="".join(map(json.dumps, objects)), **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json").stdout)

    def pod(self, name, *containers, dry_run=None, **template):
        """Create a pod, and return it as it was admitted."""
        body = pod_template(*containers, **template)
        body["metadata"]["name"] = name
        created = self.core.create_namespaced_pod(self.name, body, dry_run=dry_run)
        return self._client.sanitize_for_serialization(created)

    def job(self, name, pods, ranks, env=None, script="trainer.py", **template):
        """An Indexed Job under torchrun. Returns its pods' names, in the order of their indexes."""
        launch = [f"--nnodes={pods}", "--node-rank=$(JOB_COMPLETION_INDEX)", "--master-addr=127.0.0.1"]
        container = trainer_container(ranks=ranks, env=env, launch=launch, script=script)
        spec = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 0}
        spec["template"] = pod_template(container, **template)
        self.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})

        def names():
            found = self.core.list_namespaced_pod(self.name, label_selector=f"job-name={name}").items
            return sorted(pod.metadata.name for pod in found) if len(found) == pods else None

        return eventually(names, f"the pods of {name}")

    def secret(self, name="keys", labelled=True, **data):
        """A Secret, by default with the keys of the sandbox's bucket."""
        data = data or {key: self.sandbox.env[key] for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        metadata = {"name": name, "labels": {"rankscope.dev/storage": "true"} if labelled else {}}
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
        return {"name": name}

    def user(self, role, folder):
        """The kubeconfig of someone who has only this built-in role, here."""
        self.kubectl("create", "serviceaccount", role)
        self.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={self.name}:{role}")
        return self.kubeconfig(role, folder)

    def kubeconfig(self, account, folder):
        """The kubeconfig of a service account of this namespace."""
        config = json.loads(self.kubectl("config", "view", "--raw", "--flatten", "-o", "json").stdout)
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", account).stdout.strip()}
        config["contexts"][0]["context"]["namespace"] = self.name
        (path := folder / f"{account}.kubeconfig").write_text(json.dumps(config))
        return str(path)

    def stub_crd(self, api_version, kind, plural):
        """Defines another operator's kind, with no schema and no controller. Returns the definition's name."""
        group, _, version = api_version.partition("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        name = f"{plural}.{group}"
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        crds.install(self.sandbox, "-", json.dumps(head | {"metadata": {"name": name}, "spec": spec}))
        return name

    def read_only_keys(self):
        """A Secret's entries, with keys that can only read this namespace's runs."""
        rule = {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": [f"arn:aws:s3:::profiles/{self.name}/*"]}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        role = {"RoleArn": "arn:minio:iam:::role/unused", "RoleSessionName": "reader", "Policy": policy}
        keys = s3_client(self.sandbox, "sts").assume_role(**role)["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
            "AWS_ENDPOINT_URL": self.sandbox.env["AWS_ENDPOINT_URL"],
        }

    def through(self, relay):
        return {"url": "s3://profiles", "endpoint": relay.url, "secretRef": self.secret()}

    def control(self, pod):
        return self.sandbox.volume(self.name, pod, "control")

    def steps(self, pod):
        return sum(len(path.read_text().splitlines()) for path in self.control(pod).glob("step-*"))

    def await_training(self, *pods):
        """Wait until each pod has made further steps."""
        for pod in pods:
            before = self.steps(pod)
            eventually(
                lambda: self.steps(pod) > before + 2,  # noqa: B023
                lambda: f"{pod} to train:\n{self.sandbox.logs(self.name, pod, 'trainer')[-3000:]}",  # noqa: B023
            )

    def assert_unharmed(self, *pods):
        self.await_training(*pods)
        for pod in pods:
            status = self.core.read_namespaced_pod(pod, self.name).status
            for container in [*status.container_statuses, *(status.init_container_statuses or ())]:
                assert (container.name, container.restart_count) == (container.name, 0)
                is_done = container.name.startswith("rankscope-probe") and container.state.terminated.exit_code == 0
                assert is_done or container.state.running

    def session_object(self, name, target=None, window=QUICK, **spec):
        target = {"selector": {"matchLabels": {"role": "trainer"}}} if target is None else target
        spec = {"target": target, "window": window, **spec}
        return {"apiVersion": "/".join(SESSIONS), "kind": "ProfileSession", "metadata": {"name": name}, "spec": spec}

    def session(self, name, *args, **spec):
        body = self.session_object(name, *args, **spec)
        self.custom.create_namespaced_custom_object(*SESSIONS, self.name, "profilesessions", body)

    def edit(self, name, **spec):
        self.kubectl("patch", "profilesession", name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def status(self, name):
        body = self.custom.get_namespaced_custom_object(*SESSIONS, self.name, "profilesessions", name)
        return body["status"] | {"current": body["status"]["observedGeneration"] == body["metadata"]["generation"]}

    def await_status(self, name, wanted, seconds=90):
        return eventually(
            lambda: wanted(status := self.status(name)) and status,
            lambda: f"{name}, whose status is {json.dumps(self.status(name), indent=1)}",
            seconds,
        )

    def await_phase(self, name, phase):
        return self.await_status(name, lambda status: status["current"] and status.get("phase") == phase)

    def await_end(self, name, seconds=90):
        return self.await_status(
            name, lambda status: status["current"] and condition(status, "Complete")["status"] == "True", seconds
        )

    def capture(self, name, *args, **spec):
        self.session(name, *args, **spec)
        return self.await_end(name)

    def succeed(self, name, *args, **spec):
        status = self.capture(name, *args, **spec)
        assert status["phase"] == "Succeeded", json.dumps(status, indent=1)
        return status

    def watch(self, name, **spec):
        self.apply({"apiVersion": "/".join(SESSIONS), "kind": "ProfileWatch", "metadata": {"name": name}, "spec": spec})

    def watched(self, name):
        return self.custom.get_namespaced_custom_object(*SESSIONS, self.name, "profilewatches", name).get("status", {})

    def await_watch(self, name, wanted, seconds=120):
        """Returns what `wanted` makes of the status."""
        return eventually(
            lambda: wanted(self.watched(name)),
            lambda: f"{name}, whose status is {json.dumps(self.watched(name), indent=1)}",
            seconds,
            every=0.25,
        )

    def events(self, name):
        found = self.core.list_namespaced_event(self.name, field_selector=f"involvedObject.name={name}").items
        return sorted(
            (event for event in found if event.source.component == "rankscope"), key=lambda e: e.metadata.name
        )

    def read(self, url, path):
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        return self.s3.get_object(Bucket=bucket, Key=prefix + path)["Body"].read()

    def keys(self, url):
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        listed = self.s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", ())
        return {item["Key"].removeprefix(prefix) for item in listed}

    def manifest(self, status):
        return json.loads(self.read(status["url"], "manifest.json"))

    def traces(self, status):
        """Each rank's trace, checked against the manifest."""
        traces = {}
        for artifact in self.manifest(status)["artifacts"]:
            if artifact["path"].endswith(".pt.trace.json.gz"):
                stored = self.read(status["url"], artifact["path"])
                assert (len(stored), hashlib.sha256(stored).hexdigest()) == (artifact["bytes"], artifact["sha256"])
                traces[artifact["rank"]] = json.loads(gzip.decompress(stored))
        return traces
