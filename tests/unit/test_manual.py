import os
import re
import shutil
import subprocess
import sys

import pytest

from rankscope.api.status import Reason
from tests.manual import PAGES, ROOT, blocks


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_is_listed_and_every_page_that_a_message_names_exists():
    lists = (ROOT / "README.md").read_text() + (ROOT / "docs/collectors/README.md").read_text()
    assert [
        page for page in PAGES[1:] if f"({page})" not in lists and f"({page.rpartition('/')[2]})" not in lists
    ] == []
    sources = [file for folder in ("core", "operator", "sidecar", "cli") for file in (ROOT / folder).rglob("*.py")]
    assert {name for file in sources for name in re.findall(r"docs/[-\w/]+\.md", file.read_text())} <= set(PAGES)


def test_every_reason_for_trouble_is_explained():
    going_well = {Reason.CAPTURING, Reason.UPLOADING, Reason.SUCCEEDED, Reason.CHECKING, Reason.CHECKED}
    page = (ROOT / "docs/troubleshooting.md").read_text()
    assert [reason for reason in set(Reason) - going_well if f"`{reason}`" not in page] == []


TRY_THE_COLLECTOR = """
import asyncio
from rankscope_cli.main import main
from rankscope_sidecar.run.executor import find_collector
from tests.unit.sidecar.collecting import Collecting

run = Collecting("loadAverage")
asyncio.run(find_collector("loadAverage")(run.capture))
print(run.stored)
main()
"""


def test_a_collector_added_as_contributing_says_runs_and_has_its_flags(tmp_path):
    for package in "core/rankscope", "sidecar/rankscope_sidecar":
        shutil.copytree(ROOT / package, tmp_path / package)
    page = (ROOT / "CONTRIBUTING.md").read_text()
    for file, code in zip(
        re.findall(r"`(\S+/load_average.py)`", page), blocks("CONTRIBUTING.md", "python"), strict=True
    ):
        (tmp_path / file).write_text(code)
    listing = tmp_path / "core/rankscope/api/collectors/__init__.py"
    field = re.search(r"`(load_average: .*?)`", page)[1]
    text = listing.read_text().replace("    def chosen", f'    {field}\n    """The load."""\n\n    def chosen')
    listing.write_text(f"from rankscope.api.collectors.load_average import LoadAverage\n{text}")

    path = os.pathsep.join(map(str, (tmp_path / "core", tmp_path / "sidecar", ROOT)))
    command = [sys.executable, "-c", TRY_THE_COLLECTOR, "capture", "job/x", "--load-average-name=a.txt", "--dry-run"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert re.match(r"\{'loadavg.txt': b'\(\d", done.stdout) and "loadAverage:\n      name: a.txt" in done.stdout, (
        done.stderr
    )
