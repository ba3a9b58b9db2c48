"""Who may use the page, and what it serves."""

import html
import json
import re
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path
from threading import Event
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import msgspec
import pytest

from rankscope import names
from rankscope.client.kube.connection import Unreachable
from rankscope.errors import UserError
from rankscope_cli.standalone.folder import OutFolder
from rankscope_cli.ui import pages, run_store, server
from rankscope_cli.ui.run_store import RunStore
from rankscope_cli.ui.site import Site
from tests.unit.cli.page import MARKUP, TRACE, add_file, pod, serving, session


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example", "Origin": "http://evil.example"},
        {"Host": "localhost.evil.example", "Origin": "http://localhost.evil.example"},
        {"Origin": "http://127.0.0.1:1", "Sec_Fetch_Site": None},
        {"Origin": "null"},
        {"Origin": None, "Sec_Fetch_Site": None},
        {"Sec_Fetch_Site": "same-site"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"},
    ],
)
def test_only_its_own_page_starts_a_run(ui, headers):
    assert (ui.click(**headers).status, list(ui.cluster.sessions)) == (403, ["first"])


def test_a_tunnel_may_change_the_port(ui):
    assert ui.click(Host="localhost:9000", Origin="http://localhost:9000").status == 200


def test_another_site_may_link_to_a_page_but_not_load_it_and_a_link_starts_nothing(ui):
    found = {
        kind: ui.ask(ui.home, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest=kind).status
        for kind in ("document", "iframe", "script", "empty")
    }
    assert found == {"document": 200, "iframe": 403, "script": 403, "empty": 403}
    assert ui.ask(ui.home, Host="evil.example").status == 403
    assert ui.ask(f"{ui.home}/workloads/job/llama/profile?side=gpu&window=5+steps").status == 405


def test_nothing_is_told_without_the_secret(ui):
    key = ui.files.split("/")[2]
    for path in (
        "/",
        "/n/ml",
        f"/{ui.token[:-1]}/",
        "/%C3%A9/",
        f"/{key}/n/ml",
        ui.files.replace("first", "other") + "/report.html",
    ):
        response = ui.ask(path)
        assert (response.status, ui.token in response.text) == (403, False), path


def test_the_address_of_a_file_never_leads_to_the_token(ui):
    for path in "", "/", "/absent", "/report.html", "/../../../../../n/ml":
        assert ui.token not in ui.ask(ui.files + path).text
    ui.cluster.failure = Unreachable("No answer.")
    assert ui.ask(f"{ui.files}/report.html").text == "No answer."


def test_every_answer_has_the_headers(ui):
    for path in "/", f"/{ui.token}/", ui.home, f"{ui.home}/absent", f"/{ui.token}/static/ui.js", f"{ui.files}/{TRACE}":
        headers = ui.ask(path).headers
        assert re.search("default-src 'none'.*frame-ancestors 'none'", headers["Content-Security-Policy"])
        assert (headers["Referrer-Policy"], headers["X-Content-Type-Options"]) == ("no-referrer", "nosniff")
        assert "Set-Cookie" not in headers


def test_clicks_give_one_run_until_it_has_ended(ui):
    with ThreadPoolExecutor(4) as pool:
        assert {json.loads(one.text)["page"] for one in pool.map(lambda _: ui.click(), range(4))} == {
            f"{ui.home}/runs/new-1"
        }
    ui.cluster.sessions["new-1"]["status"]["phase"] = "Failed"
    assert "new-2" in ui.click().text


