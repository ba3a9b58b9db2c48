"""The release's flags, resources, chart values and programs are still there. The checks are shown to notice a loss."""

import copy
import json
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.release.source import ROOT, python_of, released

LOWER_BOUNDS = ("minimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "maxLength", "maxItems", "maxProperties")


def flags_of(root):
    found = python_of(root, Path(__file__).with_name("flags.py"))
    assert found["source"].startswith(str(root))
    return found["flags"]


def flag_breaks(old, new):
    commands = {flag.partition(" ")[0] for flag in old}
    broken = [flag for flag in new.keys() - old.keys() if new[flag]["required"] and flag.partition(" ")[0] in commands]
    for flag, was in old.items():
        now = new.get(flag)
        is_narrower = now and now["choices"] and not set(was["choices"] or [None]) <= set(now["choices"])
        if not now or is_narrower or now["takesValue"] != was["takesValue"] or now["required"] > was["required"]:
            broken.append(flag)
    return broken


def test_the_commands_and_their_flags():
    old, new = flags_of(released()), flags_of(ROOT)
    assert flag_breaks(old, new) == [] and "json" in old["capture --output"]["choices"]
    assert flag_breaks(old, {flag: new[flag] for flag in new if flag != "capture --steps"}) == ["capture --steps"]


def schema_breaks(old, new, path):
    """What the old schema admits and the new one does not, or reads in another way."""
    if new is None:
        yield path
        return
    for key in "type", "default", "pattern", "format":
        if (
            key in old
            and not isinstance(old[key], dict)
            and new.get(key, old[key] if key != "default" else None) != old[key]
        ):
            yield f"{path}: {key}"
    if "enum" in new and not set(old.get("enum", [None])) <= set(new["enum"]):
        yield f"{path}: enum"
    yield from (f"{path}: {key}" for key in LOWER_BOUNDS if key in new and new[key] > old.get(key, -float("inf")))
    yield from (f"{path}: {key}" for key in UPPER_BOUNDS if key in new and new[key] < old.get(key, float("inf")))
    yield from (f"{path}.{name}: required" for name in set(new.get("required", ())) - set(old.get("required", ())))
    for name, child in old.get("properties", {}).items():
        yield from schema_breaks(child, new.get("properties", {}).get(name), f"{path}.{name}")
    for key in "items", "additionalProperties":
        if isinstance(old.get(key), dict):
            yield from schema_breaks(old[key], new.get(key), f"{path}[]")


@pytest.mark.parametrize("plural", ["profilesessions", "profileschedules", "profilewatches"])
def test_the_fields_of_a_resource(plural):
    old, new = (yaml.safe_load((root / f"crds/{plural}.yaml").read_text())["spec"] for root in (released(), ROOT))
    assert old["names"] == new["names"]
    [was], [now] = (
        [one for one in crd["versions"] if one["name"] == "v1alpha1" and one["served"]] for crd in (old, new)
    )
    was, now = was["schema"]["openAPIV3Schema"], now["schema"]["openAPIV3Schema"]
    assert list(schema_breaks(was, now, "")) == []

    less = copy.deepcopy(now)
    del less["properties"]["status"]["properties"]["conditions"]["items"]["properties"]["reason"]
    assert list(schema_breaks(was, less, "")) == [".status.conditions[].reason"]


def value_paths(values, path=""):
    for key, value in values.items():
        yield f"{path}{key}"
        yield from value_paths(value, f"{path}{key}.") if isinstance(value, dict) else ()


def test_the_values_of_the_chart():
    old, new = (root / "charts/rankscope" for root in (released(), ROOT))
    was, now = (set(value_paths(yaml.safe_load((chart / "values.yaml").read_text()))) for chart in (old, new))
    assert "destination.url" in was and was - now == set()

    was, now = (json.loads((chart / "values.schema.json").read_text()) for chart in (old, new))
    assert list(schema_breaks(was, now, "")) == []
    for key in {"definitions", "$defs"} & was.keys():
        assert list(schema_breaks({"properties": was[key]}, {"properties": now[key]}, key)) == []


def test_the_programs_and_the_extras():
    old, new = (tomllib.loads((root / "pyproject.toml").read_text())["project"] for root in (released(), ROOT))
    for table in "scripts", "optional-dependencies":
        assert old[table].keys() <= new[table].keys()
