"""report.html in real Chromium."""

import pytest

from rankscope.report import render
from tests.e2e import chromium
from tests.unit.core.report.test_report import MARKUP, job, page_full_of

browser, pytestmark = chromium.browser, chromium.needed


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and afterwards checks that it asked for nothing and broke no rule of its own policy."""
    file = tmp_path / "report.html"
    requests, complaints, pages = [], [], []

    def open_page(html, width=1200, scripts=True):
        file.write_text(html, "utf-8")
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, java_script_enabled=scripts))
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert (set(requests), complaints) == ({file.as_uri()}, [])


@pytest.mark.parametrize(("size", "slow"), [(4, [3]), (128, [40, 41, 97]), (8192, [5001])])
def test_the_verdict_and_the_stragglers_are_on_the_first_screen_without_scripts(visit, tmp_path, size, slow):
    analysis, ranks = job(size, slow)
    page = visit(render("ml/slow-step", analysis, ranks, [rank.file for rank in ranks]), scripts=False)
    page.screenshot(path=tmp_path / "report.png", full_page=True)

    assert page.text_content("#verdict") == analysis.verdict
    assert sorted(int(text.split()[2]) for text in page.locator(".straggler th").all_inner_texts()) == slow
    hot = page.locator("#map rect.more5" if size > 16 else "td.more5")
    assert hot.count() == len(slow)
    box = hot.first.bounding_box()
    assert box["width"] >= 3 and box["y"] < 900


def test_the_style_sheet_passes_the_policy_and_fits_a_phone(visit):
    page = visit(render("run", *job(128, [3])), width=400)
    assert page.eval_on_selector("td.more5", "cell => getComputedStyle(cell).backgroundColor") == "rgb(158, 21, 25)"
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_every_rank_can_be_looked_up(visit):
    page = visit(render("run", *job(128)))
    page.click("text=Every rank")
    assert "rank 77 (pod llama-9, node gpu-9)" in page.inner_text("#ranks pre")


def test_markup_in_names_is_shown_as_text(visit):
    page = visit(page_full_of(MARKUP))
    assert page.text_content("#verdict") == MARKUP
    assert page.locator("img, script").count() == 0
    assert page.eval_on_selector_all("a", "links => links.map(link => link.protocol)") == ["file:", "file:"]