def test_what_the_cluster_and_the_bucket_say_stays_text(ui):
    ui.cluster.pods = [pod("llama-0", folders=None, nodeName=MARKUP)]
    ui.cluster.pods[0]["metadata"]["annotations"][names.SKIPPED_ANNOTATION] = MARKUP
    finding = {"type": "Hang", "message": f"{MARKUP}.", "evidence": MARKUP, "nextStep": MARKUP}
    ui.cluster.sessions["first"] = session("first", verdict=MARKUP, findings=[finding], notes=[MARKUP])
    ui.run.manifest.pods[0] = msgspec.structs.replace(ui.run.manifest.pods[0], pod=MARKUP, message=MARKUP)
    query = "?pods=%3Cimg&%3Cimg=%22%3E%3Cimg"
    for path in (
        "",
        f"/workloads/job/llama{query}",
        "/runs",
        "/runs/first",
        "/compare?before=%3Cimg+src=x&after=b",
        "/runs/%3Cimg%20src=x",
    ):
        page = ui.ask(ui.home + path).text
        assert page.count("<img") == 1 and "&lt;img src=x" in page, path


def test_only_listed_files_are_served_and_none_can_run(ui):
    for path in "a.svg", "a.html", "a.js", "../outside":
        add_file(ui.run, path, b"<script>")
    ui.run.store[ui.run.location.key("plan.json")] = b"{}"
    assert [ui.ask(f"{ui.files}/{path}").status for path in ("plan.json", "..%2Foutside")] == [404, 404]
    kinds = {}
    for path in "a.svg", "a.html", "a.js", "report.html":
        response = ui.ask(f"{ui.files}/{path}")
        assert response.body == ui.run.store[ui.run.location.key(path)]
        assert response.headers["Content-Security-Policy"].startswith("sandbox allow-downloads; default-src 'none';")
        kinds[path] = response.headers.get_content_type(), response.headers.get_content_disposition()
    download = "application/octet-stream", "attachment"
    assert list(kinds.values()) == [("image/svg+xml", "inline"), download, download, ("text/html", "inline")]


def test_a_changed_file_never_arrives_whole(ui):
    add_file(ui.run, "small", b"abc")
    ui.run.store[ui.run.location.key("small")] = b"abd"
    assert "checksum" in ui.ask(f"{ui.files}/small").text
    ui.run.store[key] = ui.run.store[key := ui.run.location.key(TRACE)][:-1] + b"?"
    with pytest.raises(IncompleteRead):
        ui.ask(f"{ui.files}/{TRACE}")


def test_a_file_is_passed_on_before_all_of_it_is_read(ui):
    add_file(ui.run, "large", b"abc")
    heard = Event()

    ui.ask(f"{ui.files}/large")  # the manifest is read before the bucket becomes slow

    def stream(_):
        yield from (b"a", b"b")
        assert heard.wait(20)
        yield b"c"

    ui.run.store.stream = stream
    with closing(HTTPConnection(ui.host, timeout=10)) as connection:
        connection.request("GET", f"{ui.files}/large")
        response = connection.getresponse()
        assert response.read(1) == b"a"
        heard.set()
        assert response.read() == b"bc"


def test_a_merge_that_cannot_be_made_gets_a_sentence(ui, monkeypatch):
    merged = f"{ui.home}/runs/first/merged"
    assert ui.ask(merged, "ranks=0,2").body[:2] == b"\x1f\x8b"
    assert "Write it like 0,3-5" in ui.ask(merged, "ranks=all").text
    monkeypatch.setattr(run_store, "MERGE_BYTES", 10)
    assert "Choose fewer ranks" in ui.ask(merged, "ranks=0-2").text


def test_the_verdict_waits_for_no_bucket(ui, monkeypatch):
    answered = Event()

    def refuse(*_):
        answered.wait(20)
        raise UserError("No key.")

    monkeypatch.setattr(run_store, "run_of", refuse)
    monkeypatch.setattr(pages, "BUCKET_SECONDS", 0.01)
    ui.cluster.sessions["first"]["status"]["verdict"] = "rank 1 is slow"
    assert re.search('data-refresh="1".*rank 1 is slow.*Reading the', ui.ask(f"{ui.home}/runs/first").text, re.DOTALL)
    answered.set()
    monkeypatch.setattr(pages, "BUCKET_SECONDS", 20)
    assert re.search('data-refresh="0".*rank 1 is slow.*No key', ui.ask(f"{ui.home}/runs/first").text, re.DOTALL)


