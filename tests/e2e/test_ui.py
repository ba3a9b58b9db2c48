"""rankscope ui in real Chromium, against the sandbox. Each test leaves screenshots in its tmp_path."""

import gzip
import hashlib
import json
import re
import signal
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests.e2e import chromium, faults
from tests.e2e.command import KEYS, Command
from tests.e2e.tenant import QUICK, Tenant, pod_template, sleeper
from tests.waiting import eventually

browser, pytestmark = chromium.browser, chromium.needed
expect.set_options(timeout=60_000)

SVG = b'<svg xmlns="http://www.w3.org/2000/svg" id="still"><script>document.documentElement.id = "ran"</script></svg>'
# Perfetto's side of its documented interface. It listens only once the test calls wake(), and to its opener alone.
PERFETTO = b"""<!doctype html><title>Perfetto</title><script>
function wake() {
  addEventListener("message", ({source, data}) => {
    if (source !== opener) return;
    if (data === "PING") source.postMessage("PONG", "*");
    else if (data.perfetto.buffer instanceof ArrayBuffer && data.perfetto.title) window.trace = data.perfetto;
  });
}
</script>"""


@pytest.fixture(scope="module")
def elsewhere():
    """Another origin on loopback, which stands in for Perfetto and for a site that means harm."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(PERFETTO)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def add_file(tenant, status, path, data):
    bucket, _, prefix = status["url"].removeprefix("s3://").partition("/")
    manifest, about = tenant.manifest(status), {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    manifest["artifacts"].append({"path": path, "pod": None, "collector": "files", **about})
    for name, body in (path, data), ("manifest.json", json.dumps(manifest)):
        tenant.s3.put_object(Bucket=bucket, Key=prefix + name, Body=body)


@pytest.fixture(scope="module")
def job(cluster):
    """A job with a slow loader on rank 1 and its finished run `first`, and a pod without the sidecar."""
    tenant = Tenant(cluster)
    tenant.pod("bare", sleeper(), labels={})
    tenant.await_training(*tenant.job("train", pods=2, ranks=1, env={"SLOW_RANK": "1"}))
    status = tenant.succeed("first", {"workload": {"kind": "Job", "name": "train"}}, window=QUICK | {"duration": "3s"})
    add_file(tenant, status, "script.svg", SVG)
    yield tenant
    tenant.close()


@contextmanager
def serving(tenant, home, *args, without=()):
    env = Command(tenant.sandbox, home).environment(without, BROWSER="echo")
    command = ["rankscope", "ui", "-n", tenant.name, *args]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield lambda: process.stdout.readline().strip()  # the address, then what the browser was given
        finally:
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=30)[1].splitlines()
    assert process.returncode == 0 and len(said) == 2 and "Runs that have begun go on" in said[1], said


@pytest.fixture(scope="module")
def home(job, elsewhere, tmp_path_factory):
    with serving(job, tmp_path_factory.mktemp("home"), "--no-open", "--perfetto", elsewhere) as printed:
        yield f"{printed()}n/{job.name}"


@pytest.fixture
def page(browser, tmp_path):
    context, errors = browser.new_context(viewport={"width": 1200, "height": 800}), []
    page = context.new_page()
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.shoot = lambda name: page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
    yield page
    context.close()
    assert errors == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def specs(tenant):
    return {item["metadata"]["name"]: item["spec"] for item in tenant.get("prof")["items"]}


def opened_by(page, control):
    with page.context.expect_page() as opening:
        control.click()
    opening.value.wait_for_load_state()
    return opening.value


def trace_in_perfetto(page, control):
    perfetto = opened_by(page, control)
    perfetto.evaluate("wake()")
    perfetto.wait_for_function("window.trace")
    assert perfetto.evaluate("[Object.keys(trace).sort(), document.referrer]") == [["buffer", "fileName", "title"], ""]
    data = bytes.fromhex(
        perfetto.evaluate("Array.from(new Uint8Array(trace.buffer), n => (256 + n).toString(16).slice(1)).join('')")
    )
    perfetto.close()
    return data


def test_a_double_click_gives_one_gpu_profile_its_report_and_a_comparison(job, home, page, rankscope):
    before = specs(job)
    page.goto(home)
    expect(page.locator("[id='job/train']")).to_contain_text(re.compile("Ready.*2 pods", re.DOTALL))
    page.select_option("#window", "2 seconds")
    page.shoot("ready")
    button(page, "GPU profile of job/train").dblclick()

    expect(page.locator("#pod-table .mark").first).to_have_text(re.compile("Capturing|Uploading"))
    page.evaluate("window.notReloaded = true")
    page.shoot("running")
    expect(page.locator("#report")).to_be_visible()
    page.shoot("finished")
    assert page.evaluate("window.notReloaded")
    [name] = specs(job).keys() - before
    spec, status = specs(job)[name], job.status(name)
    assert (list(spec["collectors"]), spec["window"]["duration"]) == (["torch"], "2s")
    assert page.text_content("#verdict") == status["verdict"]
    assert page.locator("#pod-table .mark").all_inner_texts() == ["Captured", "Captured"]

    report = opened_by(page, page.locator("#report"))
    assert (report.text_content("#verdict"), report.evaluate("origin")) == (status["verdict"], "null")
    with report.expect_download() as download:
        report.locator("a[href$='.trace.json.gz']").first.click()
    stored = {artifact["sha256"] for artifact in job.manifest(status)["artifacts"]}
    assert hashlib.sha256(download.value.path().read_bytes()).hexdigest() in stored

    page.goto(f"{home}/workloads/job/train")
    for run in name, "first":
        page.get_by_label(f"Compare {run}").check()
    button(page, "Compare the ticked runs").click()
    compared = json.loads(rankscope("compare", "first", name, "-n", job.name, "--json"))
    expect(page.locator("#verdict")).to_have_text(compared["verdict"])
    expect(page.locator(".changes").first).to_contain_text(
        f"{compared['comparison']['step']['beforeUs'] / 1000:.1f} ms"
    )
    page.shoot("comparison")
    page.set_viewport_size({"width": 320, "height": 700})
    page.shoot("narrow-comparison")
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_cpu_profile_of_one_pod_by_keyboard_on_a_narrow_screen(job, home, page):
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(f"{home}/workloads/job/train")
    page.select_option("#window", "2 seconds")
    cpu = page.locator("#pod-table [data-side=cpu]").last
    pod = cpu.get_attribute("aria-label").partition("/")[2]
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    page.shoot("narrow-workload")
    cpu.press("Enter")

    graph = page.get_by_alt_text("The flame graph of all ranks")
    expect(graph).not_to_have_js_property("naturalWidth", 0)
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    page.shoot("narrow-run")
    whole = opened_by(page, page.get_by_role("link", name="Open with full names"))
    assert "__getitem__" in whole.evaluate("document.documentElement.textContent")
    assert [item["metadata"]["name"] for item in job.get("pods")["items"] if "ephemeralContainers" in item["spec"]] == [
        pod
    ]
    job.assert_unharmed(pod)


def test_traces_reach_a_perfetto_that_is_slow_to_listen(job, home, page):
    page.goto(f"{home}/runs/first")
    status = job.status("first")
    path = next(artifact["path"] for artifact in job.manifest(status)["artifacts"] if artifact["rank"] == 1)
    assert trace_in_perfetto(page, button(page, f"Open {path} in Perfetto")) == job.read(status["url"], path)

    events = json.loads(gzip.decompress(trace_in_perfetto(page, button(page, "Open in Perfetto"))))["traceEvents"]
    assert len({event["pid"] for event in events if event["name"] == "gloo:all_reduce"}) == 2

    page.get_by_label("Ranks", exact=True).fill("7")
    button(page, "Open in Perfetto").click()
    expect(page.get_by_role("alert")).to_contain_text("The run has no trace of rank 7. It has 0-1.")

    page.clock.install()
    opened_by(page, button(page, f"Open {path} in Perfetto"))  # and it never listens
    silent = page.get_by_role("alert").filter(has_text="did not answer")
    eventually(lambda: page.clock.fast_forward(60_000) or silent.is_visible(), "the page to give up", seconds=30)


def test_another_origin_can_neither_act_nor_read_even_with_the_address(job, home, page, elsewhere):
    before, url = specs(job), f"{home}/workloads/job/train/profile"
    page.goto(elsewhere)
    post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: new URLSearchParams('side=gpu&window=5 steps')})"
    for attempt, target in (post, url), ("url => fetch(url)", home):
        assert page.evaluate(f"url => ({attempt})(url).then(() => 'answered', () => 'refused')", target) == "refused"
    fields = "<input name=window value='5 steps'><button name=side value=gpu>Go</button>"
    page.set_content(f"<form method=post action={url}>{fields}</form>")
    with page.expect_response(url) as answer:
        button(page, "Go").click()
    assert answer.value.status == 403
    assert specs(job) == before


def test_a_script_that_a_pod_put_in_an_svg_does_not_run(home, page):
    page.goto(f"{home}/runs/first")
    shown = opened_by(page, page.get_by_role("link", name="script.svg"))
    assert (shown.evaluate("origin"), shown.get_attribute("svg", "id")) == ("null", "still")
    assert home.split("/")[3] not in shown.url


def test_an_unprepared_pod_is_explained_and_checked_and_the_page_keeps_current(job, home, page):
    page.goto(home)
    page.get_by_role("link", name="Also show 1 workload").click()
    expect(button(page, "GPU profile of pod/bare")).to_be_disabled()
    expect(button(page, "CPU profile of pod/bare")).to_be_enabled()
    expect(page.locator("[id='pod/bare']")).to_contain_text("rankscope.dev/inject: enabled")
    page.shoot("not-prepared")

    button(page, "Check pod/bare").click()
    expect(page.locator("dialog [role=status]")).to_contain_text("Done")
    expect(page.locator("dialog li").filter(has=page.locator(".bad, .warning")).first).to_contain_text("sidecar")
    page.shoot("check")
    page.keyboard.press("Escape")

    page.clock.install()
    page.goto(f"{home}?all")
    page.select_option("#window", "20 steps")
    button(page, "GPU profile of job/train").focus()
    job.capture("nothing", {"selector": {"matchLabels": {"role": "none"}}, "timeout": "1s"})
    job.pod("another", sleeper(), labels={})
    page.clock.fast_forward(10_000)
    expect(page.locator("[id='run:nothing'] .mark")).to_have_text("Failed")
    assert [row.get_attribute("id") for row in page.locator(".workload").all()] == [
        "pod/another",
        "pod/bare",
        "job/train",
    ]
    expect(button(page, "GPU profile of job/train")).to_be_focused()
    assert page.input_value("#window") == "20 steps"
    page.get_by_role("link", name="nothing").click()
    expect(page.locator("#cause")).to_contain_text("role=none")
    page.shoot("failed")


def test_a_user_with_few_rights_and_no_key_is_told_what_to_ask_for(job, page, tmp_path):
    job.kubectl("create", "serviceaccount", "reader")
    job.kubectl("create", "role", "reader", "--verb=get,list,create", "--resource=pods,profilesessions")
    job.kubectl("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={job.name}:reader")
    with serving(job, tmp_path, "--kubeconfig", job.kubeconfig("reader", tmp_path), without=KEYS) as printed:
        url, opened = printed(), printed()
        assert url.split("/")[3] not in opened
        page.clock.install()
        page.goto(opened)
        page.wait_for_url(f"{url}n/{job.name}")
        expect(button(page, "CPU profile of job/train")).to_be_disabled()
        expect(button(page, "GPU profile of job/train")).to_be_enabled()
        expect(page.locator("[id='job/train']")).to_contain_text("pods/ephemeralcontainers")
        page.goto(f"{page.url}/runs/first")
        expect(page.locator("#no-files")).to_contain_text("rankscope-reader")
        assert page.text_content("#verdict") == job.status("first")["verdict"]
        page.shoot("no-key")
        page.get_by_label("Namespace").fill("default")
        page.keyboard.press("Enter")
        expect(page.locator("#forbidden")).to_contain_text("You may not list the pods of default")
        page.shoot("no-rights")
        page.locator("#forbidden").get_by_role("link", name=job.name).click()
        expect(page.locator("[id='job/train']")).to_be_visible()
    page.clock.fast_forward(10_000)
    expect(page.locator("#stale")).to_contain_text("rankscope ui does not answer")


def fits_a_phone(page, name):
    page.set_viewport_size({"width": 360, "height": 700})
    page.shoot(f"narrow-{name}")
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size({"width": 1200, "height": 800})
    page.shoot(name)
    return width == 360


def test_jobs_that_crash_have_failed_or_are_suspended_say_so_and_long_names_fit(job, home, page):
    crashing = sleeper() | {"command": ["python", "-S", "-c", "raise SystemExit(3)"]}
    long = "failed" + "x" * 50
    specs = {"loop": ("OnFailure", {"backoffLimit": 99}), long: ("Never", {}), "held": ("Never", {"suspend": True})}
    for name, (policy, spec) in specs.items():
        spec = {"template": pod_template(crashing, restartPolicy=policy), "backoffLimit": 0, **spec}
        job.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
    job.capture(long, {"workload": {"kind": "Job", "name": long}, "timeout": "1s"})

    def marks():
        page.goto(home)
        return [page.inner_text(f"[id='job/{name}'] .mark") for name in specs]

    eventually(lambda: marks() == ["Crashing", "Failed", "Suspended"], lambda: str(marks()))
    expect(page.locator("[id='job/loop']")).to_contain_text("exit code 3")
    for name, path in ("broken", ""), ("failed-job", f"/workloads/job/{long}"), ("failed-run", f"/runs/{long}"):
        page.goto(home + path)
        assert fits_a_phone(page, name)
    job.kubectl("delete", "jobs", *specs, "--wait=false")


def test_from_the_list_to_an_incident_and_its_pruned_capture_also_while_the_bucket_is_away(job, home, page):
    job.watch("all", findingsHistoryLimit=0, historyLimit=0, template={"spec": {"window": {"duration": "1s"}}})
    page.goto(home)
    page.locator("#job-table").get_by_role("link", name="train").click()
    page.evaluate("window.notReloaded = true")

    def explained(status):
        return next((one for one in status.get("incidents", ()) if one.get("where") and one.get("url")), None)

    incident = job.await_watch("all", explained)
    band = page.locator("#lane-events .u-over")
    expect(band).to_be_visible()
    expect(page.locator("#incident-table")).to_contain_text("__getitem__")
    assert (
        page.evaluate("window.notReloaded") and page.locator("#lane-steps canvas").count() and fits_a_phone(page, "job")
    )
    job.kubectl("delete", "prof", incident["session"], "first", "--ignore-not-found")
    eventually(lambda: json.loads(job.read(incident["url"], "incident.json"))["captureReport"], "the capture's URL")
    band.click(position={"x": band.bounding_box()["width"] - 3, "y": 8})
    expect(page.locator("#line")).to_contain_text("__getitem__ (trainer.py:")
    assert "rank 1" in opened_by(page, page.locator("#report")).text_content("#verdict")
    assert fits_a_phone(page, "incident")

    with faults.away(job.sandbox, "minio"):
        expect(opened_by(page, page.locator("#report")).locator("#sentence")).to_contain_text(
            "The bucket is unavailable"
        )
        page.reload()
        expect(page.locator("#no-files")).to_contain_text("The bucket is unavailable")
        assert "rank 1" in page.text_content("#verdict")
    page.locator("#capture").click()
    expect(page.locator("#run")).to_contain_text("only in the bucket")
    with page.expect_download() as download:
        page.locator("#files a[href$='.trace.json.gz']").last.click()
    assert "_rank-1_" in download.value.suggested_filename

    page.goto(f"{home}/runs")
    for name in "first", incident["session"]:
        page.locator("#stored").get_by_label(f"Compare {name}").check()
    assert fits_a_phone(page, "stored")
    button(page, "Compare the ticked runs").click()
    expect(page.locator(".changes").first).to_contain_text("data loading")
    for name, path in ("fleet", "/everywhere"), ("nodes", "/nodes"), ("incidents", "/incidents"):
        page.goto(home + path)
        assert "train" in page.inner_text("main") and fits_a_phone(page, name)


def test_an_incident_and_its_jobs_life_outlast_the_job_the_watch_and_the_page(job, page, tmp_path):
    incident = job.await_watch("all", lambda status: status["jobs"][0].get("url") and status["incidents"][0])
    job.kubectl("delete", "profilewatch/all", "job/train", "--wait=false")
    job.kubectl("delete", "prof", "--all")
    with serving(job, tmp_path, "--no-open", "--incident", incident["id"]) as printed:
        page.goto(printed())
        button(page, "Ask the controller").click()
        expect(page.locator("#line")).to_contain_text("__getitem__")
        page.get_by_role("link", name="On the time line").click()
        expect(page.locator("#lane-phases")).to_contain_text("Training")
        page.get_by_role("link", name="Incidents", exact=True).click()
        expect(page.locator(f"[id='incident:{job.name}/{incident['id']}']")).to_contain_text("Rank 1 is slow")
