"""A pod as the release would have injected it."""

import json

from tests.e2e.tenant import pod_template
from tests.release.source import python_of, python_path, released

RELEASED_VERSION = "0.1.0+released"


INJECT_AS_RELEASED = """
import json, sys
from rankscope_operator.inject import Injection, inject
from rankscope_operator.settings import InjectionSettings, SidecarSettings
pod, hub = json.load(sys.stdin)
print(json.dumps(inject(pod, Injection(SidecarSettings(image="sidecar:1"), InjectionSettings(), *hub))))
"""


def with_the_released_sidecar(tenant, name, container):
    """Creates the pod as the release's webhook would leave it, and its sidecar runs the release's source."""
    version = released() / "core/rankscope/__init__.py"
    version.write_text(f'{version.read_text()}\n__version__ = "{RELEASED_VERSION}"\n')
    today = tenant.pod(name, container, dry_run="All")["spec"]["initContainers"][-1]
    variables = {variable["name"]: variable.get("value") for variable in today["env"]}
    host, address, port, ca = (variables.get(f"RANKSCOPE_HUB_{part}") for part in ("HOST", "ADDRESS", "PORT", "CA"))
    asked = json.dumps([pod_template(container), [host, address, int(port), ca]])
    pod = python_of(released(), "-c", INJECT_AS_RELEASED, stdin=asked)
    [sidecar] = pod["spec"]["initContainers"]
    sidecar["env"].append({"name": "PYTHONPATH", "value": python_path("/release")})
    sidecar["volumeMounts"].append({"name": "release", "mountPath": "/release", "readOnly": True})
    pod["spec"]["volumes"].append({"name": "release", "hostPath": {"path": str(released())}})
    pod["metadata"]["name"] = name
    tenant.core.create_namespaced_pod(tenant.name, pod)
