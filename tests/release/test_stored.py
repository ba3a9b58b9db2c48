"""What the releases stored still opens whole, and the release can read what is stored today."""

import json
import shutil

import msgspec
import pytest

import rankscope
from rankscope.api.schedule import ScheduleSpec
from rankscope.api.spec import Spec
from rankscope.api.status import Status
from rankscope.api.watch import Incident, WatchSpec, WatchStatus
from rankscope.client.kube.sessions import Session
from rankscope.records.hang_state import RankState
from rankscope.records.probe_evidence import StepFigures
from rankscope.records.protocol import FromSidecar, decode_from_sidecar, encode
from rankscope.records.summary import Summary
from rankscope.records.traffic import Traffic
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.run.decisions.plan import RunPlan
from rankscope.stacks.model import PodStacks
from rankscope.watch import job_files
from rankscope_operator.generations import is_accepted, needs_a_run
from rankscope_operator.schedules.decision import status_of
from tests.release.source import STORED, python_of, released, stored_json, stored_session
from tests.release.test_wire import ROOTS
from tests.unit.cli.runs import slow_job
from tests.unit.core.analysis.finished import finished_run

RUNS = ["straggler", "hang", "probe", "probe-hang"]
KINDS_OF_FILES = {name: kind for name, kind in ROOTS.items() if name.endswith(".json")} | {
    "summaries.json": dict[str, int | dict[str, Summary]],
    "report.json": FromSidecar,
}
SENT_BY_COLLECTORS = {
    "torch": list[StepFigures],
    "standstill": list[RankState],
    "pyspy": PodStacks,
    "gpuMetrics": Traffic,
}


def stored(name, path):
    return json.loads((STORED / name / "run" / path).read_text())


