import re

from rankscope import thresholds
from rankscope.api import reference
from tests.manual import ROOT

NAMES = {name for name in vars(thresholds) if name.isupper()}


def test_each_threshold_is_in_the_manual_with_its_value_unit_and_reason():
    table = reference.tables((ROOT / "charts/rankscope/values.yaml").read_text())["thresholds"]
    assert set(re.findall(r"^\| `(\w+)` \| \d.* \| \w.*\. \|$", table, re.MULTILINE)) == NAMES
    assert "| `STRAGGLER_ON_GPUS` | 4% of a step |" in table and "| `NEW_NORMAL_SECONDS` | 1,800 s |" in table


def test_each_threshold_decides_something():
    sources = (path.read_text() for folder in ("core", "sidecar", "cli") for path in (ROOT / folder).rglob("*.py"))
    assert {name for source in sources for name in re.findall(r"\bthresholds\.([A-Z]\w+)", source)} == NAMES
