"""What the pages show, from made-up pods and ProfileSessions."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from rankscope import names
from rankscope.api.spec import Spec
from rankscope.api.status import FindingEntry
from rankscope.api.target import WorkloadKind
from rankscope.client.kube.sessions import Session, countdown
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.naming import workload_target
from rankscope.cluster.pods import Pod
from rankscope.errors import UserError
from rankscope.messages import about_pods
from rankscope.messages.problems import advice_on
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions.status import pod_result
from rankscope_cli.ui.views import commands, files, progress, runs, workloads
from rankscope_cli.ui.views.buttons import WINDOWS, Rights, buttons, manifest_for
from rankscope_cli.ui.views.listing import Listing
from tests.unit.cli.page import BEGAN, pod, session
from tests.unit.cli.runs import remote, trace

NSYS, ASCEND = names.NSYS_FOLDERS_VARIABLE, names.ASCEND_FOLDERS_VARIABLE


def job(*pods):
    return Entry(workload_target(WorkloadKind.JOB, "llama"), [msgspec.convert(one, Pod) for one in pods])


def view(*args, **fields):
    return runs.run_view(Session(session(*args, **fields)))


@pytest.mark.parametrize(
    ("entry", "rights", "cpu", "gpu"),
    [
        (job(pod("a")), Rights(), "", ""),
        (job(pod("a"), pod("b", phase="Pending")), Rights(), "", ""),
        (job(pod("a", folders=None)), Rights(), "", "rankscope.dev/inject: enabled"),
        (job(pod("a")), Rights(may_add_containers=False), "pods/ephemeralcontainers", ""),
        (job(pod("a", hostPID=True, hostNetwork=True)), Rights(), "hostPID", ""),
        (job(pod("a")), Rights("Not installed."), "Not installed.", "Not installed."),
        (job(pod("a", phase="Pending")), Rights(), "once a pod runs", "once a pod runs"),
        (job(pod("a", phase="Succeeded")), Rights(), "has finished", "has finished"),
    ],
)
def test_a_button_that_cannot_work_says_why_and_is_refused(entry, rights, cpu, gpu):
    for button, reason in zip(buttons(entry, rights), (cpu, gpu), strict=True):
        assert bool(button.obstacle) == bool(reason) and reason in button.obstacle
        if reason:
            with pytest.raises(UserError, match=reason):
                manifest_for(entry, rights, button.side, "5 seconds")


def test_risks_are_named_beside_buttons_that_work():
    assert [button.caution for button in buttons(job(pod("a")), Rights())] == ["", ""]
    cpu, gpu = buttons(job(pod("a"), pod("b", guarded=False)), Rights(pod_security="baseline"))
    assert "baseline" in cpu.caution and "will crash" in gpu.caution


@pytest.mark.parametrize(
    ("folders", "side", "window", "collector", "span"),
    [
        (names.FOLDERS_VARIABLE, "gpu", "20 steps", "torch", {"steps": 20}),
        (NSYS, "gpu", "15 seconds", "nsys", {"duration": "15s"}),
        (NSYS, "gpu", "20 steps", "nsys", {"duration": "5s"}),
        (ASCEND, "gpu", "15 seconds", "ascend", {"steps": 5}),
        (ASCEND, "gpu", "20 steps", "ascend", {"steps": 20}),
        (None, "cpu", "20 steps", "pyspy", {"duration": "5s"}),
    ],
)
def test_a_click_asks_for_what_the_pods_are_prepared_for(folders, side, window, collector, span):
    assert manifest_for(job(pod("a", folders=folders)), Rights(), side, window)["spec"] == {
        "target": {"workload": {"kind": "Job", "name": "llama"}, "timeout": "30s"},
        "window": span,
        "collectors": {collector: {}},
    }


def test_no_window_is_a_long_one():
    for window in WINDOWS:
        asked = Spec.model_validate(manifest_for(job(pod("a")), Rights(), "gpu", window)["spec"]).window
        assert asked.steps <= 500 if asked.steps else asked.seconds <= 30


def test_a_pod_says_only_what_its_workload_has_not():
    entry = job(pod("a-10", guarded=False), pod("a-9", folders=None))
    whole = workloads.workload_row(entry, Rights())
    assert (whole.mark.text, [remark.about for remark in whole.remarks]) == ("Partly ready", ["", "GPU profile"])
    rows = workloads.pod_rows(workloads.pods_of(entry), whole, Rights())
    assert {row.name: [one.about for one in row.remarks] for row in rows} == {"a-9": ["No GPU profile"], "a-10": []}


@pytest.mark.parametrize(
    ("query", "first", "span"),
    [
        ({}, 0, "1 to 50 of 1,000"),
        ({"pods-page": "99"}, 950, "951 to 1,000 of 1,000"),
        ({"pods-page": "-1"}, 0, "1 to 50 of 1,000"),
        ({"pods-page": "9" * 5000}, 0, "1 to 50 of 1,000"),
        ({"pods": " 99 POD"}, 99, "1 to 19 of 19"),
    ],
)
def test_a_long_list_is_filtered_and_cut(query, first, span):
    listing = Listing("pods", range(1000), "pod-{}".format, query)
    assert (listing.rows[0], listing.span) == (first, span)


def test_the_next_page_keeps_the_filters():
    assert Listing("pods", [], str, {"runs": "a&b", "pods-page": "1"}).link(2) == "?runs=a%26b&pods-page=2#pods"


def test_a_workloads_runs_include_its_pods_and_selectors_but_no_checks():
    sessions = [
        session("whole"),
        session("one-pod", {"workload": {"kind": "Pod", "name": "a"}}),
        session("selected", {"selector": {"matchLabels": {"batch.kubernetes.io/job-name": "llama"}}}),
        session("namesake", {"workload": {"kind": "JobSet", "name": "llama"}}),
        session("check", spec={"checkOnly": True}),
        session("newer", phase="Dreaming"),
        session("unreadable", phase=7),
    ]
    past = runs.past_runs(map(Session, sessions))
    assert {run.name for run in runs.runs_of(job(pod("a")), past)} == {"whole", "one-pod", "selected", "newer"}
    assert [run.mark.text for run in past if run.name == "newer"] == ["Dreaming"]
    assert [run.mark.text for run in past if "Upgrade" in run.answer] == ["Unknown"]
    assert "check" not in [run.name for run in past]


def test_the_verdict_of_an_earlier_spec_is_not_shown():
    run = view("again", verdict="fine", observedGeneration=0, stepMicros=5)
    assert (run.is_live, run.is_comparable, run.answer) == (True, False, "Waiting for the controller to take it up.")


def test_the_older_of_two_ticked_runs_is_the_baseline():
    past = runs.past_runs([Session(session("a", requestedAt="2030-01-01T00:00:00Z")), Session(session("b"))])
    assert [runs.pair(ticked, past) for ticked in (["a", "b"], ["b"], ["c"])] == [("b", "a"), ("", "b"), ("", "")]


@pytest.mark.parametrize(
    ("phase", "second", "done", "words"),
    [
        ("Pending", 0, [None, 0, 0], ""),
        ("Capturing", -1, [1, None, 0], "The window opens in 1 s."),
        ("Capturing", 1, [1, 0.25, 0], "3 s left."),
        ("Uploading", 5, [1, 1, 0.5], ""),
        ("Failed", 5, [], ""),
    ],
)
def test_progress_claims_only_what_is_known(phase, second, done, words):
    window = {"start": BEGAN, "end": BEGAN + timedelta(seconds=4)}
    run = view("a", phase=phase, window=window, pods={"matched": 4, "selected": 4, "captured": 2})
    now = BEGAN + timedelta(seconds=second)
    assert ([stage.done for stage in progress.stages(run, now)], countdown(run.status, now)) == (done, words)


def test_pods_with_problems_come_first_with_advice_for_a_page():
    taken = pod_result("b", None, advice_on(Outcome.BUSY), Outcome.BUSY).as_json()
    uploading = pod_result("a", None, about_pods.POD_UPLOADING()).as_json()
    busy, other = progress.pod_outcomes(view("a", phase="Uploading", results=[uploading, taken]), None, BEGAN)
    assert busy.mark.text == "Busy" and busy.message.endswith("then profile it again.")
    assert (other.mark.text, other.message) == ("Uploading", "")


def test_the_timeline_offers_the_straggler_beside_others():
    finding = FindingEntry(type="Straggler", rank=17, message="", evidence="", next_step="")
    assert files.files_view(remote([trace()] * 20).manifest, [finding]).ranks_to_open == "0-6,17"


def test_ages():
    now = datetime.now(UTC)
    ages = [runs.ago(now - timedelta(seconds=seconds), now) for seconds in (-5, 9, 59, 60, 7200, 86400)]
    assert ages == ["just now", "just now", "50 seconds ago", "1 minute ago", "2 hours ago", "1 day ago"]


@pytest.mark.parametrize(
    ("sentence", "found"),
    [
        (
            "See why with kubectl logs a.b-0 -c train --previous -n ml.",
            ["kubectl logs a.b-0 -c train --previous -n ml"],
        ),
        ("No controller has taken it up. Run rankscope doctor.", ["rankscope doctor"]),
        ("Check the cooling with nvidia-smi -q -d PERFORMANCE, or move it.", ["nvidia-smi -q -d PERFORMANCE"]),
        ("Find them with nvidia-smi on the node.", []),
        ("Open the address that rankscope ui printed.", []),
        ("It raised: kubectl get pods; rm -r $HOME", ["kubectl get pods"]),
    ],
)
def test_a_sentences_commands_can_be_copied(sentence, found):
    pieces = commands.pieces(sentence)
    assert (pieces[1::2], "".join(pieces)) == (found, sentence)