def holds(new, old):
    """All that the old value has, whatever fields were added at any depth."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], old[key]) for key in old)
    if isinstance(old, list):  # a row may have gained fields at its end, which are then unset
        is_unset = all(added is None or added is False for added in new[len(old) :])
        return len(new) >= len(old) and is_unset and all(map(holds, new, old))
    return new == old


def blame(result):
    return [(finding.type, finding.rank, finding.pod, finding.cause) for finding in result.findings]


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_session_is_read_whole_and_is_not_run_again(name):
    body = stored_session(name)
    assert not needs_a_run(body) and Session(body).has_ended
    assert holds(Status.read(body).as_json(), body["status"])
    assert holds(Spec.model_validate(body["spec"]).as_json(), body["spec"])


def test_a_schedule_is_read_whole():
    body = stored_json("schedule/profileschedule.json")
    assert is_accepted(body) and holds(status_of(body).as_json(), body["status"])
    assert holds(ScheduleSpec.model_validate(body["spec"]).as_json(), body["spec"])


def test_a_watch_is_read_whole():
    body = stored_json("watch/profilewatch.json")
    assert is_accepted(body) and holds(WatchSpec.model_validate(body["spec"]).as_json(), body["spec"])


@pytest.mark.parametrize(
    ("folder", "status"),
    [
        ("watch", stored_json("watch/profilewatch.json")["status"]),
        ("watch-command", stored_json("watch-command/watch.json")),
    ],
)
def test_a_watch_s_status_and_each_type_of_incident_are_read_whole(folder, status):
    assert holds(WatchStatus.model_validate(status).as_json(), status)
    assert {incident["type"] for incident in status["incidents"]} == {"Slowdown", "Straggler", "Hang", "Crash"}
    for listed in status["incidents"]:
        incident = stored_json(f"{folder}/incidents/{listed['id']}/incident.json")["incident"]
        assert holds(Incident.model_validate(incident).as_json(), incident)


def test_a_job_s_ledger_opens_whole_and_a_controller_can_go_on_with_it():
    written, job = stored_json("job/job.json"), rankscope.open_job(STORED / "job")
    assert holds(job.as_json(), written)
    assert job.verdict.startswith(f"Goodput {written['goodput']:.0%}") and job.restarts[0].incident in job.to_text()
    body = (STORED / "job/job.json").read_bytes()
    _, ledger = job_files.read(body, job.time_since.timestamp(), job.time_until.timestamp())
    assert holds(json.loads(msgspec.json.encode(ledger)), written["ledger"])


def is_decoded_whole(text, kind):
    return holds(json.loads(msgspec.json.encode(msgspec.json.decode(text, type=kind))), json.loads(text))


@pytest.mark.parametrize("name", KINDS_OF_FILES)
def test_every_key_and_value_of_a_file_survives_decoding(name):
    paths = list(STORED.rglob(name))
    assert paths and [path for path in paths if not is_decoded_whole(path.read_bytes(), KINDS_OF_FILES[name])] == []


@pytest.mark.parametrize("collector", SENT_BY_COLLECTORS)
def test_every_key_and_value_that_a_collector_sent_survives_decoding(collector):
    results = [result for path in STORED.rglob("report.json") for result in json.loads(path.read_text())["results"]]
    sent = [result["data"] for result in results if result["collector"] == collector and result.get("data")]
    assert sent and [text for text in sent if not is_decoded_whole(text, SENT_BY_COLLECTORS[collector])] == []


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_and_downloads_with_its_verdict(name, tmp_path):
    run, status = rankscope.open_run(STORED / name / "run"), stored_session(name)["status"]
    assert holds(json.loads(msgspec.json.encode(run.analysis)), stored(name, "analysis.json"))
    assert holds(json.loads(run.manifest.encode()), stored(name, "manifest.json"))
    assert run.verdict == status["verdict"]
    assert [finding.message for finding in run.findings] == [item["message"] for item in status["findings"]]

    analysed = rankscope.analyze(run.download(tmp_path / "run"))
    assert blame(analysed) == blame(run) and len(run.to_pandas()) == len(analysed.to_pandas())


@pytest.mark.parametrize("name", ["probe", "probe-hang"])
def test_the_probe_s_evidence_is_worked_out_again_and_not_copied(name, tmp_path):
    folder = shutil.copytree(STORED / name / "run", tmp_path / "run")
    (folder / "analysis.json").unlink()
    found, told = rankscope.analyze(folder).findings[0], stored_session(name)["status"]["findings"][0]
    assert (found.type, found.rank, found.where.function) == (told["type"], 1, told["where"]["function"])


def test_the_gpu_s_evidence_is_worked_out_again_and_not_copied(tmp_path):
    folder = shutil.copytree(STORED / "straggler/run", tmp_path / "run")
    (folder / "analysis.json").unlink()
    straggler = rankscope.analyze(folder).findings[0]
    assert straggler.rank == 1 and "Xid 79" in straggler.message


@pytest.mark.parametrize("name", ["straggler", "probe"])
def test_a_run_can_be_a_baseline(name):
    run = rankscope.open_run(STORED / name / "run")
    assert rankscope.compare(run, STORED / name / "run").verdict.startswith("no regression")


def test_a_plan_and_its_reports_are_read_and_written_as_they_were():
    body = (STORED / "straggler/run/plan.json").read_bytes()
    plan = msgspec.json.decode(body, type=RunPlan)
    assert holds(msgspec.to_builtins(plan), json.loads(body))
    [pod] = plan.chosen
    assert pod.agents == [AgentId(pod.uid), AgentId(pod.uid, AgentKind.EPHEMERAL)]
    for agent in pod.agents:
        body = (STORED / "straggler/run/pods/slow" / agent.report_name).read_bytes()
        assert encode(decode_from_sidecar(body)) == body


READ_WITH_THE_RELEASE = """
import json, sys, rankscope
run = rankscope.open_run(sys.argv[1])
print(json.dumps([run.manifest.verdict, run.verdict]))
"""


def test_the_release_reads_a_run_of_today(tmp_path):
    analysis = finished_run(tmp_path, {f"pod-{rank}": [(rank, data)] for rank, data in enumerate(slow_job())})
    assert python_of(released(), "-c", READ_WITH_THE_RELEASE, tmp_path) == [analysis.verdict] * 2
