"""docs/reference/python.md, run as a notebook against a real job."""

import json

import nbclient
import nbformat
import pytest

from rankscope import Client, UserError, open_run
from tests.e2e.tenant import QUICK
from tests.manual import blocks


@pytest.fixture
def client(tenant, rankscope, monkeypatch):
    for name, value in rankscope.env.items():
        monkeypatch.setenv(name, value)
    return Client(tenant.name)


@pytest.mark.long
def test_the_examples_run_in_a_notebook_and_a_result_shows_its_report(tenant, client, tmp_path, capfd):
    tenant.await_training(*tenant.job("llama", pods=1, ranks=2, env={"SLOW_RANK": "1"}))
    first = client.capture("job/llama", spec={"window": QUICK}, duration=2, name="first")
    assert first.verdict.startswith("rank 1 ") and first.findings[0].cause == "DataLoading"
    assert open_run(first.status.url).verdict == first.verdict
    for folder in "run", "last-week":
        client.open_run("first").download(tmp_path / folder)
    assert set(first.to_pandas()["rank"]) == {0, 1} and capfd.readouterr() == ("", "")

    examples = [code.replace('"ml"', json.dumps(tenant.name)) for code in blocks("docs/reference/python.md", "python")]
    cells = [nbformat.v4.new_code_cell(code) for code in [*examples, "result", "run", "change", "session"]]
    notebook = nbclient.execute(nbformat.v4.new_notebook(cells=cells), cwd=str(tmp_path), timeout=90)

    printed = ["".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells[: len(examples)]]
    assert printed[0].startswith(first.verdict) and printed[1].startswith(first.verdict)
    assert printed[2].startswith("no regression") and printed[3].startswith("Succeeded rank 1 ")
    for cell in notebook.cells[len(examples) :]:
        [shown] = cell.outputs
        assert shown.data["text/html"].startswith("<iframe sandbox srcdoc=")
    assert len(client.sessions()) == 2 and (tmp_path / "llama/rank-1.json.gz").is_file()


def test_what_goes_wrong_is_raised_with_its_cause(tenant, client):
    tenant.await_training(*tenant.job("llama", pods=1, ranks=1))
    with pytest.raises(UserError, match="job/llama"):
        client.capture("job/lama")
    with pytest.raises(UserError, match="steps"):
        client.capture("job/llama", steps=-1)
    with pytest.raises(UserError, match="absent"):
        client.session("absent")

    waiting = client.capture("job/llama", spec={"window": {"delay": "1h"}, "target": {"timeout": "2h"}}, wait=False)
    with pytest.raises(TimeoutError, match="Pending"):
        waiting.wait(timeout=0.1)
    with pytest.raises(UserError, match="Pending"):
        waiting.open_run()
    assert waiting.verdict is None and "Pending" in waiting._repr_html_()
