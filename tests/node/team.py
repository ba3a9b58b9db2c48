"""A watched namespace under Pod Security `restricted`, and the jobs in it."""

import json
import secrets
from pathlib import Path

from rankscope import names
from tests.node.cluster import LONG_SECONDS, RESTRICTED
from tests.node.images import TRAINER
from tests.waiting import eventually

SCRIPT = Path(__file__).with_name("train.py").read_text()
LABELLED = {names.INJECT_LABEL: names.ENABLED}
CONFINED = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
_PACKAGES = "/usr/local/lib/python3.11/site-packages"


def line_of(text):
    return next(number for number, line in enumerate(SCRIPT.splitlines(), 1) if text in line)


def thing(kind, name, api="v1", **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **fields}


def pod_spec(command=("python", "/app/train.py"), image=TRAINER, limits=None, env=None, **fields):
    """Its user is not the sidecar's, and is not in the image. torch asks for the user's name."""
    rank = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    variables = {"USER": "trainer", "OMP_NUM_THREADS": "1", "MASTER_PORT": "29500"} | (env or {})
    mounts = {"torch": _PACKAGES, "script": "/app", "tmp": "/tmp"}
    trainer = {
        "name": "trainer",
        "image": image,
        "command": list(command),
        "env": [{"name": "RANK", "valueFrom": rank}, *({"name": k, "value": v} for k, v in variables.items())],
        "resources": {"requests": {"cpu": "50m", "memory": "200Mi"}, "limits": {"memory": "1Gi"} | (limits or {})},
        "securityContext": CONFINED,
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
    }
    return {
        "restartPolicy": "Never",
        "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [trainer],
        "volumes": [
            {"name": "torch", "persistentVolumeClaim": {"claimName": "torch", "readOnly": True}},
            {"name": "script", "configMap": {"name": "script"}},
            {"name": "tmp", "emptyDir": {}},
        ],
    } | fields


class Team:
    def __init__(self, node):
        self.node, self.namespace = node, f"team-{secrets.token_hex(3)}"
        node.apply(thing("Namespace", "") | {"metadata": {"name": self.namespace, "labels": RESTRICTED}})
        # Pod Security refuses a hostPath in a pod, and allows a claim on one.
        access, size = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}, {"storage": "1Gi"}
        volume = access | {"capacity": size, "hostPath": {"path": "/opt/torch"}}
        node.apply(thing("PersistentVolume", self.namespace, spec=volume))
        claim = access | {"volumeName": self.namespace, "resources": {"requests": size}}
        self.apply(
            thing("PersistentVolumeClaim", "torch", spec=claim),
            thing("ConfigMap", "script", data={"train.py": SCRIPT}),
            thing("ProfileWatch", "all", "rankscope.dev/v1alpha1", spec={"cooldown": "30s"}),
        )
        self.node.until("kubectl", "get", "serviceaccount/default", "-n", self.namespace)

    def close(self):
        self.kubectl("delete", "jobs,pods,profilewatches", "--all", "--grace-period=1", "--wait=false")
        self.node.run("kubectl", "delete", f"namespace/{self.namespace}", f"pv/{self.namespace}", "--wait=false")

    def kubectl(self, *words, **options):
        return self.node.run("kubectl", "-n", self.namespace, *words, **options)

    def apply(self, *objects):
        self.node.apply(*(item | {"metadata": item["metadata"] | {"namespace": self.namespace}} for item in objects))

    def get(self, *what):
        return self.node.get("-n", self.namespace, *what)

    def job(self, name, pods=1, labels=LABELLED, env=None, **options):
        rendezvous = {"WORLD_SIZE": str(pods), "MASTER_ADDR": f"{name}-0.{name}"}
        template = {"metadata": {"labels": labels}, "spec": pod_spec(env=rendezvous | (env or {}), **options)}
        template["spec"]["subdomain"] = name
        counts = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 0}
        selector = {"batch.kubernetes.io/job-name": name}
        self.apply(
            thing("Service", name, spec={"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}),
            thing("Job", name, "batch/v1", spec=counts | {"template": template}),
        )

    def pods(self, job):
        found = self.get("pods", "-l", f"batch.kubernetes.io/job-name={job}")["items"]
        return sorted(found, key=lambda pod: pod["metadata"]["name"])

    def until(self, condition, what):
        def details():
            return f"{what}\n{self.kubectl('get', 'pods').stdout}{json.dumps(self.watch(), indent=1)}"

        return eventually(condition, details, LONG_SECONDS, every=1)

    def steps(self, job):
        return self.kubectl("logs", f"job/{job}", "-c", "trainer", check=False).stdout.count("step ")

    def await_steps(self, job, more=3):
        before = self.steps(job)
        self.until(lambda: self.steps(job) >= before + more or self._assert_alive(job), f"steps of {job}")

    def _assert_alive(self, job):
        assert not self.get(f"job/{job}")["status"].get("failed"), self.kubectl("logs", f"job/{job}").stdout

    def watch(self):
        return self.get("profilewatch/all").get("status", {})

    def watched(self, job):
        return next((item for item in self.watch().get("jobs", ()) if item["workload"]["name"] == job), {})

    def await_state(self, job, *states):
        self.until(lambda: self.watched(job).get("state") in states, f"{job} to be {states}")

    def incidents(self, job, *types):
        found = self.watch().get("incidents", ())
        return [item for item in found if item["workload"]["name"] == job and item["type"] in types]

    def explained(self, job):
        """The first that a capture lays on a rank. A busy host slows the whole guest, which is a true incident too."""

        def found():
            incidents = self.incidents(job, "Slowdown", "Straggler")
            return [item for item in incidents if item.get("explainedAt") and "rank" in item]

        return self.until(found, "an explained incident")[0]

    def order(self, job, word, rank=0):
        uid = self.pods(job)[rank]["metadata"]["uid"]
        self.node.shell(f"echo {word} > /var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir/tmp/order")

    def finish(self, job):
        """Stops it, and asserts that it ends as a healthy job does."""
        self.order(job, "stop")
        self.until(lambda: self.get(f"job/{job}")["status"].get("completionTime") or self._assert_alive(job), "its end")

    def capture(self, job, *flags):
        done = self.node.run("rankscope", "capture", "-n", self.namespace, f"job/{job}", "-ojson", *flags, check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)["status"]

    def cgroup(self, pod, container):
        """The folder of a running container's cgroup."""
        identity = status_of(pod, container)["containerID"].rpartition("/")[2]
        return self.node.shell(f"find /sys/fs/cgroup -type d -name '*{identity}*'").stdout.split()[0]


def status_of(pod, container):
    kinds = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    return next(item for kind in kinds for item in pod["status"].get(kind, ()) if item["name"] == container)
