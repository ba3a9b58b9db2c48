"""A pod as a release would have injected it."""

import json

from tests.e2e.tenant import pod_template
from tests.release.source import OLDER_RELEASE, RELEASE, python_of, python_path, released

INJECTORS = {RELEASE: "rankscope_operator.webhook.inject.pod", OLDER_RELEASE: "rankscope_operator.inject"}
INJECT_AS_RELEASED = """
import importlib, json, sys
from rankscope_operator.settings import InjectionSettings, SidecarSettings
injector, (pod, hub) = importlib.import_module(sys.argv[1]), json.load(sys.stdin)
injection = injector.Injection(SidecarSettings(image="sidecar:1"), InjectionSettings(), *hub)
print(json.dumps(injector.inject(pod, injection)))
"""


def version_of(commit):
    return f"0.1.0+{commit}"


def with_the_released_sidecar(tenant, name, container, commit=RELEASE):
    """Creates the pod as that release's webhook would leave it. Its sidecar and its probe are that release's source."""
    source = released(commit)
    version = source / "core/rankscope/__init__.py"
    version.write_text(f'{version.read_text()}\n__version__ = "{version_of(commit)}"\n')
    today = tenant.pod(name, container, dry_run="All")["spec"]["initContainers"][-1]
    variables = {variable["name"]: variable.get("value") for variable in today["env"]}
    host, address, port, ca = (variables.get(f"RANKSCOPE_HUB_{part}") for part in ("HOST", "ADDRESS", "PORT", "CA"))
    asked = json.dumps([pod_template(container), [host, address, int(port), ca]])
    pod = python_of(source, "-c", INJECT_AS_RELEASED, INJECTORS[commit], stdin=asked)
    for ours in pod["spec"]["initContainers"]:
        if ours["image"] == "sidecar:1":
            ours.setdefault("env", []).append({"name": "PYTHONPATH", "value": python_path("/release")})
            ours["volumeMounts"].append({"name": "release", "mountPath": "/release", "readOnly": True})
    pod["spec"]["volumes"].append({"name": "release", "hostPath": {"path": str(source)}})
    pod["metadata"]["name"] = name
    tenant.core.create_namespaced_pod(tenant.name, pod)
