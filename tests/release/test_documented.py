"""The names that the release's manual shows still work. Every other name is free to change."""

import inspect
import re
import shutil

import pytest

import rankscope
from rankscope_sandbox.cluster import Sandbox
from tests.release.source import ROOT, STORED, released

RESULT = "verdict notes findings comparison to_html save_report to_pandas"
FINDING = "type message evidence next_step share cause reason where rank pod node"
MEMBERS = {
    rankscope: "analyze open_run compare Client UserError",
    rankscope.Diagnosis: RESULT,
    rankscope.Difference: RESULT,
    rankscope.Run: f"{RESULT} manifest download",
    rankscope.Finding: FINDING,
    rankscope.Client: "capture session sessions",
    rankscope.Session: "name phase message verdict findings status wait delete open_run to_pandas",
    Sandbox: "kubectl stop start container_pid logs",
}
KEYWORDS = {
    rankscope.analyze: "baseline jobs",
    rankscope.Client: "context kubeconfig endpoint",
    rankscope.Client.capture: "steps duration collectors baseline wait selector name spec",
    rankscope.Session.wait: "timeout",
    Sandbox: "values",
    Sandbox.kubectl: "stdin",
}


def manual(*pages):
    paths = [released() / "docs" / page for page in pages] or (released() / "docs").rglob("*.md")
    return "\n".join(path.read_text() for path in paths)


def test_the_members_and_the_keywords_of_the_python_api():
    shown = set(re.findall(r"\w+", manual("python.md", "sandbox.md")))
    assert {name for names in (*MEMBERS.values(), *KEYWORDS.values()) for name in names.split()} <= shown
    for owner, names in MEMBERS.items():
        assert [name for name in names.split() if not hasattr(owner, name)] == [], owner
    for function, names in KEYWORDS.items():
        assert set(names.split()) <= inspect.signature(function).parameters.keys(), function


def test_the_python_examples_that_need_no_cluster(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder in "run", "last-week":
        shutil.copytree(STORED / "probe/run", folder)
    examples = re.findall(r"```python\n(.*?)```", manual("python.md").partition("## Client")[0], re.DOTALL)
    assert len(examples) == 3

    exec("\n".join(examples), variables := {})
    assert variables["run"].verdict in capsys.readouterr().out
    assert (tmp_path / "report.html").is_file() and (variables["folder"] / "rank-1.json.gz").is_file()
    assert {"rank", "step", "pod", "node", "start", "step_us"} <= set(variables["steps"])
    assert {"kind", "name", "before_us", "after_us", "change_us"} <= set(variables["change"].to_pandas())


@pytest.mark.parametrize(
    ("shown", "defined", "folders"),
    [
        (r"rankscope\.dev/([a-z-]+)(?![\w-])", r"(?:\{GROUP\}|rankscope\.dev)/([a-z-]+)", ["core", "operator"]),
        (r"`(rankscope_\w+?)(?:_total)?[`{]", r'"(rankscope_\w+)"', ["operator"]),
        (r"RANKSCOPE_\w+", r"RANKSCOPE_\w+", ["core", "operator", "sidecar", "cli"]),
    ],
    ids=["labels and annotations", "metrics", "variables"],
)
def test_the_names_that_users_type(shown, defined, folders):
    def defined_in(root):
        sources = (path for folder in folders for path in (root / folder).rglob("*.py"))
        return {name for path in sources for name in re.findall(defined, path.read_text())}

    promised = set(re.findall(shown, manual())) & defined_in(released())
    assert promised and promised - defined_in(ROOT) == set()
