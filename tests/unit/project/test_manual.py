import os
import re
import shutil
import subprocess
import sys

import pytest

from rankscope.api.status import Reason
from tests.manual import PAGES, ROOT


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
    index = (ROOT / "docs/README.md").read_text()
    assert [page for page in PAGES if page.count("/") > 1 and f"({page.removeprefix('docs/')})" not in index] == []
    sources = [
        file for folder in ("core", "operator", "sidecar", "cli", "sandbox") for file in (ROOT / folder).rglob("*.py")
    ]
    assert {name for file in sources for name in re.findall(r"docs/[-\w/]+\.md", file.read_text())} <= set(PAGES)


def test_every_reason_for_trouble_is_explained():
    going_well = {Reason.CAPTURING, Reason.UPLOADING, Reason.SUCCEEDED, Reason.CHECKING, Reason.CHECKED}
    page = (ROOT / "docs/guides/troubleshooting.md").read_text()
    assert [reason for reason in set(Reason) - going_well if f"`{reason}`" not in page] == []


def write_as_told(folder, name):
    """Each of CONTRIBUTING's Python blocks follows the path of its file."""
    page = (ROOT / "CONTRIBUTING.md").read_text()
    files = re.findall(rf"`(\S+{name}.py)`.*?```python\n(.*?)```", page, re.DOTALL)
    assert len(files) == 2
    for file, code in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(code)


def test_a_rule_added_as_contributing_says_passes_its_test(tmp_path):
    shutil.copytree(ROOT / "core/rankscope", tmp_path / "core/rankscope")
    write_as_told(tmp_path, "optimizer_bound")
    listing = tmp_path / "core/rankscope/diagnosis/rules/__init__.py"
    command = [sys.executable, "-P", "-m", "pytest", tmp_path / "tests/unit/core/diagnosis/test_optimizer_bound.py"]
    env = os.environ | {"PYTHONPATH": f"{tmp_path / 'core'}{os.pathsep}{ROOT}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 failed" in subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True).stdout

    listing.write_text(f"{listing.read_text()}from . import optimizer_bound\nRULES.append(optimizer_bound.find)\n")
    assert "1 passed" in subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True).stdout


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
    write_as_told(tmp_path, "load_average")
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
