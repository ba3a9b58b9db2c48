"""A later release may add phases, outcomes, finding types, causes and fields. This one reads them, and runs nothing."""

import copy
import json
import re
import shutil
from datetime import UTC, datetime

import pytest

import rankscope
from rankscope.api.crd import RESOURCES, structural_schema
from rankscope.api.status import Status
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.sessions import Session
from rankscope.messages.problems import without_advice
from rankscope.records import protocol
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions import outcomes
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope_cli.capture.result_text import exit_code, result_lines
from rankscope_operator.generations import has_ended, needs_a_run
from rankscope_operator.schedules.decision import decide
from tests.release.source import STORED, stored_session

LATER_WORDS = {
    "Straggler": "Imbalance",
    "DataLoading": "Paging",
    "Captured": "Evicted",
    "environment": "probe",
    "OlderThanWindow": "Ancient",
}


def later(text):
    return re.sub(f'"({"|".join(LATER_WORDS)})"', lambda found: f'"{LATER_WORDS[found[1]]}"', text)


def session(**status):
    body = json.loads(later(json.dumps(stored_session("straggler"))))
    body["status"]["findings"][0]["where"] = {"line": 17}
    return body | {"status": body["status"] | status}


def unfinished(body):
    body = copy.deepcopy(body)
    next(item for item in body["status"]["conditions"] if item["type"] == "Complete")["status"] = "False"
    return body


def test_a_status_keeps_the_words_and_the_command_line_prints_them():
    body = session(phase="Archived")
    status = Status.read(body).as_json()
    assert (status["phase"], status["findings"][0]["type"], status["results"][0]["outcome"]) == (
        "Archived",
        "Imbalance",
        "Evicted",
    )
    printed = " ".join(line.text for line in result_lines(Session(body), KubeOptions()))
    assert all(word in printed for word in ("Archived", "Imbalance", "Evicted"))
    assert Session(body).has_ended and exit_code(Session(body)) == 3


UNREADABLE = [{"findings": [{"type": "Hang"}]}, {"ranks": "many"}, {"results": [{"pod": "p"}] * 65}, {"phase": ""}]


@pytest.mark.parametrize("status", [{}, {"phase": "Archived"}, *UNREADABLE])
def test_a_finished_session_is_not_run_again_until_its_spec_changes(status):
    body = session(**status)
    assert not needs_a_run(body) and has_ended(body)
    body["metadata"]["generation"] += 1
    assert needs_a_run(body) and not has_ended(body)


@pytest.mark.parametrize("status", [{"phase": "Watching"}, *({"phase": "Capturing"} | one for one in UNREADABLE)])
def test_an_unfinished_status_that_cannot_be_read_is_left_alone(status):
    body = unfinished(session(**status))
    assert not needs_a_run(body) and not has_ended(body)


@pytest.mark.parametrize(
    "status", [{"lastTurn": {"time": "2026-01-01T12:00:00Z", "result": "Paused", "message": ""}}, {"active": 7}]
)
def test_a_schedule_does_not_repeat_a_run_for_a_status_of_a_later_release(status):
    metadata = {"name": "nightly", "uid": "u", "generation": 1, "creationTimestamp": "2025-01-01T00:00:00Z"}
    spec = {"schedule": "0 12 * * *", "template": {"spec": stored_session("hang")["spec"]}}
    schedule = {"metadata": metadata, "spec": spec, "status": {"observedGeneration": 1} | status}
    assert decide(schedule, [], datetime(2026, 1, 1, 12, 1, tzinfo=UTC)).create is None


def test_an_unknown_outcome_is_a_problem_with_its_own_name():
    results = [{"collector": "torch", "problems": [{"outcome": "Evicted", "detail": "It was moved."}]}]
    report = protocol.decode_from_sidecar(json.dumps({"type": "Report", "run": "r", "results": results}).encode())
    [pod] = outcomes.conclude(RunPlan("r", {}, 0, [PlannedPod("a", "a", place=0)]), {"a": report}).pods
    assert pod.outcome == "Evicted" and pod.outcome.is_problem and str(without_advice(pod.text)) == "It was moved."
    assert "Evicted" not in list(Outcome)
    state = protocol.decode_from_sidecar(b'{"type": "State", "problem": {"outcome": "Evicted"}}')
    assert state.problem.outcome == "Evicted"


@pytest.mark.parametrize("word", ["", "x" * 1000, 7, None])
def test_what_is_no_word_is_still_refused(word):
    with pytest.raises(protocol.ProtocolError):
        protocol.decode_from_sidecar(json.dumps({"type": "State", "problem": {"outcome": word}}).encode())


def test_a_stored_run_with_later_words_is_analysed(tmp_path):
    folder = shutil.copytree(STORED / "straggler/run", tmp_path / "run")
    for name in "manifest.json", "analysis.json", "gpu-metrics.json":
        (folder / name).write_text(later((folder / name).read_text()))
    result = rankscope.analyze(folder)
    assert result.findings[0].rank == 1 and "Ancient" in result.to_html()
    assert rankscope.open_run(folder).manifest.pods[0].outcome == "Evicted"


@pytest.mark.parametrize("resource", RESOURCES, ids=lambda resource: resource.plural)
def test_the_crds_close_no_set_of_words_in_a_status_but_that_of_kubernetes(resource):
    status = json.dumps(structural_schema(resource.model)["properties"]["status"])
    assert re.findall(r'"enum": \[.*?\]', status) == ['"enum": ["True", "False", "Unknown"]']
