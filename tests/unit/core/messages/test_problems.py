import json

import msgspec

from rankscope.api.status import ConditionType, Status
from rankscope.messages import about_collectors, about_pods
from rankscope.messages.problems import problem_of, warning_fields, without_first_problem
from rankscope.messages.text import render
from rankscope.messages.voices import COMMAND_LINE, STANDALONE
from rankscope.records import protocol
from rankscope.records.analysis import Analysis, Finding, FindingType
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import CollectorResult, PodReport
from rankscope.run.decisions import outcomes, status
from rankscope.run.decisions.plan import PlannedPod, RunPlan


def final_status(result, pods=1):
    """From what the sidecars sent to what a front end reads from the API server."""
    sent = msgspec.json.encode({"type": "Report", "run": "r", "results": [result]})
    members = [PlannedPod(f"pod-{place}", str(place), place=place) for place in range(pods)]
    reports = dict.fromkeys((member.uid for member in members), protocol.decode_from_sidecar(sent))
    done = outcomes.conclude(RunPlan("r", {}, 0, members), reports)
    fields = status.of_result(done, pods, "s3://bucket/run/")
    return Status.read(
        {"status": status.with_phase(Status(), done.phase, done.reason, done.message, 0, fields).as_json()}
    )


def test_a_sidecars_codes_reach_each_front_end():
    problem = problem_of(Outcome.TOO_YOUNG, about_pods.POD_TOO_YOUNG())
    result = CollectorResult("xla", [problem], **warning_fields([about_collectors.XLA_LATE(port=9012, seconds=2)]))
    stored = final_status(result)
    assert stored.results[0].message == (
        "It is younger than spec.window.delay. xla: port 9012 began 2.0 s late. Raise spec.window.warmup. "
        "Lower spec.window.delay or raise spec.target.timeout."
    )
    assert render(stored.results[0].text, COMMAND_LINE) == (
        "It is younger than --delay. xla: port 9012 began 2.0 s late. Raise --warmup. Lower --delay or raise --timeout."
    )
    summary = without_first_problem(stored.condition(ConditionType.READY).text)
    assert render(summary, STANDALONE) == "Nothing was captured. Nodes: 1 TooYoung."


def test_the_words_of_an_older_or_a_later_sidecar_stay_and_the_advice_is_voiced():
    for parts in [], [{"code": "FromALaterRelease", "fields": {"racks": [1, None]}}]:
        problem = {"outcome": "TooYoung", "detail": "See spec.window.delay.", "detailParts": parts}
        [result] = final_status({"collector": "torch", "problems": [problem]}).results
        assert render(result.text, COMMAND_LINE) == "See spec.window.delay. Lower --delay or raise --timeout."


def test_a_report_with_the_longest_warnings_can_be_sent():
    warnings = warning_fields([about_pods.POD_UPLOADS_FAILING(error="x" * 10**5), "x" * 10**5] * 100)
    report = PodReport("r", [CollectorResult("torch", **warnings)])
    assert protocol.decode_from_sidecar(protocol.encode(report)) == report


def test_the_status_of_4096_pods_with_the_longest_messages_stays_under_64_kib():
    parts = [{"code": "PodUploadsFailing", "fields": {"error": "x" * 3000}}] + [{"code": "PodReady"}] * 20
    problem = {"outcome": "Unreachable", "detail": "x" * 3000, "detailParts": parts}
    stored = final_status({"collector": "torch", "problems": [problem]}, pods=4096)
    findings = [Finding(FindingType.STRAGGLER, *["x" * 3000] * 3)] * 20
    note = about_pods.POD_UPLOADS_FAILING(error="x" * 270)
    analysis = Analysis("x" * 3000, findings, notes=[str(note)] * 20, note_parts=[note.messages] * 20)
    whole = stored.model_copy(update=status.of_analysis(analysis, "s3://bucket/run/"))
    assert whole.results[0].message_parts and whole.note_parts[0]
    assert len(json.dumps(whole.as_json(), separators=(",", ":"))) < 64 << 10