@pytest.mark.parametrize(
    ("change", "path", "sentence"),
    [
        ({"failure": Unreachable("No usable answer.")}, "", "No usable answer."),
        ({"failure": KeyError("secret")}, "", "a fault in Rankscope (KeyError)"),
        ({"installed": False}, "", "Rankscope is not installed"),
        ({"allowed": False}, "", "You may not create ProfileSessions in ml"),
        ({"pods": []}, "", "No training job runs in ml"),
        ({}, "x", "The cluster has no namespace mlx"),
        ({}, "_X", "cannot be a namespace"),
        ({"pods": []}, "/workloads/job/llama", "There is no Job llama in ml now"),
        ({"pods": []}, "/workloads/job/llama", "/runs/first"),
        ({}, "/runs/frist", "Did you mean first?"),
        ({}, "/compare", "and there are none"),
        ({}, "/compare?run=a&run=b&run=c", "a comparison takes two"),
        ({}, "/elsewhere", "no such page"),
    ],
)
def test_trouble_gets_a_page_with_a_sentence(ui, change, path, sentence):
    vars(ui.cluster).update(change)
    page = html.unescape(ui.ask(ui.home + path).text)
    assert sentence in page and 'name="namespace"' in page


def test_pages_stay_small_with_1000_pods_and_200_runs(ui):
    ui.cluster.pods = [pod(f"llama-{number}") for number in range(1000)]
    ui.cluster.sessions |= {f"run-{number}": session(f"run-{number}", stepMicros=9) for number in range(199)}
    for path, total in ("", "All 200 runs"), ("/workloads/job/llama", "1 to 20 of 1,000"), ("/runs", "1 to 50 of 200"):
        page = ui.ask(ui.home + path).text
        assert total in page and len(page) < 60_000
    assert 'id="pod/llama-999"' in ui.ask(f"{ui.home}/workloads/job/llama?pods=999").text


def test_the_browser_is_given_a_private_file_and_not_the_token(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with server._signpost("http://127.0.0.1:1/token/") as address:
        file = Path(urlsplit(address).path)
        assert (stat.S_IMODE(file.stat().st_mode), "url=http://127.0.0.1:1/token/" in file.read_text()) == (0o600, True)
    assert not file.exists()


def test_a_start_that_cannot_work_gets_a_sentence(rankscope):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another program has it" in rankscope("ui", "--port", taken.getsockname()[1]).stderr
    assert "There is no kubeconfig" in rankscope("ui").stderr
    assert rankscope("ui", "--perfetto", "javascript:alert(1)").returncode == 2


def test_a_folder_that_cannot_be_shown_gets_a_sentence(rankscope, tmp_path):
    assert "There is no folder" in rankscope("ui", tmp_path / "absent").stderr
    assert "needs no cluster" in rankscope("ui", tmp_path, "-n", "ml").stderr


@pytest.mark.parametrize(
    ("status", "said"), [(None, "No job has been watched"), ("{", "Cannot read"), ("[]", "Watched jobs")]
)
def test_an_empty_or_damaged_folder_has_every_page(tmp_path, status, said):
    if status:
        (tmp_path / "watch.json").write_text(status)
    site = Site(OutFolder(tmp_path), RunStore(None), "http://127.0.0.1")
    with serving(site) as host:
        paths = "", "/incidents", "/nodes", "/runs", "/compare", "/workloads/job/train"
        shown = [urlopen(f"http://{host}{site.home('local')}{path}").read().decode() for path in paths]
        for path in "/incidents/..%2F..", "/runs/..%2Fx", "/runs/a/b", "/everywhere":
            with pytest.raises(HTTPError, match="404"):
                urlopen(f"http://{host}{site.home('local')}{path}")
    assert said in shown[0] and not any("Namespace" in page or "bucket" in page for page in shown)
