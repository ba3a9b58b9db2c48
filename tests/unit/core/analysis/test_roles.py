"""Roles that each have a rank 0 are diagnosed apart, in the controller and from the stored run."""

import msgspec

import rankscope
from rankscope.cluster import roles
from rankscope.cluster.pods import Pod
from rankscope_operator.sessions.candidates import candidates_of
from tests.unit.cli.runs import slow_job
from tests.unit.core.analysis.finished import finished_run


def test_a_new_role_is_one_function_and_one_line(monkeypatch):
    def rollout(pod):
        return roles.Role("rollout") if pod.metadata.name.startswith("rollout") else None

    monkeypatch.setattr(roles, "ROLES", [*roles.ROLES, rollout])
    bodies = [
        {"metadata": {"name": name, "uid": name}, "spec": {"containers": [{"name": "c"}]}}
        for name in ("rollout-0", "train-0")
    ]
    candidates = candidates_of(msgspec.convert(bodies, list[Pod]), 0)
    assert [(candidate.pod.name, candidate.pod.role) for candidate in candidates] == [
        ("rollout-0", "rollout"),
        ("train-0", ""),
    ]


def test_each_role_s_ranks_are_compared_among_themselves(tmp_path):
    slow = slow_job()
    traces = {f"rollout-{rank}": [(rank, data)] for rank, data in enumerate(slow)}
    traces |= {f"train-{rank}": [(rank, slow[0])] for rank in range(2)}
    assert finished_run(tmp_path / "one", traces).verdict.startswith("no answer: several traces claim")

    analysis = finished_run(tmp_path / "two", traces, roles={name: "rollout" for name in traces if "rollout" in name})
    [straggler] = [finding for finding in analysis.findings if finding.type == "Straggler"]
    assert straggler.pod.startswith("rollout") and analysis.verdict.startswith(f"rollout: rank {straggler.rank} (pod")
    assert "trainers: " in analysis.verdict and "no straggler among 2 ranks" in analysis.verdict
    result = rankscope.analyze(tmp_path / "two")
    assert result.verdict == analysis.verdict and straggler.pod in result.to_html()
