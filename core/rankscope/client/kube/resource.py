"""The ProfileSession for a target. It holds only what was asked for, so that the defaults stay the cluster's."""

import re
import secrets

from rankscope import names
from rankscope.api.target import Target
from rankscope.client.targets.inventory import Entry
from rankscope.cluster import Json
from rankscope.errors import UsageError

USUAL_STEPS = 5  # for a collector that takes no duration
_LONGEST_PREFIX = 50


def stem(target: Target) -> str:
    """What a ProfileSession of this target is called, unless the user says."""
    labels = (target.selector.match_labels or {}) if target.selector else {}
    word = target.workload.name if target.workload else next(iter(labels.values()), "")
    return re.sub(r"[^a-z0-9]+", "-", word.lower())[:_LONGEST_PREFIX].strip("-") or "pods"


def fresh_name(target: Target) -> str:
    """Chosen here, so that it is known even if the API server's answer is lost."""
    return f"{stem(target)}-{secrets.token_hex(3)}"


def checked_name(name: str) -> str:
    if len(name) > 253 or not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", name):
        raise UsageError(f"--name: {name!r} cannot be a name; use lower-case letters, digits and dashes.")
    return name


def session_manifest(target: Target, fields: Json, name: str | None = None, namespace: str | None = None) -> Json:
    """`fields` is the rest of the spec. Without a name, the API server makes a new one each time."""
    metadata = {"name": name} if name else {"generateName": f"{stem(target)}-"}
    aim = target.model_dump(mode="json", exclude_defaults=True) | fields.get("target", {})
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.SESSION_KIND,
        "metadata": metadata | ({"namespace": namespace} if namespace else {}),
        "spec": {"target": aim} | {key: value for key, value in fields.items() if key != "target"},
    }


def fit_to_pods(fields: Json, entry: Entry) -> Json:
    """Where no collector is named, take the one that the pods were prepared for."""
    if "collectors" in fields or entry.tracer in (None, "torch"):
        return fields
    window = fields.get("window", {})
    if entry.tracer == "ascend" and "duration" not in window:
        fields = fields | {"window": {"steps": USUAL_STEPS} | window}
    return fields | {"collectors": {entry.tracer: {}}}
