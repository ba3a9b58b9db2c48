"""A downloaded run of real GPU traces opens in HTA. test_cli.py does the same with a run on CPUs."""

from rankscope.client.fetch.folder import fetch_run
from rankscope.client.fetch.merge import choose_tracks, merge, merged_path
from tests.e2e.hta import open_in_hta
from tests.shared import TRACES, needs_traces
from tests.unit.cli.runs import remote


@needs_traces
def test_hta_finds_each_rank_and_not_the_merged_trace(tmp_path):
    run = remote([(TRACES / f"two-of-128-ranks/rank-{rank}.json.gz").read_bytes() for rank in (0, 1)])
    fetch_run(run, tmp_path)
    tracks = choose_tracks(run.manifest, tmp_path, None)
    merge(tracks, merged_path(tmp_path, tracks))
    breakdown = open_in_hta(tmp_path)["breakdown"]
    assert {row["rank"]: row["compute_time(us)"] > 0 for row in breakdown} == {0: True, 1: True}
