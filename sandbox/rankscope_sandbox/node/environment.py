"""From a container's spec to its variables, its command line and the files of its volumes."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from rankscope.cluster import Json
from rankscope_sandbox.network import LOOPBACK
from rankscope_sandbox.node.objects import CannotStart, Key, all_containers, quantity
from rankscope_sandbox.node.scheduling import CAPACITY


@dataclass(frozen=True)
class Sources:
    """All that a pod's spec can refer to."""

    pod: Json
    ip: str
    config_maps: Mapping[Key, Json]
    secrets: Mapping[Key, Json]

    def data(self, kind: str, reference: Json) -> dict[str, bytes]:
        """The entries of a `configMap` or a `secret`."""
        name = reference.get("name") or reference["secretName"]
        found = (self.secrets if kind == "secret" else self.config_maps).get((self.pod["metadata"]["namespace"], name))
        if found is None:
            if reference.get("optional"):
                return {}
            raise CannotStart(f'{kind} "{name}" not found')
        text, encoded = (
            ({}, found.get("data", {})) if kind == "secret" else (found.get("data", {}), found.get("binaryData", {}))
        )
        return {k: v.encode() for k, v in text.items()} | {k: base64.b64decode(v) for k, v in encoded.items()}

    def entry(self, kind: str, reference: Json, name: str) -> bytes | None:
        value = self.data(kind, reference).get(name)
        if value is None and not reference.get("optional"):
            raise CannotStart(f'{kind} "{reference.get("name") or reference["secretName"]}" has no key "{name}"')
        return value

    def downward(self, selector: Json, container: str = "") -> str:
        if "fieldRef" in selector:
            return self._field(selector["fieldRef"]["fieldPath"])
        reference = selector["resourceFieldRef"]
        name = reference.get("containerName") or container
        resources: Json = next((c.get("resources", {}) for c in all_containers(self.pod) if c["name"] == name), {})
        bound, resource = reference["resource"].split(".", 1)
        default = CAPACITY.get(resource, "0") if bound == "limits" else "0"
        return str(quantity(resources.get(bound, {}).get(resource, default), reference.get("divisor", "1")))

    def _field(self, path: str) -> str:
        if path.startswith("status."):
            return self.ip if path.startswith("status.podIP") else LOOPBACK
        if subscript := re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path):
            return str(self.pod["metadata"].get(subscript[1], {}).get(subscript[2], ""))
        section, name = path.split(".")
        value = self.pod[section].get(name, "")
        if isinstance(value, dict):
            return "\n".join(f"{k}={json.dumps(v)}" for k, v in sorted(value.items()))
        return str(value)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces $(NAME). As in Kubernetes, $$ is one $, and an unknown name stays as it is."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text)


def variables(container: Json, sources: Sources, service_variables: Mapping[str, str]) -> dict[str, str]:
    env = dict(service_variables)
    for source in container.get("envFrom", []):
        kind = "secret" if "secretRef" in source else "configMap"
        data = sources.data(kind, source[f"{kind}Ref"])
        env |= {source.get("prefix", "") + name: value.decode(errors="replace") for name, value in data.items()}
    for variable in container.get("env", []):
        source = variable.get("valueFrom")
        if not source:
            env[variable["name"]] = expand(variable.get("value", ""), env)
        elif reference := source.get("secretKeyRef") or source.get("configMapKeyRef"):
            value = sources.entry("secret" if "secretKeyRef" in source else "configMap", reference, reference["key"])
            if value is not None:
                env[variable["name"]] = value.decode(errors="replace")
        else:
            env[variable["name"]] = sources.downward(source, container["name"])
    return env


def command_line(container: Json, env: Mapping[str, str]) -> list[str]:
    words = [*container.get("command", []), *container.get("args", [])]
    if not words:
        raise CannotStart("the sandbox ignores images, so the container needs a command")
    return [expand(word, env) for word in words]


def volume_files(volume: Json, sources: Sources, tokens: Mapping[str, str]) -> dict[str, tuple[bytes, int]]:
    """The content and mode of each file, by its path in the volume. `tokens` are by path too."""
    kind = next((kind for kind in ("configMap", "secret", "downwardAPI", "projected") if kind in volume), None)
    if kind is None:
        raise CannotStart(f'volume "{volume["name"]}" is of a kind that the sandbox does not have')
    mode = volume[kind].get("defaultMode", 0o644)
    files: dict[str, tuple[bytes, int]] = {}
    for projection in volume[kind].get("sources", []) if kind == "projected" else [{kind: volume[kind]}]:
        for name, source in projection.items():
            if name == "serviceAccountToken":
                files[source["path"]] = (tokens[source["path"]].encode(), mode)
            elif name == "downwardAPI":
                for item in source.get("items", []):
                    files[item["path"]] = (sources.downward(item).encode(), item.get("mode", mode))
            elif name not in ("configMap", "secret"):
                raise CannotStart(f'volume "{volume["name"]}" projects a {name}, which the sandbox does not have')
            else:
                for item in source.get("items") or [{"key": k, "path": k} for k in sources.data(name, source)]:
                    if (content := sources.entry(name, source, item["key"])) is not None:
                        files[item["path"]] = (content, item.get("mode", mode))
    return files
