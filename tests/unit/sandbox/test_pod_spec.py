"""Spec in; variables, command line, files and identity out."""

from pathlib import Path

import pytest

from rankscope_sandbox.node import environment, launch
from rankscope_sandbox.node.objects import CannotStart, quantity

CONTAINER = {"name": "main", "resources": {"limits": {"memory": "1Gi"}, "requests": {"cpu": "250m"}}}
POD = {
    "metadata": {"name": "p", "namespace": "ml", "labels": {"b": "2", "a.b/c": "1"}},
    "spec": {"nodeName": "node-1", "containers": [CONTAINER]},
}
SOURCES = environment.Sources(
    POD,
    "127.97.0.5",
    config_maps={("ml", "settings"): {"data": {"A": "1"}, "binaryData": {"B": "Mg=="}}},
    secrets={("ml", "keys"): {"data": {"key": "c2VjcmV0"}}, ("other", "theirs"): {"data": {"key": ""}}},
)


def variable(source):
    return environment.variables({**CONTAINER, "env": [{"name": "V", "valueFrom": source}]}, SOURCES, {}).get("V")


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("$(A)-$(A)", "1-1"), ("$(B)", "$(B)"), ("$$(A)", "$(A)"), ("$$$(A)", "$1"), ("$A $(A", "$A $(A")],
)
def test_expand(text, expanded):
    assert environment.expand(text, {"A": "1"}) == expanded


@pytest.mark.parametrize(
    ("text", "divisor", "value"),
    [("1Gi", "1Mi", 1024), ("250m", "1", 1), ("250m", "1m", 250), ("1e3", "0", 1000), ("1.5k", "1", 1500)],
)
def test_quantity(text, divisor, value):
    assert quantity(text, divisor) == value


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ({"fieldRef": {"fieldPath": "metadata.name"}}, "p"),
        ({"fieldRef": {"fieldPath": "metadata.labels['a.b/c']"}}, "1"),
        ({"fieldRef": {"fieldPath": "metadata.annotations['absent']"}}, ""),
        ({"fieldRef": {"fieldPath": "spec.nodeName"}}, "node-1"),
        ({"fieldRef": {"fieldPath": "status.podIP"}}, "127.97.0.5"),
        ({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}, "1024"),
        ({"resourceFieldRef": {"resource": "limits.cpu"}}, "64"),
        ({"resourceFieldRef": {"resource": "requests.memory"}}, "0"),
        ({"secretKeyRef": {"name": "keys", "key": "key"}}, "secret"),
        ({"configMapKeyRef": {"name": "settings", "key": "B"}}, "2"),
        ({"configMapKeyRef": {"name": "absent", "key": "B", "optional": True}}, None),
    ],
)
def test_value_from(source, value):
    assert variable(source) == value


@pytest.mark.parametrize(("name", "message"), [("theirs", 'secret "theirs" not found'), ("keys", 'no key "absent"')])
def test_a_missing_reference_is_named(name, message):
    with pytest.raises(CannotStart, match=message):
        variable({"secretKeyRef": {"name": name, "key": "absent"}})


def test_a_variable_sees_only_earlier_ones_and_the_command_sees_all():
    container = {
        "envFrom": [{"prefix": "X", "configMapRef": {"name": "settings"}}],
        "env": [{"name": "C", "value": "$(XA)$(D)"}, {"name": "D", "value": "$(HOST)"}, {"name": "XB"}],
        "command": ["run"],
        "args": ["$(D)"],
    }
    env = environment.variables(container, SOURCES, {"HOST": "h"})
    assert env == {"HOST": "h", "XA": "1", "XB": "", "C": "1$(D)", "D": "h"}
    assert environment.command_line(container, env) == ["run", "h"]


LABELS = {"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}}


@pytest.mark.parametrize(
    ("volume", "files"),
    [
        ({"configMap": {"name": "settings", "defaultMode": 0o755}}, {"A": (b"1", 0o755), "B": (b"2", 0o755)}),
        (
            {"secret": {"secretName": "keys", "items": [{"key": "key", "path": "a/b", "mode": 0o400}]}},
            {"a/b": (b"secret", 0o400)},
        ),
        ({"secret": {"secretName": "absent", "optional": True}}, {}),
        (
            {"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}, LABELS]}},
            {"token": (b"jwt", 0o644), "labels": (b'a.b/c="1"\nb="2"', 0o644)},
        ),
    ],
)
def test_volume_files(volume, files):
    assert environment.volume_files(volume, SOURCES, {"token": "jwt"}) == files


def test_what_the_sandbox_cannot_run_is_said():
    with pytest.raises(CannotStart, match='volume "data" is of a kind'):
        environment.volume_files({"name": "data", "nfs": {}}, SOURCES, {})
    with pytest.raises(CannotStart, match="needs a command"):
        environment.command_line({"image": "nginx"}, {})
    with pytest.raises(CannotStart, match="non-root"):
        launch.identity({"spec": {"securityContext": {"runAsNonRoot": True}}}, {"securityContext": {"runAsUser": 0}})


@pytest.mark.parametrize(
    ("of_pod", "of_container", "ids"),
    [
        ({}, {}, (0, 0, ())),
        ({"runAsNonRoot": True}, {}, (65532, 65532, ())),
        ({"runAsUser": 1, "fsGroup": 7, "supplementalGroups": [5]}, {"runAsUser": 2}, (2, 0, (5, 7))),
    ],
)
def test_identity(of_pod, of_container, ids):
    found = launch.identity({"spec": {"securityContext": of_pod}}, {"securityContext": of_container})
    assert (found.uid, found.gid, found.groups) == ids


def test_capabilities_are_added_after_all_are_dropped():
    context = {"capabilities": {"drop": ["ALL"], "add": ["CAP_SYS_PTRACE"]}}
    assert launch.identity(POD, {"securityContext": context}).capabilities == {"SYS_PTRACE"}


def test_volumes_of_api_objects_are_read_only():
    pod = {"spec": {"volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "secret": {}}]}}
    wanted = [{"name": "a", "mountPath": "/x/", "subPathExpr": "$(N)"}, {"name": "b", "mountPath": "/y"}]
    assert launch.mounts(pod, {"volumeMounts": wanted}, {"a": Path("/a"), "b": Path("/b")}, {"N": "c0"}) == [
        launch.Mount("/x", Path("/a"), "c0"),
        launch.Mount("/y", Path("/b"), read_only=True),
    ]
