"""What the page's scripts do in real Chromium, over a simulated night and a real folder. It needs no cluster."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from bench.page import page_of
from bench.watch.running import Watched
from tests.e2e import chromium
from tests.e2e.launcher import torchrun
from tests.unit.cli import fleets
from tests.waiting import eventually

browser, pytestmark = chromium.browser, chromium.needed
expect.set_options(timeout=60_000)

PIXEL = """(canvas, [x, y]) => [...canvas.getContext("2d").getImageData(x, y, 1, 1).data]"""


@pytest.fixture(scope="module")
def night():
    watches = []
    with page_of({}, lambda bucket: watches.append(fleets.a_night(bucket)) or watches[0]) as home:
        yield home, watches[0]["status"]


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1200, "height": 600}, timezone_id="Asia/Kolkata")
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: urlsplit(request.url).hostname == "127.0.0.1" or errors.append(request.url))
    yield page
    context.close()
    assert errors == []


def query(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.evaluate("location.href")).query).items()}


def names(page):
    return page.locator("#job-table td.name > a")


def test_sorting_and_filtering_stay_in_the_page_and_in_the_address(night, page):
    page.goto(night[0])
    page.evaluate("window.notReloaded = true")
    page.locator("#job-table").get_by_role("link", name="Job", exact=True).click()
    expect(names(page)).to_have_text(["bert", "llama", "vision"])
    page.keyboard.press("/")
    page.keyboard.type("decode")
    expect(names(page)).to_have_text(["vision"])
    assert page.evaluate("window.notReloaded") and query(page) == {"jobs-sort": "name", "jobs": "decode"}
    page.reload()
    expect(names(page)).to_have_text(["vision"])


def test_an_update_that_moves_the_rows_keeps_the_selection_the_focus_and_the_scroll_position(night, page):
    home, status = night
    page.clock.install()
    page.goto(home)
    first, second, _ = names(page).all_inner_texts()
    names(page).nth(1).focus()
    page.locator("#job-table td.long").nth(1).evaluate(
        "cell => getSelection().selectAllChildren(cell.lastElementChild)"
    )
    page.evaluate("scrollTo(0, 150)")
    selected = page.evaluate("getSelection().toString()")
    next(job for job in status["jobs"] if job["workload"]["name"] == second)["loss"]["share"] = 0.99
    page.clock.fast_forward(10_000)
    expect(names(page)).to_have_text([second, first, "bert"])
    expect(names(page).first).to_be_focused()
    assert selected and page.evaluate("[getSelection().toString(), scrollY]") == [selected, 150]


def test_from_the_keyboard_to_a_ticket_with_times_in_the_browsers_zone(night, page):
    page.goto(night[0])
    page.keyboard.type("gi")
    page.wait_for_url("**/incidents")
    page.get_by_label("Filter by type").select_option("Crash")
    expect(page.locator("#incident-table tbody tr")).to_have_count(1)
    time = page.locator("#incident-table time")
    assert (int(time.inner_text()[-5:-3]) - int(time.get_attribute("datetime")[14:16])) % 60 == 30
    page.locator("h1").click()
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Copy as Markdown").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith("# Crash in job/llama")


def test_the_lanes_share_their_axis_with_hover_zoom_and_a_range(night, page):
    page.set_viewport_size({"width": 1200, "height": 1600})
    page.goto(f"{night[0]}/workloads/job/llama")
    expect(page.locator("#timeline .u-over")).to_have_count(6)
    boxes = [lane.bounding_box() for lane in page.locator("#timeline .u-over").all()]
    assert len({(box["x"], box["width"]) for box in boxes}) == 1
    life, ranks = json.loads(page.get_attribute("#timeline", "data-life")), boxes[3]
    start, end, _, link = life["incidents"][-1]

    def x_of(time):
        return ranks["x"] + ranks["width"] * (time - life["since"]) / (life["until"] - life["since"])

    x, y = x_of((start + end) / 2), ranks["y"] + ranks["height"] * 19.5 / 32
    page.mouse.move(x, y)
    expect(page.locator("#readout")).to_contain_text("Rank 19 on gpu-2 is 32% of a step late")
    canvas = page.locator("#lane-ranks canvas")
    corner = canvas.bounding_box()
    late, on_time = (canvas.evaluate(PIXEL, [x - corner["x"], y - corner["y"] + dy]) for dy in (0, 26))
    assert late[0] > late[2] + 80 and abs(on_time[0] - on_time[2]) < 10

    crashed, _, row, _ = min(life["heat"]["blamed"])
    page.mouse.move(x_of(crashed) + 1, ranks["y"] + ranks["height"] * (row + 0.5) / 32)
    expect(page.locator("#readout")).to_contain_text("rank 5: an incident names it")

    page.mouse.move(x_of(start), y)
    page.mouse.down()
    page.mouse.move(x_of(end), y, steps=4)
    page.mouse.up()
    assert (float(query(page)["from"]), float(query(page)["to"])) == pytest.approx((start, end), abs=15)
    page.reload()
    page.locator("#timeline").press("-")
    assert float(query(page)["to"]) - float(query(page)["from"]) == pytest.approx(2 * (end - start), abs=40)
    page.locator("#lane-events .u-over").click(position={"x": ranks["width"] / 2, "y": 8})
    page.wait_for_url(f"**{link}")
    page.go_back()
    page.get_by_role("button", name="15 min").click()
    assert query(page) == {"last": "900"}


@pytest.mark.parametrize("path", ["", "/incidents", "/nodes", "/workloads/job/llama", "/runs", "/compare"])
def test_each_page_fits_a_phone_and_goes_dark(night, page, path):
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(night[0] + path)
    paper = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(f"[document.documentElement.scrollWidth, {paper}]") == [340, "rgb(20, 24, 31)"]
    page.get_by_label("Colours").select_option("light")
    page.reload()
    assert page.evaluate(paper) == "rgb(255, 255, 255)"


def test_a_watched_command_has_the_same_page_while_it_runs(page, tmp_path):
    run = Watched(tmp_path, "job", torchrun(2), ["--watch"], "out", SLOW_RANK="1")
    try:
        run.await_text(f"rankscope ui {tmp_path / 'out'}")
        command = [Path(sys.executable).with_name("rankscope"), "ui", tmp_path / "out", "--no-open"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                page.goto(server.stdout.readline())
                eventually(lambda: any(one.get("explainedAt") for one in run.incidents), "a captured incident", 180)
                names(page).click()
                expect(page.locator("#lane-ranks canvas")).to_be_visible()
                page.locator("#incident-table a[data-opens]").first.click()
                expect(page.locator("#line")).to_contain_text("__getitem__")
                page.locator("#capture").click()
                with page.expect_download() as download:
                    page.locator("#files a[href$='.trace.json.gz']").last.click()
                assert download.value.path().read_bytes()[:2] == b"\x1f\x8b"
            finally:
                page.goto("about:blank")
                server.send_signal(signal.SIGINT)
        assert server.returncode == 0
    finally:
        run.kill()
