"""Watched jobs, their incidents, and runs that only the bucket has."""

import hashlib
import html
import json
import re

import msgspec
import pytest

from rankscope import names
from rankscope.client.kube.sessions import Session
from rankscope.diagnosis import diagnose
from rankscope.storage.store import StorageRefused
from rankscope_cli.doctor import preflight
from tests.unit.cli.page import MARKUP, TRACE, pod, session
from tests.unit.cli.test_ui_faults import AWAY, DENIED, ago, ready
from tests.unit.core.diagnosis import test_diagnosis

FOLDER = "ml/_watches/all/llama-slow/"
RUN_ID = "20260101T000000Z-aa"


def watched(name, ranks=8, share=None, **fields):
    loss = {"share": share, "message": f"{name} waits", "basis": "Arrivals", "time": ago(130), "node": "gpu-1"}
    job = {"workload": {"kind": "Job", "name": name}, "state": "Healthy", "ranks": ranks, "stepMicros": 222_000}
    return job | ({"loss": loss} if share else {}) | fields


def incident(**fields):
    about = {"id": "llama-slow", "type": "Slowdown", "workload": {"kind": "Job", "name": "llama"}, "start": ago(60)}
    about |= {"verdict": "rank 1 decodes slowly", "rank": 1, "node": "gpu-1", "url": f"s3://profiles/{FOLDER}"}
    return about | {"session": "llama-slow", "where": {"function": "decode", "file": "data.py", "line": 17}} | fields


def watch(*jobs, incidents=(), namespace="ml", age=5, spec=None):
    status = {"conditions": ready("Watching", ""), "jobs": jobs, "incidents": incidents, "updatedAt": ago(age)}
    return {"metadata": {"name": "all", "namespace": namespace}, "spec": spec or {}, "status": status}


