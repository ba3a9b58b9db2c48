"""The sandbox's folder, programs and processes, and what a user is told when one of them fails."""

import importlib
import os
import sys

import pytest
import rattler

import rankscope_sandbox
from rankscope.errors import UserError
from rankscope_sandbox.cluster import Sandbox, merged
from rankscope_sandbox.directory import Layout, claim
from rankscope_sandbox.tools import ensure_tools


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "env").write_text("mine")
    with pytest.raises(UserError, match="not a sandbox's"), claim(Layout(tmp_path)):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_folder_serves_one_sandbox_at_a_time(tmp_path):
    layout = Layout(tmp_path)
    with claim(layout):
        layout.state("etcd").touch()
        (tmp_path / "notes").touch()
        with pytest.raises(UserError, match="already running"), claim(layout):
            pass
    with claim(layout):
        assert not layout.state("etcd").exists()
        assert (tmp_path / "notes").exists()


def test_a_download_is_retried_after_a_failure_but_not_after_success(tmp_path, monkeypatch):
    answers = [ConnectionError("no route"), []]

    async def solve(*args, **options):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async def install(records, prefix, **options):
        (prefix / "bin").mkdir(parents=True)
        for name in ("kubectl", "kubelet"):
            (prefix / "bin" / name).touch()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    with pytest.raises(UserError, match=r"Cannot download .*no route"):
        ensure_tools()
    assert os.listdir(ensure_tools()) == os.listdir(ensure_tools()) == ["kubectl"]


def test_a_component_that_dies_is_named_with_its_last_words(tmp_path, monkeypatch):
    etcd = tmp_path / "etcd"
    etcd.write_text("#!/bin/sh\necho disk is full; exit 3\n")
    etcd.chmod(0o755)
    monkeypatch.setattr("rankscope_sandbox.cluster.ensure_tools", lambda: tmp_path)
    sandbox = Sandbox(tmp_path / "dir", isolate=False)
    with pytest.raises(UserError, match=r"etcd ended with code 3 \(disk is full\)"), sandbox:
        pass
    assert not (tmp_path / "dir" / "env").exists()


def test_other_systems_get_a_sentence(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UserError, match="only on Linux"):
        importlib.reload(rankscope_sandbox)


def test_values_merge_as_in_helm():
    assert merged({"a": {"b": 1, "c": [1]}, "d": {"e": 1}}, {"a": {"c": [2]}, "d": None}) == {
        "a": {"b": 1, "c": [2]},
        "d": None,
    }
