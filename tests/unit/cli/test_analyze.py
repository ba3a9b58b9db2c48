import json
import re
from pathlib import Path

import pytest

from rankscope.client.fetch.folder import fetch_run
from rankscope.client.fetch.merge import choose_tracks, merge, merged_path
from rankscope.diagnosis.gate import judge
from rankscope.records.analysis import Profile
from rankscope.records.summary import Phases
from tests.shared import TRACES, needs_traces
from tests.unit.cli.runs import remote, slow_job, trace


def write(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def answer(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_json_names_the_straggler(rankscope):
    write({f"job/rank-{rank}.json": data for rank, data in enumerate(slow_job())})
    found = answer(rankscope("analyze", "job", "job/rank-0.json", "--json", "--report=out/report.html", "--jobs=2"))
    assert [sum(rank.pop("phases").values()) for rank in found["ranks"]] == [found["stepMicros"]] * len(found["ranks"])
    assert found["ranks"] == [
        {"rank": rank, "file": f"job/rank-{rank}.json", "steps": 10, "device": None, "damage": []} for rank in range(3)
    ]
    [finding] = found["findings"]
    assert found["verdict"] == f"{finding.pop('message')}. {finding.pop('nextStep')}" and finding.pop("evidence")
    released = {"type": "Straggler", "rank": 1, "cause": "DataLoading"}
    assert finding == released | {"share": 0.469} | dict.fromkeys(("reason", "where", "pod", "node"))
    assert 'href="./../job/rank-1.json"' in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("names", "ranks", "inferred"),
    [
        (["a.rank3.json", "b_rank-12.json"], [3, 12], False),
        (["rank1/trace.json", "worker4.17.pt.trace.json"], [1, 4], False),
        (["worker-0_9.json", "worker-0_10.json"], [0, 1], True),
        (["rank0.json", "local_rank0.json"], [0, 1], True),
    ],
)
def test_ranks_come_from_names_or_from_the_order(rankscope, names, ranks, inferred):
    write(dict.fromkeys(names, trace()))
    found = answer(rankscope("analyze", ".", "--json", "--jobs=1"))
    assert [(one["file"], one["rank"]) for one in found["ranks"]] == list(zip(names, ranks, strict=True))
    assert any("inferred from the files' order" in note for note in found["notes"]) == inferred


def test_of_two_windows_of_a_rank_the_latest_is_diagnosed(rankscope):
    write({"rank-7.json": trace(start=9e6, distributedInfo={"rank": 0}), "rank-0.json": trace()})
    found = answer(rankscope("analyze", ".", "--json"))
    assert [one["rank"] for one in found["ranks"]] == [0, 0]
    assert any("latest of each: rank-7.json" in note for note in found["notes"])


@pytest.mark.parametrize("paths", [["run"], ["run/bucket/pods"], [f"run/rank-{rank}.json.gz" for rank in range(3)]])
def test_a_downloaded_run_counts_each_trace_once_and_knows_its_pods(rankscope, paths):
    run, folder = remote(slow_job()), Path("run")
    fetch_run(run, folder)
    tracks = choose_tracks(run.manifest, folder, None)
    merge(tracks, merged_path(folder, tracks))
    result = rankscope("analyze", *paths, "--json")
    assert [one["rank"] for one in answer(result)["ranks"]] == [0, 1, 2]
    assert answer(result)["verdict"].startswith("rank 1 (pod train-1, node gpu-1)")
    assert result.stderr == ""


def test_a_refused_file_is_a_warning_in_a_folder_and_an_error_by_name(rankscope):
    write({"rank-0.json": trace()[:-400], "config.json": b'{"lr": 1}', "launcher.json": b'{"traceEvents": []}'})
    result = rankscope("analyze", ".", "--json")
    assert [one["damage"] for one in answer(result)["ranks"]] == [["it is cut off"]]
    assert "config.json is not a timeline" in result.stderr
    result = rankscope("analyze", "rank-0.json", "config.json", "--json")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("config.json is not a timeline")


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["analyze", "absent"], "no file or folder absent"),
        (["analyze", "empty"], "no rank's trace in empty"),
        (["analyze", "a.json", "--report=a.json"], "would write HTML over"),
        (["analyze", "a.json", "--report=empty"], "Cannot write the report"),
        (["compare", "a.json", "absent"], "taken for a ProfileSession"),
        (["compare", "short.json", "a.json"], "no steps to compare"),
    ],
)
def test_a_mistake_gets_a_sentence(rankscope, args, complaint):
    write({"a.json": trace(), "short.json": trace()[:700], "empty/notes.txt": b""})
    result = rankscope(*args)
    assert result.returncode == 1 and complaint in result.stderr


def test_a_regression_is_found_by_both_commands(rankscope):
    write({"old.json": trace(), "new.json": trace(load=20000)})
    for command in ["compare", "old.json", "new.json"], ["analyze", "new.json", "--baseline=old.json"]:
        found = answer(rankscope(*command, "--json"))
        assert ("Regression", "DataLoading") in [(one["type"], one["cause"]) for one in found["findings"]]
        assert found["comparison"]["step"] == {"name": "step", "beforeUs": 34000, "afterUs": 53000}
        assert re.search(r"data loading +1.0 ms +20.0 ms +\+19.0 ms", rankscope(*command).stdout)
    assert rankscope("compare", "new.json", "old.json").stdout.startswith("no regression")


def test_compare_fails_a_pipeline_with_a_code_of_its_own(rankscope):
    write({"old.json": trace(), "new.json": trace(load=20000)})
    failed = rankscope("compare", "old.json", "new.json", "--fail-over", "5%", "--json")
    assert failed.returncode == 4 and "55.9% slower, which is over the limit of 5%" in failed.stderr
    assert json.loads(failed.stdout)["comparison"]["step"]["afterUs"] == 53000
    asked = [("old.json", "new.json", "56%"), ("new.json", "old.json", "0%"), ("old.json", "new.json", "0.05")]
    codes = [rankscope("compare", before, after, f"--fail-over={limit}").returncode for before, after, limit in asked]
    assert codes == [0, 0, 2]


@pytest.mark.parametrize(
    ("spread", "limit", "fails", "word"), [(0, 0.02, True, "Failed"), (10, 0.02, False, "Not judged")]
)
def test_a_small_growth_fails_a_low_limit_unless_it_may_be_chance(spread, limit, fails, word):
    before, after = (Profile(2, 10, Phases(forward=us), spread, {}) for us in (1000, 1030))
    has_failed, sentence = judge(before, after, limit)
    assert has_failed is fails and sentence.startswith(word)


def test_names_never_reach_the_terminal_as_markup_or_escapes(rankscope):
    write({"old.json": trace(), "new\x1b[2J.json": trace(name="[/red]\x1b[2J:smile:")})
    output = rankscope("compare", "old.json", "new\x1b[2J.json").stdout
    assert "\x1b" not in output and r"[/red]\x1b[2J:smile:" in output


@needs_traces
def test_the_device_figures_of_real_traces(rankscope):
    found = answer(rankscope("analyze", TRACES / "two-of-128-ranks", "--json"))
    assert [(one["rank"], one["device"]["commUs"]) for one in found["ranks"]] == [(0, 396199), (1, 379053)]
    assert list(found["ranks"][0]["device"]) == ["spanUs", "busyUs", "computeUs", "commUs", "overlapUs"]
