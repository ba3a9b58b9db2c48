"""How soon the page is drawn for a large fleet and a large job: python -m bench.page [--pictures DIR]

The server and Chromium are real. The watch's own code has written the status and the files, from simulated pulses
(tests/fakes/crowd.py). The API server and the bucket are in memory, so their time is left out. A page counts as drawn
once it has loaded and Chromium has begun the frame after that. The first visit also reads and parses the stored files,
and is drawn without the pods and their buttons, which are listed meanwhile. The later ones have those.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from playwright.sync_api import Page, sync_playwright

from rankscope.client.fetch import keys
from rankscope_cli.ui.run_store import RunStore
from rankscope_cli.ui.site import Site
from tests.e2e.chromium import CHROMIUM
from tests.unit.cli import fleets
from tests.unit.cli.page import Cluster, pod, serving
from tests.unit.core.client.test_download import Bucket

TARGET_SECONDS, VISITS = 1.0, 5
_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextmanager
def page_of(jobs: dict[str, int], make, *arguments) -> Iterator[str]:
    bucket, cluster = Bucket({}), Cluster()
    cluster.held.sessions, cluster.held.watches = {}, [make(bucket, *arguments)]
    cluster.held.pods = [pod(f"{job}-{at}", job=job) for job, pods in jobs.items() for at in range(pods)]
    site = Site(cluster, RunStore(None), "http://127.0.0.1")
    with patch.object(keys, "open_store", lambda *_: bucket), serving(site) as host:
        yield f"http://{host}{site.home('ml')}"


def seconds_to_draw(page: Page, url: str, shown: str) -> float:
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(url)
    page.locator(shown).first.wait_for()
    page.evaluate(_NEXT_FRAME)
    return round(time.perf_counter() - began, 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--pods", type=int, default=16384, help="of the large job, and of the many in all")
    parser.add_argument("--pictures", type=Path, help="gets a screenshot of each page")
    given, worst = parser.parse_args(), 0.0
    last = f"#jobs-pages:has-text('of {given.jobs:,}')"
    fleet = {
        "fleet": ("", last),
        "fleet-by-goodput": ("?jobs-sort=goodput", last),
        "incidents": ("/incidents", "#incident-table"),
        "nodes": ("/nodes", "article"),
    }
    job = {"job": ("/workloads/job/frontier", "#lane-ranks canvas")}
    each = given.pods // given.jobs
    many = {f"job-{at:04}": each for at in range(given.jobs)}, fleets.many_jobs, given.jobs, each
    for simulated, paths in (many, fleet), (({"frontier": given.pods}, fleets.one_large_job, given.pods), job):
        with page_of(*simulated) as home, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=os.geteuid() != 0)
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            for name, (path, shown) in paths.items():
                first = seconds_to_draw(page, home + path, shown)
                page.locator("#listing").wait_for(state="detached")
                later = [seconds_to_draw(page, home + path, shown) for _ in range(VISITS)]
                print(json.dumps({"page": name, "firstSeconds": first, "laterSeconds": statistics.median(later)}))
                worst = max(worst, first, *later)
                if given.pictures:
                    given.pictures.mkdir(parents=True, exist_ok=True)
                    page.screenshot(path=given.pictures / f"{name}.png", full_page=True)
    return int(worst > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
