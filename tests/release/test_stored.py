"""What the release stored still opens whole, and the release can read what is stored today."""

import json
import shutil

import msgspec
import pytest

import rankscope
from rankscope.api.status import Status
from rankscope.client.kube.sessions import Session
from rankscope.records.protocol import PodReport, decode_from_sidecar, encode
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.run.decisions.plan import RunPlan
from rankscope_operator.generations import needs_a_run
from tests.release.source import STORED, python_of, released, stored_session
from tests.unit.cli.runs import slow_job
from tests.unit.core.analysis.finished import finished_run

RUNS = ["straggler", "hang"]


def stored(name, path):
    return json.loads((STORED / name / "run" / path).read_text())


def holds(new, old):
    """All that the old value has, whatever fields were added at any depth."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], old[key]) for key in old)
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_session_is_read_whole_and_is_not_run_again(name):
    body = stored_session(name)
    assert not needs_a_run(body) and Session(body).has_ended
    assert Status.read(body).as_json() == body["status"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_and_downloads_with_its_verdict(name, tmp_path):
    run, status = rankscope.open_run(STORED / name / "run"), stored_session(name)["status"]
    assert json.loads(msgspec.json.encode(run.analysis)) == stored(name, "analysis.json")
    assert holds(json.loads(run.manifest.encode()), stored(name, "manifest.json"))

    analysed = rankscope.analyze(run.download(tmp_path / "run"))
    for result in run, analysed:
        assert result.verdict == status["verdict"]
        assert [finding.message for finding in result.findings] == [item["message"] for item in status["findings"]]
    assert len(run.to_pandas()) == len(analysed.to_pandas())


def test_the_gpu_s_evidence_is_worked_out_again_and_not_copied(tmp_path):
    folder = shutil.copytree(STORED / "straggler/run", tmp_path / "run")
    (folder / "analysis.json").unlink()
    straggler = rankscope.analyze(folder).findings[0]
    assert straggler.rank == 1 and "Xid 79" in straggler.message


def test_a_run_can_be_a_baseline():
    run = rankscope.open_run(STORED / "straggler/run")
    assert rankscope.compare(run, STORED / "straggler/run").verdict.startswith("no regression")


def test_a_plan_and_its_reports_are_read_and_written_as_they_were():
    body = (STORED / "straggler/run/plan.json").read_bytes()
    plan = msgspec.json.decode(body, type=RunPlan)
    assert holds(msgspec.to_builtins(plan), json.loads(body))
    [pod] = plan.chosen
    assert pod.agents == [AgentId(pod.uid), AgentId(pod.uid, AgentKind.EPHEMERAL)]
    for agent in pod.agents:
        body = (STORED / "straggler/run/pods/slow" / agent.report_name).read_bytes()
        assert isinstance(report := decode_from_sidecar(body), PodReport) and encode(report) == body


READ_WITH_THE_RELEASE = """
import json, pathlib, sys
from rankscope.diagnosis.model import read_analysis
from rankscope.manifest import read_manifest
run = pathlib.Path(sys.argv[1])
manifest, analysis = (run / "manifest.json").read_bytes(), (run / "analysis.json").read_bytes()
print(json.dumps([read_manifest(manifest).verdict, read_analysis(analysis).verdict]))
"""


def test_the_release_reads_a_run_of_today(tmp_path):
    analysis = finished_run(tmp_path, {f"pod-{rank}": [(rank, data)] for rank, data in enumerate(slow_job())})
    assert python_of(released(), "-c", READ_WITH_THE_RELEASE, tmp_path) == [analysis.verdict] * 2
