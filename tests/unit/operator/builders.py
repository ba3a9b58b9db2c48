import msgspec

from rankscope.api.spec import Spec
from rankscope.cluster.pods import Pod
from rankscope_operator.settings import Settings


def pod(name, node="node-1", labels=None, injected=True, phase="Running", folders="RANKSCOPE_FOLDERS", **trainer):
    sidecar = {
        "name": "rankscope",
        "env": [{"name": "RANKSCOPE_HUB_HOST", "value": "hub"}, {"name": folders, "value": "a=/b"}],
    }
    trainer["env"] = [{"name": "KINETO_USE_DAEMON", "value": "1"}, *trainer.get("env", ())]
    spec = {"nodeName": node, "containers": [{"name": "trainer", **trainer}], "initContainers": [sidecar] * injected}
    metadata = {"name": name, "uid": name, "labels": labels or {}}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": {"phase": phase}}, Pod)


def spec(**target):
    return Spec.model_validate({"target": {"selector": {"matchLabels": {"a": "b"}}, **target}})


def settings(**fields):
    names = dict.fromkeys(
        ("hubService", "webhookService", "webhookConfiguration", "tlsSecret", "lease", "podName"), "rankscope"
    ) | {"controllerSelector": "a=b"}
    own = {"namespace": "system", "sidecar": {"image": "sidecar"}, "podIp": "127.0.0.1", "serviceAccountDir": "/none"}
    return Settings.model_validate(names | own | fields)
