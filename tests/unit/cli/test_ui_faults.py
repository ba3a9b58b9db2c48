"""When something is broken, the page and the commands name the real cause, and a step that their reader can take."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest

from rankscope import names
from rankscope.api.target import WorkloadKind
from rankscope.client.fetch import keys
from rankscope.client.kube.sessions import Session
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.lookup import TargetEnded, find_target
from rankscope.client.targets.naming import workload_target
from rankscope.cluster.pods import Pod
from rankscope.messages.problems import advice_on
from rankscope.records.outcomes import Outcome
from rankscope.storage import Access
from rankscope.storage.store import StorageRefused, unreachable
from rankscope_cli.capture import result_text
from rankscope_cli.doctor import workload
from rankscope_cli.doctor.install import Operator
from rankscope_cli.ui.views.buttons import Rights, manifest_for
from tests.unit.cli.page import TRACE, Cluster, pod, session
from tests.unit.core.client.test_download import RUN, Bucket

ROOT = Path(__file__).parents[3]
AWAY = unreachable("http://127.0.0.1:9", "no connection")
DENIED = StorageRefused("Could not read s3://profiles/x: the service answered 403 AccessDenied.")
JOBS = "/apis/batch/v1/namespaces/ml/jobs"
HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
LLAMA = workload_target(WorkloadKind.JOB, "llama")


def ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()


def ready(reason, message):
    about = {"status": "False", "observedGeneration": 1, "lastTransitionTime": ago(0)}
    return [{"type": "Ready", "reason": reason, "message": message, **about}]


@pytest.mark.parametrize(
    ("failure", "said", "not_said"),
    [
        (AWAY, "The bucket is unavailable; try again", "AWS_PROFILE"),
        (DENIED, "AWS_PROFILE", "is unavailable"),
        (None, "has no manifest.json", "AWS_PROFILE"),
    ],
)
def test_every_reader_tells_away_from_no_key_from_no_such_run(ui, rankscope, failure, said, not_said):
    ui.run.store.clear()
    ui.run.store.failure = failure
    ui.cluster.sessions["second"] = session("second")
    answers = [ui.text("/runs/first"), ui.text("/compare?before=first&after=second")]
    answers += [ui.ask(f"{ui.files}/{TRACE}").text, ui.ask(f"{ui.home}/runs/first/merged", "ranks=0").text]
    answers += [rankscope("get", RUN.url).stderr, rankscope("compare", RUN.url, RUN.url).stderr]
    assert [answer for answer in answers if said not in answer or not_said in answer] == []


def test_keys_that_fail_do_not_hide_a_bucket_that_is_away_and_another_endpoint_is_tried(monkeypatch):
    stores = {"away": Bucket(), "denied": Bucket(), "up": Bucket(key=b"found")}
    stores["away"].failure, stores["denied"].failure = AWAY, DENIED
    monkeypatch.setattr(keys, "open_store", lambda _, access: stores[access.endpoint])

    def read(*endpoints):
        return keys.with_any_key(RUN, ((one, Access(one)) for one in endpoints), lambda store: store.get("key"))

    assert read("away", "up") == b"found"
    with pytest.raises(keys.BucketAway):
        read("away", "denied")


def test_a_run_that_was_open_offers_no_file_while_the_bucket_is_away_and_recovers(ui):
    assert "Open the report" in ui.text("/runs/first")
    ui.run.store.failure = AWAY
    file = ui.ask(f"{ui.files}/report.html", Sec_Fetch_Dest="document")
    assert (file.status, file.headers.get_content_type(), ui.token in file.text) == (502, "text/html", False)
    assert "The bucket is unavailable" in file.text and "sandbox" in file.headers["Content-Security-Policy"]
    page = ui.ask(f"{ui.home}/runs/first").text
    assert 'data-refresh="5"' in page and "The bucket is unavailable" in page and "/files/" not in page
    ui.run.store.failure = None
    assert "Open the report" in ui.text("/runs/first")


def test_a_run_that_waits_for_the_bucket_blames_neither_its_pods_nor_the_controller(ui):
    ui.cluster.sessions["first"] = body = session(
        "first", phase="Uploading", conditions=ready("WaitingForStorage", str(AWAY))
    )
    assert re.search("Waiting for the bucket.*Cannot reach the bucket", ui.text("/runs/first"))
    assert result_text.overdue(Session(body), unchanged_for=200) is None


@pytest.mark.parametrize(("age", "is_blamed"), [(2, False), (40, True)])
def test_an_agent_that_is_starting_is_not_blamed_at_once(ui, age, is_blamed):
    results = [{"pod": "llama-0", "outcome": "Unreachable", "message": str(advice_on(Outcome.UNREACHABLE))}]
    ui.cluster.sessions["first"] = session("first", phase="Pending", requestedAt=ago(age), results=results)
    assert ("NetworkPolicy" in ui.text("/runs/first")) == is_blamed


def ended(code, began, finished, **more):
    return {"terminated": {"exitCode": code, "startedAt": ago(began), "finishedAt": ago(finished), **more}}


def with_status(state, last=None, name="llama-0", phase="Running"):
    body = pod(name, phase=phase)
    body["status"]["containerStatuses"] = [{"name": "trainer", "state": state, "lastState": last or {}}]
    return body


def running(seconds):
    return {"running": {"startedAt": ago(seconds)}}


def job(condition=None, **spec):
    status = {"conditions": [{"type": condition, "status": "True"}] if condition else []}
    template = {"spec": {"containers": [{"name": "trainer", "command": ["python"]}]}}
    selector = {"matchLabels": {"batch.kubernetes.io/job-name": "llama"}}
    return {
        "metadata": {"name": "llama"},
        "spec": {"template": template, "selector": selector, **spec},
        "status": status,
    }


def backing_off():
    return with_status({"waiting": {"reason": "CrashLoopBackOff"}}, ended(3, 25, 20))


def failed_pod(**more):
    return with_status(ended(137, 30, 10, **more), name="llama-1", phase="Failed")


@pytest.mark.parametrize(
    ("stage", "readiness", "words"),
    [
        (lambda: (job(), [backing_off()]), "Crashing", "trainer of llama-0 ended with exit code 3"),
        (lambda: (job(), [with_status(running(5), ended(3, 40, 20))]), "Crashing", "exit code 3"),
        (lambda: (job(), [with_status(running(90), ended(3, 120, 100))]), "Ready", ""),
        (lambda: (job(), [with_status(running(5), ended(3, 9000, 10))]), "Ready", ""),
        (lambda: (job(), [with_status(running(5), ended(0, 40, 20))]), "Ready", ""),
        (lambda: (job(), [failed_pod(), with_status(running(5))]), "Crashing", "llama-1"),
        (lambda: (job("Failed"), [failed_pod(reason="OOMKilled")]), "Failed", "ran out of memory"),
        (lambda: (job("Failed"), []), "Failed", "It has failed."),
        (lambda: (None, [failed_pod()]), "Failed", "exit code 137"),
        (lambda: (job("Complete"), [failed_pod()]), "Ended", "It has finished."),
        (lambda: (job(suspend=True), []), "Suspended", "suspended"),
    ],
)
def test_a_workload_that_crashes_has_failed_or_is_suspended_says_so(stage, readiness, words):
    body, pods = stage()
    entry = Entry(LLAMA, [msgspec.convert(one, Pod) for one in pods], body)
    assert entry.readiness[0] == readiness and words in entry.readiness[1]
    assert (next(workload.check_pods(entry, "")).result == "ok") == (readiness == "Ready")


def test_the_page_and_capture_lead_to_the_log_of_a_crash_and_a_suspended_job_is_listed(ui):
    ui.cluster.objects[JOBS], ui.cluster.pods = {"items": [job()]}, [backing_off()]
    assert re.search("llama Crashing.*kubectl logs llama-0 -c trainer --previous -n ml", ui.text(""))
    assert "It crashes" in ui.click().text
    ui.cluster.objects[JOBS], ui.cluster.pods = {"items": [job(suspend=True)]}, []
    assert "llama Suspended" in ui.text("")
    cluster = Cluster()
    cluster.held.pods = [failed_pod()]
    with pytest.raises(TargetEnded, match=r"job/llama has failed\. See why with kubectl logs llama-1 -c trainer -n ml"):
        find_target(cluster, LLAMA)


@pytest.mark.parametrize(("age", "timeout"), [(5, "6m"), (3600, "30s")])
def test_a_click_on_a_young_job_waits_for_its_start_up(age, timeout):
    young = pod("a")
    young["status"]["startTime"] = ago(age)
    entry = Entry(LLAMA, [msgspec.convert(young, Pod)])
    assert manifest_for(entry, Rights(), "gpu", "5 seconds")["spec"]["target"]["timeout"] == timeout


def controller(*labels):
    marks = {"app.kubernetes.io/component": "controller"} | dict.fromkeys(labels, "true")
    return {"metadata": {"name": "c", "labels": marks}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}


@pytest.mark.parametrize(
    ("pods", "said"),
    [
        ([], "It has no pod in ops"),
        ([controller()] * 2, "none is active"),
        ([controller(), controller(names.ACTIVE_LABEL)], "it is silent"),
        (None, "you may not see its pods"),
    ],
)
def test_a_run_that_no_controller_takes_up_says_what_check_would(ui, pods, said):
    ui.cluster.sessions["first"]["status"] = {}
    if pods is not None:
        ui.cluster.objects[HOOKS] = {"items": [{"webhooks": [{"clientConfig": {"service": {"namespace": "ops"}}}]}]}
        ui.cluster.objects["/api/v1/namespaces/ops/pods"] = {"items": pods}
    page = ui.text("/runs/first")
    assert said in page and Operator([], "ops", pods).trouble("controller") in page
    assert "Waiting for the controller" not in page + ui.text("/runs")


def test_a_download_is_named_for_its_rank(ui):
    traces = [ui.ask(f"{ui.files}/{TRACE.replace('train-0', name)}") for name in ("train-0", "train-1")]
    assert [one.headers.get_filename().split("_")[:2] for one in traces] == [["first", "rank-0"], ["first", "rank-1"]]
    assert ui.ask(f"{ui.home}/runs/first/merged", "ranks=0,2").headers.get_filename() == "first_ranks-0_2.json.gz"


@pytest.mark.parametrize(
    ("query", "said"),
    [("ticked=", "No run was ticked"), ("ticked=&run=first", "Only one run"), ("before=first&after=first", "twice")],
)
def test_a_comparison_of_fewer_than_two_runs_gets_a_message(ui, query, said):
    assert said in ui.text(f"/compare?{query}")


def test_a_namespace_that_may_not_be_listed_leads_to_one_that_may(ui):
    ui.cluster.forbidden = ["/api/v1/namespaces/other/pods", "/api/v1/namespaces"]
    page = ui.ask(ui.home.replace("/n/ml", "/n/other")).text
    assert "You may not list the pods of other" in page and f'<a href="{ui.home}">ml</a>' in page