def store_run(ui, name, run=RUN_ID, **faults):
    """A copy of the run `first`, with an analysis, that no ProfileSession tells of."""
    bucket, analysis = ui.run.store, diagnose(test_diagnosis.job(extra=test_diagnosis.on({3}, **faults)))
    files = {key.removeprefix("ml/first/run-1/"): body for key, body in bucket.items() if key.startswith("ml/first/")}
    files["analysis.json"] = body = msgspec.json.encode(analysis)
    manifest = json.loads(files["manifest.json"]) | {"name": name, "run": run, "spec": session(name)["spec"]}
    manifest["derived"][1] |= {"bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
    files["manifest.json"] = json.dumps(manifest).encode()
    bucket |= {f"ml/{name}/{run}/{path}": body for path, body in files.items()}
    return analysis


def store_incident(ui, capture_report=f"s3://profiles/ml/llama-slow/{RUN_ID}/report.html", **fields):
    record = {"incident": incident(**fields), "captureReport": capture_report}
    ui.run.store[f"{FOLDER}incident.json"] = json.dumps(record).encode()
    ui.run.store[f"{FOLDER}report.html"] = b"<p>The incident"


def timeline(ui, job):
    return json.loads(html.unescape(re.search('data-life="(.*?)"', ui.ask(f"{ui.home}/workloads/job/{job}").text)[1]))


def link(ui, path, name):
    found = re.search(f'id="{name}"[^>]* href="([^"]*)"', ui.ask(ui.home + path).text)
    return found and found[1]


def test_a_job_that_is_over_shows_its_crash_and_no_advice_to_profile_it(ui):
    crash = incident(type="Crash", verdict="rank 1 failed first", end=ago(50))
    jobs = watched("llama", 0, state="Crashed"), watched("done", 0, state="Ended")
    ui.cluster.watches = [watch(*jobs, incidents=[crash])]
    page = ui.text("")
    assert re.search(r"llama Job Crashed .*Rank 1 crashed, at decode .* done .* No rank is running", page)
    assert "None measured" not in page


def test_the_first_page_ranks_the_jobs_says_what_each_figure_rests_on_and_keeps_the_unwatched(ui):
    assert re.search("Nothing watches the jobs of ml.*ProfileWatch.*kubectl apply -f - -n ml", ui.text(""))
    ui.cluster.pods.append(pod("other-0", job="other"))
    ui.cluster.watches = [
        watch(watched("unknown"), watched("small", 2, 0.5), watched("llama", 512, 0.1)),
        watch(watched("elsewhere", 64, 0.9), namespace="vision"),
    ]
    page = ui.text("")
    assert re.search(r"llama .* 1,229 \(10%\) 512 222 ms llama waits By arrival times, .* \(2 minutes ago\)", page)
    assert re.search(r"llama waits .* 24.0 \(50%\) .* unknown .* None measured", page)
    assert "elsewhere" not in page and "Nothing watches" not in page
    assert re.findall('<article id="(.*?)"', ui.ask(ui.home).text) == ["job/other"]
    assert re.search("elsewhere Job in vision .* llama Job in ml", ui.text("/everywhere"))
    ui.cluster.forbidden = [f"/apis/{names.API_VERSION}/{names.WATCHES}"]
    assert re.search("may not list the ProfileWatches of all namespaces.* You may see ml", ui.text("/everywhere"))


def test_a_stale_status_looks_stale(ui):
    ui.cluster.watches = [watch(watched("llama"), incidents=[incident()], age=600)]
    for path in "", "/everywhere", "/workloads/job/llama":
        page = ui.text(path)
        assert "Stale, was healthy" in page and "(10 minutes ago)" in page and "The controller may be" in page
        assert "Stale, was open" in page and 'mark good">Healthy' not in ui.ask(ui.home + path).text
    assert "Stale, was open" in ui.text("/incidents/llama-slow")


def test_nodes_lead_to_what_blames_them(ui):
    ui.cluster.watches = [watch(watched("llama", 10, 0.5), incidents=[incident()])]
    assert re.search("gpu-1 At fault 1 time, in 1 job · 120 GPU-hours .* Rank 1 is slow", ui.text("/nodes"))
    assert f'href="{ui.home}/incidents/llama-slow"' in ui.ask(f"{ui.home}/nodes?everywhere").text


@pytest.mark.parametrize(("failure", "said"), [(AWAY, "The bucket is unavailable"), (DENIED, "rankscope-reader")])
def test_the_chart_and_an_incident_need_no_bucket_no_session_and_no_job(ui, failure, said):
    steps = {"end": ago(0), "intervalSeconds": 30, "micros": "200000,300000,300000"}
    ui.cluster.watches = [watch(watched("llama", steps=steps), incidents=[incident()])]
    ui.run.store.failure = failure
    drawn = timeline(ui, "llama")
    assert [span[2] for span in drawn["steps"]] == [0.2, 0.3, 0.3] and drawn["incidents"][0][3].endswith("/llama-slow")
    ui.cluster.watches, ui.cluster.pods, ui.cluster.sessions = [watch(incidents=[incident()])], [], {}
    for path in "", "/workloads/job/llama", "/incidents/llama-slow":
        assert re.search(r"(?i)rank 1 .*slow.* decode \(data.py:17\)", ui.text(path))
    assert said in ui.text("/incidents/llama-slow")


def test_an_incident_leads_to_its_report_and_its_pruned_capture_with_a_key_that_may_not_list(ui):
    verdict = store_run(ui, "llama-slow", data_loading=55).verdict
    store_incident(ui)
    ui.cluster.watches, ui.cluster.sessions = [watch(incidents=[incident()])], {}
    ui.run.store.failure_to_list = StorageRefused("Could not list it: the service answered 403 AccessDenied.")
    report = ui.ask(address := link(ui, "/incidents/llama-slow", "report"))
    assert report.text == "<p>The incident" and "sandbox" in report.headers["Content-Security-Policy"]
    assert ui.ask(address.replace("report.html", "other")).status == 404
    assert link(ui, "/incidents/llama-slow", "capture") == f"{ui.home}/runs/llama-slow/{RUN_ID}"
    assert verdict in ui.text(f"/runs/llama-slow/{RUN_ID}") and verdict in ui.text("/runs/llama-slow")
    assert "No key of yours may list the bucket" in ui.text("/runs")
    ui.cluster.watches = [watch()]
    assert "rank 1 decodes slowly" in ui.text("/incidents/llama-slow")


def test_pruned_runs_are_listed_opened_downloaded_and_compared(ui):
    store_run(ui, "old")
    slow = store_run(ui, "new", later := "20260102T000000Z-bb", data_loading=55)
    ui.run.store["ml/broken/20260103T000000Z-cc/plan.json"] = ui.run.store["ml/_check/manifest.json"] = b"{}"
    store_run(ui, "unasked")
    ui.cluster.sessions["unasked"] = session("unasked", run=None, url=f"s3://profiles/ml/unasked/{RUN_ID}/")
    listed = ui.ask(f"{ui.home}/runs").text.partition('id="stored"')[2]
    assert re.findall('id="run:(.*?)/', listed) == ["broken", "new", "old"]
    assert slow.findings[0].message in listed and "was not stored whole" in listed

    ui.cluster.sessions.clear()
    assert re.search(f"job/llama .*only in the bucket.*{re.escape(slow.verdict)}", ui.text("/runs/new"))
    report = link(ui, "/runs/new", "report")
    assert ui.ask(report).body == ui.run.store[f"ml/new/{later}/report.html"]
    assert ui.ask(report.replace("report.html", TRACE)).body == ui.run.store[f"ml/new/{later}/{TRACE}"]
    assert ui.ask(f"{ui.home}/runs/new/{later}/merged", "ranks=0-1").body[:2] == b"\x1f\x8b"
    assert "slower than in old" in ui.text(f"/compare?run=new/{later}&run=old/{RUN_ID}")
    assert "There is no run absent in s3://profiles/ml/" in ui.text("/runs/absent")


def test_a_loss_leads_to_its_pruned_capture(ui):
    verdict, job = store_run(ui, "survey", data_loading=55).verdict, watched("llama", share=0.4)
    job["loss"] |= {"basis": "Capture", "session": "survey", "url": f"s3://profiles/ml/survey/{RUN_ID}/"}
    ui.cluster.watches, ui.cluster.sessions = [watch(job)], {}
    assert f'href="{ui.home}/runs/survey/{RUN_ID}">a capture' in ui.ask(ui.home).text
    assert verdict in ui.text(f"/runs/survey/{RUN_ID}")


def test_with_no_run_left_the_controller_is_asked_where_runs_go(ui, monkeypatch):
    store_run(ui, "old")
    ui.cluster.sessions.clear()
    assert "Ask the controller" in ui.text("/runs") and not ui.opened
    monkeypatch.setattr(preflight, "ask", lambda *_: Session(session("doctor-x", url="s3://profiles/ml/_check/")))
    assert ui.ask(f"{ui.home}/locate", "x=").status == 200
    assert f'id="run:old/{RUN_ID}"' in ui.ask(f"{ui.home}/runs").text


@pytest.mark.parametrize(
    "elsewhere", ["s3://other/ml/a/b/", "s3://profiles/vision/a/b/", "s3://profiles/ml/../vision/", "http://127.0.0.1/"]
)
def test_nothing_leads_the_users_keys_out_of_the_namespaces_own_folder(ui, elsewhere):
    store_incident(ui, f"{elsewhere}report.html")
    asked = {"template": {"spec": {"destination": {"url": "s3://other", "endpoint": "http://127.0.0.1:9"}}}}
    foreign = incident(id="foreign", url="s3://profiles/vision/_watches/all/foreign/")
    ui.cluster.watches, ui.cluster.sessions = [watch(incidents=[incident(), foreign], spec=asked)], {}
    assert link(ui, "/incidents/llama-slow", "report") and not link(ui, "/incidents/llama-slow", "capture")
    assert not link(ui, "/incidents/foreign", "report")
    for path in "/runs/first/..%2F..%2Fvision", "/runs/..%2Fvision/a", "/incidents/..%2F..%2Fvision":
        assert ui.ask(ui.home + path).status in (404, 409)
    assert 'id="verdict"' not in ui.ask(f"{ui.home}/compare?before={elsewhere}&after=first/../../vision/a/b").text
    assert set(ui.opened) == {("s3://profiles/ml/", None)}


def test_what_a_watch_and_its_files_say_stays_text(ui):
    where = {"function": MARKUP, "file": MARKUP}
    loss = {"share": 0.5, "message": MARKUP, "basis": MARKUP, "time": ago(0), "where": where}
    steps = {"end": ago(0), "intervalSeconds": 30, "micros": f"1000,{MARKUP},1000"}
    told = incident(verdict=MARKUP, note=MARKUP, node=MARKUP, pod=MARKUP, type=MARKUP, where=where)
    ui.cluster.watches = [watch(watched("llama", state=MARKUP, loss=loss, steps=steps), incidents=[told])]
    for path in "", "/everywhere", "/nodes", "/workloads/job/llama", "/incidents", "/incidents/llama-slow":
        page = ui.ask(ui.home + path).text
        assert page.count("<img") == 1 and "&lt;img src=x" in page, path


def test_an_unwatched_job_shows_the_likely_cause(ui):
    ui.cluster.watches = [watch(watched("llama", 0, state="Unwatched", note="No probe has reported, because of -I."))]
    assert re.search(r"llama .* Unwatched .* No probe has reported, because of -I\.", ui.text(""))


def test_a_job_that_only_its_ranks_name_has_a_page_with_its_pods_and_a_button(ui):
    job = {"kind": "SlurmJob", "name": "12"}
    ui.cluster.pods = [pod(name, job="") for name in ("gpu-0", "gpu-1", "gpu-2")]
    ui.cluster.watches = [watch(watched("12", workload=job, podNames=["gpu-0", "gpu-1"]))]
    overview = ui.ask(ui.home).text
    assert "/workloads/slurmjob/12" in overview and "pod/gpu-2" in overview and "pod/gpu-0" not in overview
    page = ui.text("/workloads/slurmjob/12")
    assert "gpu-0" in page and "gpu-1" in page and "gpu-2" not in page
    assert ui.ask(f"{ui.home}/workloads/slurmjob/12/profile", "side=gpu&window=5+steps").status == 200
    assert ui.cluster.sessions["new-1"]["spec"]["target"]["workload"] == job
