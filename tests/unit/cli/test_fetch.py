import gzip
import json
import re

import pytest

from rankscope.client.fetch.folder import fetch_run
from rankscope.client.fetch.merge import choose_tracks, merge, merged_path, parse_ranks
from rankscope.errors import UserError
from tests.unit.cli.runs import remote, slow_job, trace


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def test_the_top_has_a_trace_for_each_rank_and_a_report_whose_links_work(tmp_path):
    run = remote([trace(), trace(distributedInfo={"rank": 1}), trace()[:-50]], damaged=[2])
    [note] = fetch_run(run, tmp_path)
    assert "train-2" in note and "is damaged" in note
    assert {path.name for path in tmp_path.iterdir()} == {"bucket", "rank-0.json.gz", "rank-1.json.gz", "report.html"}
    assert load(tmp_path / "rank-0.json.gz") == json.loads(trace(distributedInfo={"rank": 0}))
    assert (tmp_path / "rank-1.json.gz").samefile(tmp_path / "bucket" / run.manifest.artifacts[1].path)
    links = re.findall(r'href="(.*?)"', (tmp_path / "report.html").read_text())
    assert len(links) == 3 and all((tmp_path / link).is_file() for link in links)


def test_two_runs_are_not_mixed_in_one_folder(tmp_path):
    fetch_run(remote(slow_job()), tmp_path)
    with pytest.raises(UserError, match="holds another run"):
        fetch_run(remote([trace()], run="run-2"), tmp_path)


def test_a_merge_puts_ranks_on_one_clock_and_keeps_them_apart(tmp_path):
    base_last = trace(start=1000)[:-1] + b', "baseTimeNanoseconds": 8000000000}'
    run = remote([trace(start=2e6, baseTimeNanoseconds=6 * 10**9), trace(), base_last], offsets=[0, 0, -0.001])
    fetch_run(run, tmp_path)
    tracks = choose_tracks(run.manifest, tmp_path, parse_ranks("0, 2"))
    assert merge(tracks, merged_path(tmp_path, tracks)) == []

    events = load(tmp_path / "merged/ranks-0_2.json.gz")["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert list(names.values()) == ["rank 0 (pod train-0) CPU", "rank 2 (pod train-2) CPU"]
    first, second = ([event["ts"] for event in events if event["pid"] == pid and event["ph"] == "X"] for pid in names)
    assert len(first) == 50 and first == second
    flows = {(event["pid"], event["id"]) for event in events if "id" in event}
    assert len(flows) == len({flow for _, flow in flows}) == 2


def test_a_rank_that_the_run_lacks_is_named(tmp_path):
    with pytest.raises(UserError, match=r"no trace of rank 3\. It has 0-2"):
        choose_tracks(remote(slow_job()).manifest, tmp_path, parse_ranks("1-999999999"))


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["run", "--merge", "--ranks=5-3"], "like 0,3-5"),
        (["run", "--ranks=1"], "Add --merge"),
        (["Not A Name"], "neither"),
        (["ftp://bucket/run"], "not a bucket's URL"),
        (["run"], "There is no kubeconfig"),
    ],
)
def test_a_mistake_gets_a_sentence(rankscope, args, complaint):
    result = rankscope("get", *args)
    assert result.returncode == 1 and complaint in result.stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("token: [a-secret", "not a valid kubeconfig"),
        ("", "Cannot use the kubeconfig"),
        ("current-context: gone\ncontexts: []", "gone"),
    ],
)
def test_a_bad_kubeconfig_gets_a_sentence(rankscope, tmp_path, text, complaint):
    (tmp_path / "kubeconfig").write_text(text)
    result = rankscope("get", "run")
    assert complaint in result.stderr and "a-secret" not in result.stderr
