"""The GitHub workflow cannot run here, so check what can be checked without running it."""

import re
import subprocess
from pathlib import Path

from rankscope_sandbox.tools import ensure_tools

ROOT = Path(__file__).parents[2]
WORKFLOW = ROOT / ".github/workflows/ci.yaml"


def test_actionlint_accepts_the_workflow():
    actionlint = ensure_tools(extra=["actionlint"]) / "actionlint"
    result = subprocess.run([actionlint, WORKFLOW], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_file_that_the_workflow_names_exists():
    text = WORKFLOW.read_text()
    for image in ("operator", "sidecar"):
        named = set(re.findall(r"(?:\.github|charts|examples|images)/[\w./]+", text.replace("$image", image)))
        assert f"images/{image}/Dockerfile" in named
        assert [path for path in named if not (ROOT / path).exists()] == []
