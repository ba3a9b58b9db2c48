"""Everything that the release offers is still there. Each check is also shown to notice a removal."""

import copy
import functools
import json
import shutil
import tomllib
from pathlib import Path

import griffe
import pytest
import yaml

from tests.release.source import ROOT, SOURCE_FOLDERS, python_of, released

IMPORT_PATHS = ("rankscope", "rankscope_cli.sandbox.cluster", "rankscope_sidecar.capture", "rankscope_sidecar.pacing")
MOVED = {"rankscope_cli.sandbox.cluster": ["rankscope_sandbox.cluster"]}  # griffe does not look behind a re-export
MAY_CHANGE = {"rankscope.__version__", "rankscope.outcomes.ADVICE", "rankscope.api.crd.RESOURCES"}  # in value
LOWER_BOUNDS = ("minimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "maxLength", "maxItems", "maxProperties")


def load(root):
    loader = griffe.GriffeLoader(search_paths=[root / name for name in (*SOURCE_FOLDERS, "sandbox")])
    for package in "rankscope", "rankscope_cli", "rankscope_sidecar", "rankscope_sandbox":
        if next(root.glob(f"*/{package}"), None):
            loader.load(package, try_relative_path=False)
    return loader.modules_collection


def is_still_inherited(found):
    """griffe compares only the direct bases."""
    if found.kind is not griffe.BreakageKind.CLASS_REMOVED_BASE:
        return False
    bases = {base.canonical_path for one in (found.obj, *found.obj.mro()) for base in one.bases}
    return all(base.canonical_path in bases for base in found.old_value)


def python_breaks(root):
    old, new = load(released()), load(root)
    return [
        f"{found.obj.path}: {found.kind.value}"
        for path in IMPORT_PATHS
        for home in (path, *MOVED.get(path, ()))
        for found in griffe.find_breaking_changes(old[path], new[home])
        if not (found.kind is griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE and found.obj.path in MAY_CHANGE)
        and not is_still_inherited(found)
    ]


def test_the_import_paths():
    assert python_breaks(ROOT) == []


def test_a_lost_module_function_or_parameter_is_noticed(tmp_path):
    for name in (*SOURCE_FOLDERS, "sandbox"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "core/rankscope/diagnosis/bounds.py").unlink()
    for file, old, new in (
        ("core/rankscope/wording.py", "def clip(", "def cut("),
        ("sandbox/rankscope_sandbox/cluster.py", "install_chart: bool", "with_chart: bool"),
    ):
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    found = " ".join(python_breaks(tmp_path))
    assert "diagnosis.bounds" in found and "wording.clip" in found and "Sandbox.__init__" in found


@functools.cache
def surface(root):
    found = python_of(root, Path(__file__).with_name("surface.py"))
    assert found["root"].startswith(str(root))
    return found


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
    old, new = surface(released())["flags"], surface(ROOT)["flags"]
    assert flag_breaks(old, new) == [] and "json" in old["capture --output"]["choices"]
    assert flag_breaks(old, {flag: new[flag] for flag in new if flag != "capture --steps"}) == ["capture --steps"]


def test_structs_keep_their_tags_and_their_fields_in_order():
    old, new = surface(released())["structs"], surface(ROOT)["structs"]
    assert old["rankscope.protocol.Report"]["tag"] == "Report"
    for path, was in old.items():
        kept, added = new[path]["fields"][: len(was["fields"])], new[path]["fields"][len(was["fields"]) :]
        assert (path, new[path]["tag"], kept) == (path, was["tag"], was["fields"])
        assert [name for name, _, required in added if required] == []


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


@pytest.mark.parametrize("plural", ["profilesessions", "profileschedules"])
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
