"""The images' lock files, against pyproject.toml. The tests that install them are in tests/e2e/test_packaging.py."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[3]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
LOCKS = {
    "images/build-requirements.txt": PYPROJECT["build-system"]["requires"],
    "images/operator/requirements.txt": [*PROJECT["dependencies"], "rankscope[operator]"],
    "images/sidecar/requirements.txt": [*PROJECT["dependencies"], "rankscope[sidecar]"],
}


def entries(lock):
    lines = (ROOT / lock).read_text().replace("\\\n", "").splitlines()
    return [line for line in lines if not line.startswith("#")]


def applies(requirement, machine):
    image = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": machine}
    python = {"python_version": "3.11", "python_full_version": "3.11.0"}
    return not requirement.marker or requirement.marker.evaluate(image | python)


def expand(lines):
    for requirement in map(Requirement, lines):
        if requirement.name == PROJECT["name"]:
            for extra in requirement.extras:
                yield from expand(PROJECT["optional-dependencies"][extra])
        else:
            yield requirement


def unsatisfied(lines, lock, machine):
    pins = [Requirement(entry.partition("--hash")[0]) for entry in entries(lock)]
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins if applies(pin, machine)}
    return [
        str(wanted)
        for wanted in expand(lines)
        if applies(wanted, machine)
        and not ((version := versions.get(canonicalize_name(wanted.name))) and version in wanted.specifier)
    ]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_satisfies_pyproject(lock, machine):
    assert unsatisfied(LOCKS[lock], lock, machine) == [], f"{lock} is out of date. Run `make lock`."


def test_a_new_requirement_and_a_raised_minimum_are_noticed():
    wanted = ["PyYAML", "numpy>=999", "rankscope[pandas]"]
    missing = ["numpy>=999", *PROJECT["optional-dependencies"]["pandas"]]
    assert unsatisfied(wanted, "images/sidecar/requirements.txt", "x86_64") == missing


@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_holds_only_exact_versions_with_hashes(lock):
    pinned = re.compile(r"[a-z0-9-]+==[\w.]+( ; [^/]+?)?( +--hash=sha256:[0-9a-f]{64})+")
    assert [entry[:80] for entry in entries(lock) if not pinned.fullmatch(entry)] == []
    assert "/" not in (ROOT / lock).read_text(), f"{lock} names an index or a path."
