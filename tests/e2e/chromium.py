"""Real Chromium, which can reach loopback and nothing else."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needed = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH; install the package chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # Chromium refuses to use its sandbox as root. Its own background requests find no host.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=os.geteuid() != 0, args=[rules])
