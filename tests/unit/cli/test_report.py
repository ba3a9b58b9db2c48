"""rankscope report, on what a watch has stored."""

import json

import pytest

import rankscope as api
from rankscope.records.frame import Frame
from tests.unit.core.watch.lives import LOOKS, SETS_UP, Life

MARKUP = "<b>a|b</b>*[x](y)\x1b[2J"


@pytest.fixture(scope="module")
def files():
    life = Life().does("Queued", 10).runs().does("Starting", 40, SETS_UP).trains(200)
    life.does("Evaluating", 20, (*LOOKS[:2], Frame(MARKUP, "/app/train.py", 3)), no_grad=True).trains(120).finishes()
    life.close()
    return {name: body for (_, name), body in life.bucket.files.items()}


@pytest.fixture
def out(files, tmp_path):
    (tmp_path / "out").mkdir()
    for name, body in files.items():
        (tmp_path / "out" / name).write_bytes(body)
    return tmp_path / "out"


@pytest.mark.parametrize("place", ["out", "out/", "./out", "out/job.json", "out/report.html"])
def test_the_text_has_the_goodput_and_the_largest_loss_with_its_line_and_its_money(rankscope, out, place):
    done = rankscope("report", place)
    assert done.returncode == 0 and "Goodput 53%: 80 s of its 2.5 min" in done.stdout
    row = next(line for line in done.stdout.splitlines() if "USD" in line and "starting" in line)
    assert row.split()[:6] == ["26.7%", "40", "s", "0.09", "0.18", "USD"] and "read_index (train.py:10)" in row


def test_json_is_the_stored_file_and_another_price_counts_the_money_anew(rankscope, out):
    assert json.loads(rankscope("report", out, "--json").stdout) == json.loads((out / "job.json").read_text())
    priced = json.loads(rankscope("report", out, "--json", "--gpu-hour-price=90", "--currency=EUR").stdout)
    assert (priced["price"]["currency"], priced["losses"][0]["money"]) == ("EUR", pytest.approx(8, abs=0.05))


def test_a_function_s_name_stays_text(rankscope, out):
    text, markdown = (rankscope("report", out, *flags).stdout for flags in ((), ("--markdown",)))
    assert "\x1b" not in text + markdown and r"\<b\>a\|b\</b\>\*\[x\](y)" in markdown
    page = (out / "report.html").read_text()
    assert "&lt;b&gt;a|b" in page and "<b>a|b" not in page and "<script" not in page and "part-Evaluating" in page


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda body: body[:200], "is damaged"),
        (lambda body: b"", "is damaged"),
        (lambda body: b"[]", "is not a job's ledger"),
        (lambda body: body.decode().encode("utf-16"), "not UTF-8"),
        (lambda body: body.replace(b'"formatVersion": 1', b'"formatVersion": 2'), "later release"),
        (lambda body: body + b" " * (9 << 20), "larger than 8 MiB"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(rankscope, out, change, cause):
    (out / "job.json").write_bytes(change((out / "job.json").read_bytes()))
    done = rankscope("report", out)
    assert done.returncode == 1 and cause in done.stderr


def test_a_file_that_an_editor_or_a_later_release_has_saved_reads_as_well(rankscope, out):
    stored = json.loads((out / "job.json").read_text())
    stored |= {"more": 1, "state": "Archived", "time": stored["time"] | {"Napping": 1}}
    (out / "job.json").write_bytes(json.dumps(stored, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    assert "Napping" in rankscope("report", out).stdout


def test_a_folder_with_no_ledger_says_what_writes_one(rankscope, tmp_path):
    done = rankscope("report", tmp_path)
    assert done.returncode == 1 and "rankscope run --watch" in done.stderr


def test_python_reads_a_job_and_sums_several_by_their_gpu_hours(out):
    job = api.open_job(out)
    assert job.verdict.startswith("Goodput 53%") and job.to_pandas().set_index("part").seconds["Evaluating"] == 20
    other = job.model_copy(update={"namespace": "vision"})
    ml, vision = api.sum_jobs([job, job, other])
    assert (ml.namespace, ml.jobs, vision.jobs, ml.goodput) == ("ml", 2, 1, pytest.approx(80 / 140, abs=0.01))
    assert ml.money_lost == {"USD": pytest.approx(2 * 60 * 8 / 3600 * 2, rel=0.02)}


def test_roles_and_the_iteration_have_a_table_each(rankscope, out):
    assert "Roles" not in rankscope("report", out).stdout
    roles = [
        {"name": "trainer", "kind": "trainer", "ranks": 4, "idleShare": 0.7, "axes": {"dp": 2, "tp": 2}},
        {"name": "Sampler", "kind": "rollout", "ranks": 2, "where": {"function": "answer", "file": "rl.py", "line": 9}},
    ]
    iteration = {"seconds": 2, "generation": 0.7, "training": 0.2, "weightSync": 0.1}
    stored = json.loads((out / "job.json").read_text()) | {"roles": roles, "iteration": iteration}
    (out / "job.json").write_text(json.dumps(stored))
    rows = {" ".join(line.split()) for line in rankscope("report", out).stdout.splitlines()}
    assert {"trainer trainer 4 70% dp 2, tp 2", "Sampler rollout 2 answer (rl.py:9)", "Weight sync 200 ms 10%"} <= rows
