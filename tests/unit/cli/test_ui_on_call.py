"""The fleet's totals, the list of incidents, GPUs at fault and a job's time line, from what a watch really stores."""

import html
import json
import re
import time
from contextlib import closing
from datetime import UTC, datetime
from threading import Event

import pytest

from rankscope.api.watch import Incident, IncidentType, Resolution
from rankscope.client.faulty_nodes import faulty_nodes
from rankscope.client.fetch.places import IncidentName, latest_first
from rankscope.client.fleet import fleet_of
from rankscope.messages.labels import label
from rankscope.records.analysis import Cause, FindingReason, FindingType
from rankscope.records.job_history import JobHistory, LateRank, LateSpan, RankGroup
from rankscope.storage.store import StorageRefused
from rankscope_cli.ui.views.headlines import headline
from rankscope_cli.ui.views.heat import Blame, heat_of
from rankscope_cli.ui.views.incidents import incident_rows
from tests.fakes.crowd import Crowd, Job
from tests.unit.cli import fleets
from tests.unit.cli.page import MARKUP, Cluster, pod
from tests.unit.cli.test_ui_faults import ago
from tests.unit.cli.test_ui_fleet import RUN_ID, incident, store_run, timeline, watch, watched
from tests.waiting import eventually


@pytest.fixture(scope="module")
def stored_night():
    return fleets.a_night(bucket := {}), bucket


@pytest.fixture
def night(ui, stored_night):
    ui.cluster.watches = [stored_night[0]]
    ui.run.store.update(stored_night[1])
    return ui


def rows(ui, path, kind):
    return re.findall(f'<tr id="{kind}:[^"]*/([^"/]*)"', ui.ask(ui.home + path).text)


def kinds(ui, query=""):
    return [name.rsplit("-", 3)[0] for name in rows(ui, f"/incidents{query}", "incident")]


def test_the_totals_come_first_and_leave_out_what_is_stale(ui):
    hours = {"gpuHours": {"Training": 30, "Hung": 10}, "time": {"Training": 3, "Hung": 1}, "goodput": 0.75}
    ui.cluster.watches = [
        watch(watched("a", 64, 0.5, **hours), watched("b", 8, gpuHours={"Training": 60}), incidents=[incident()]),
        watch(watched("old", 512, 0.9), namespace="vision", age=900),
    ]
    said = "GPUs 72 in 2 running jobs Goodput 90% .* lost a day 768 .* 10.0 so far .* Open incidents 1 .* Hung 10%"
    assert re.search(said, ui.text("/everywhere"))


@pytest.mark.parametrize(
    ("state", "share", "mark"),
    [
        ("Healthy", 0.02, 'good">Healthy'),
        ("Healthy", 0.12, 'warning">Loses 12%'),
        ("Healthy", 0.32, 'bad">Loses 32%'),
        ("Slow", 0.32, 'bad">Slow'),
        ("Starting", 0.12, 'warning">Starting'),
    ],
)
def test_a_jobs_colour_follows_its_loss(ui, state, share, mark):
    ui.cluster.watches = [watch(watched("llama", share=share, state=state))]
    assert all(f'class="mark {mark}<' in ui.ask(ui.home + path).text for path in ("", "/workloads/job/llama"))


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("", "vision llama bert"),
        ("?jobs-sort=name", "bert llama vision"),
        ("?jobs-sort=-name", "vision llama bert"),
        ("?jobs-sort=-lost", "llama vision bert"),
        ("?jobs-sort=gpus&jobs=gpu-1", "llama vision"),
        ("?jobs-state=Losing+time", "vision"),
        ("?jobs-sort=nothing&jobs-page=x", "vision llama bert"),
        ("?jobs-state=Gone", ""),
    ],
)
def test_the_address_holds_the_order_and_the_filters(ui, query, names):
    ui.cluster.watches = [watch(watched("bert"), watched("llama", 16, 0.05), watched("vision", 8, 0.4))]
    assert rows(ui, query, "job") == names.split()


def test_jobs_beyond_the_status_come_from_the_bucket_and_are_missed_aloud_without_it(ui):
    ui.cluster.watches = [fleets.many_jobs(ui.run.store, 130)]
    ui.run.store.failure = StorageRefused("Could not read it: 403.")
    assert re.search("list of all jobs cannot be read.* has 30 more jobs than its status can list", ui.text(""))
    ui.run.store.failure = None
    page = ui.text("")
    assert "GPUs 1,040 in 130 running jobs" in page and "1 to 50 of 130" in page and "more jobs" not in page
    assert timeline(ui, rows(ui, "?jobs-page=3", "job")[-1])["phases"]


def test_the_nights_incidents_are_listed_by_time_type_job_node_and_cause(night):
    whole = ["llama-devicefault", "llama-slowdown", "llama-crash", "llama-slowdown", "vision-devicefault"]
    assert kinds(night) == whole and kinds(night, "?incidents-sort=-time") == whole[::-1]
    assert kinds(night, "?incidents-type=Crash") == kinds(night, "?incidents-node=gpu-0") == ["llama-crash"]
    assert kinds(night, "?incidents=ValueError") == ["llama-crash"]
    assert kinds(night, "?incidents-cause=Throttled&incidents-job=vision") == ["vision-devicefault"]
    assert kinds(night, "?incidents-state=Open") == whole[:2]


def test_a_span_of_time_takes_what_went_on_in_it(ui):
    times = {"open": (9e4, None), "long": (9e4, 60), "old": (9e4, 8e4)}
    told = [incident(id=name, start=ago(start), end=end and ago(end)) for name, (start, end) in times.items()]
    ui.cluster.watches = [watch(incidents=told)]
    assert set(rows(ui, "/incidents?incidents-time=Last+12+hours", "incident")) == {"open", "long"}


def test_incidents_and_jobs_outlive_their_watch(night):
    night.run.store["ml/_watches/all/broken-0101-000000-aaaa/incident.json"] = b'{"incident": {"id": 3}}'
    night.cluster.watches, night.cluster.pods = [], []
    page, [latest, *_] = night.text("/incidents"), rows(night, "/incidents", "incident")
    assert len(kinds(night)) == 5 and "1 incident in s3://profiles/ml/ cannot be read" in page
    assert page.count("Stale, was open") == 2 and "is throttled by heat" in night.text(f"/incidents/{latest}")
    assert len(timeline(night, "llama")["incidents"]) == 4 and "Stale, was slow" not in night.text("")


def test_a_key_that_may_not_list_still_shows_the_statuss_incidents(night):
    night.run.store.failure_to_list = StorageRefused("Could not list it: the service answered 403 AccessDenied.")
    assert len(kinds(night)) == 5 and "no key of yours may list the bucket" in night.text("/incidents")
    assert timeline(night, "llama")["heat"]


def test_the_latest_incidents_are_found_across_the_turn_of_the_year():
    ids = ["a-hang-0102-030000-aa", "b-crash-1231-235900-bb", "c-hang-0615-120000-cc", "odd"]
    names = [IncidentName("all", id) for id in reversed(ids)]
    assert [name.id for name in latest_first(names, datetime(2027, 1, 2, 8, tzinfo=UTC))] == ids


def test_a_ticket_has_the_facts_and_a_lasting_link_and_keeps_text_as_text(ui):
    ui.cluster.watches = [watch(incidents=[incident(verdict=f"rank 1 | {MARKUP} @here", fault="Code")])]
    page = ui.ask(f"{ui.home}/incidents/llama-slow").text
    ticket = html.unescape(re.search('data-copy="([^"]*)">Copy as Markdown', page)[1])
    assert ticket.startswith("# Slowdown in job/llama\n\n**Rank 1 is slow")
    assert "\n\nRank 1 \\| \\<img" in ticket and "\\@here" in ticket
    assert (
        "| Node | gpu-1 |" in ticket and "| Report | s3://profiles/ml/\\_watches/all/llama-slow/report.html |" in ticket
    )
    assert ticket.endswith("    rankscope ui -n ml --incident llama-slow\n") and ui.token not in ticket


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"beforeMicros": 100, "duringMicros": 150}, "About 20 min of the job's time, or 21.3 GPU-hours"),
        ({"type": "Straggler", "share": 0.1}, "About 6.0 min of the job's time, or 6.4 GPU-hours"),
        ({"type": "Hang", "resolution": "Withdrawn", "capture": None}, "About 60 min of the job's time, or 64.0 GPU"),
        ({"type": "Straggler", "share": 0.1, "resolution": "Withdrawn"}, None),
    ],
)
def test_an_incident_says_what_it_cost(ui, fields, cost):
    ui.cluster.watches = [watch(watched("llama", 64), incidents=[incident(start=ago(3700), end=ago(100), **fields)])]
    page = ui.text("/incidents/llama-slow")
    assert f"Cost {cost}" in page if cost else "Cost" not in page


def test_an_incident_that_a_new_watch_has_opened_again_is_listed_once():
    old, new, other = (incident(id=name, start=ago(age)) for name, age in (("old", 600), ("new", 599), ("other", 900)))
    stored = [("ml", Incident.model_validate(one)) for one in (old, other)]
    found = incident_rows(fleet_of([watch(watched("llama"), incidents=[new])]), stored, datetime.now(UTC))
    assert [(row.incident.id, row.mark.text) for row in found] == [("new", "Open"), ("other", "Stale, was open")]


@pytest.mark.parametrize(
    ("fields", "counts"),
    [({"cause": "Host"}, True), ({"reason": "Checkpoint"}, False), ({"type": "MemoryGrowth"}, False)],
)
def test_what_would_come_on_any_node_counts_against_none(fields, counts):
    assert bool(faulty_nodes(fleet_of([watch(watched("llama"), incidents=[incident(**fields)])]), [])) is counts


def test_a_gpu_has_its_readings_and_its_history_across_jobs(night):
    page = night.text("/nodes?node=gpu-2")
    assert re.search(r"GPU 3 GPU-00000002\S* Copy at fault 2 times, in 2 jobs .* job/llama .* job/vision", page)
    assert page.count("92 °C · 540 of 1,980 MHz") == 2 and "gpu-0" not in page


def test_the_time_line_has_the_whole_life(night):
    drawn = timeline(night, "llama")
    assert drawn["until"] - drawn["since"] > 3600 and drawn["until"] - drawn["steps"][-1][1] < 120
    assert {"Starting", "Checkpointing", "Evaluating", "Redone"} <= {
        part for *_, parts in drawn["phases"] for part in parts
    }
    late = {tuple(drawn["heat"]["rows"][cell[0]][:2]) for *_, cells in drawn["heat"]["spans"] for cell in cells}
    assert (late, len(drawn["heat"]["rows"]), len(drawn["restarts"])) == ({("rank 19", "gpu-2")}, 32, 1)


def test_the_rank_that_a_crash_names_is_marked(night):
    heat = timeline(night, "llama")["heat"]
    marks = {(heat["rows"][row][0], link.rpartition("/")[2].split("-")[1]) for _, _, row, link in heat["blamed"]}
    assert marks == {("rank 5", "crash"), ("rank 19", "devicefault")}


def test_a_marked_rank_of_a_large_job_has_a_row_and_another_role_s_rank_is_no_trainer_s():
    groups = [RankGroup("trainer", "gpu-0", 512, [(0, 4095)]), RankGroup("rollout", "cpu-0", 1, [(0, 7)], False)]
    late = tuple(LateRank(rank, 0.4, "gpu-9") for rank in range(100, 110))
    blames = [Blame(1, 2, "/a", 3, "gpu-0", "trainer"), Blame(3, 4, "/b", 5, "cpu-0", "rollout")]
    heat = heat_of(JobHistory(lateness=[LateSpan(0, 5, late)], groups=groups), blames)
    marks = [(link, heat["rows"][row][0]) for _, _, row, link in heat["blamed"]]
    assert marks == [("/a", "rank 3"), ("/a", "ranks 0-4095"), ("/b", "ranks 0-7")]


def test_a_hung_job_shows_its_hang_and_its_last_step(ui):
    with closing(Crowd([job := Job("llama", 1, 2.0)], time.time() - 200, bucket=ui.run.store)) as crowd:
        crowd.run(120, every=2)
        job.is_stuck = True
        ui.cluster.watches = [crowd.run(80, every=2).watch]
    page = eventually(lambda: "Until" in (text := ui.text("/workloads/job/llama")) and text)
    assert re.search(r"Last step (1\.9\d|2\.00?) s .* Largest loss now The job hangs.* All its time since", page)


def test_a_deleted_job_s_throughput_is_not_called_recent(night):
    [key] = [key for key in dict(night.run.store) if "/bert." in key and key.endswith("/job.json")]
    ended = {"state": "Ended", "ranks": 0, "throughput": {"samplesPerSecond": 64}}
    night.run.store[key] = json.dumps(json.loads(night.run.store[key]) | ended).encode()
    night.cluster.watches = [watch()]
    page = eventually(lambda: "Last step" in (text := night.text("/workloads/job/bert")) and text, seconds=15)
    assert "64 samples" in page and "of late" not in page


def test_a_large_jobs_heat_map_has_a_row_for_each_group_and_for_the_latest_ranks():
    groups = [RankGroup("trainer", f"gpu-{at}", 512, [(8 * at, 8 * at + 4095)]) for at in (0, 512)]
    groups.append(RankGroup("rollout", "cpu-0", 1, [(0, 7)], is_compared=False))
    heat = heat_of(
        JobHistory(lateness=[LateSpan(0, 5, (LateRank(3, 0.4, "gpu-0"), LateRank(9, 0.1, "gpu-1")))], groups=groups)
    )
    assert [row[0] for row in heat["rows"]] == ["rank 3", "rank 9", "ranks 0-4095", "ranks 4096-8191", "ranks 0-7"]
    assert {cell[0]: cell[2] for cell in heat["spans"][0][2]} == {0: 3, 1: 9, 2: 3}


WITHDRAWN = {"resolution": "Withdrawn", "where": None, "capture": None, "start": ago(66), "end": ago(10)}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (
            {"cause": "DataLoading", "share": 0.4},
            "Rank 1 is slow in data loading, at decode (data.py:17): costs 40% of each step",
        ),
        (
            {"rank": None, "where": None, "beforeMicros": 100, "duringMicros": 150},
            "The job is slow: steps take 50% longer",
        ),
        ({"type": "Crash", "exception": "KeyError", "count": 3, "where": None}, "Rank 1 crashed (KeyError): 3 times"),
        (
            {"type": "Hang", "reason": "NeverArrives", "role": "rollout", "where": None},
            "Rollout rank 1 hangs (never arrives)",
        ),
        (WITHDRAWN | {"type": "Hang"}, "Rank 1 stood still: it went on after 56 s"),
        (WITHDRAWN | {"type": "Hang", "capture": "Done"}, "Rank 1 stood still: it was a false alarm"),
        (WITHDRAWN | {"type": "Straggler"}, "Rank 1 is slow: it was a false alarm"),
        ({"type": "FromALaterRelease"}, "rank 1 decodes slowly"),
    ],
)
def test_headlines(fields, said):
    assert headline(Incident.model_validate(incident(**fields))) == said


def test_no_name_of_an_enum_is_shown_raw(night):
    names = [*IncidentType, *Resolution, *FindingType, *FindingReason, *Cause]
    raw = [name for name in names if re.search("[a-z][A-Z]", name)]
    assert not any(name in label(name) for name in raw)
    paths = ["", "/nodes", "/incidents", "/workloads/job/llama"]
    paths += [f"/incidents/{name}" for name in rows(night, "/incidents", "incident")]
    assert [(path, name) for path in paths for page in [night.text(path)] for name in raw if name in page] == []


def test_compare_offers_every_stored_run_at_once_and_gives_one_figure_for_before(ui):
    before = store_run(ui, "old").profile.phases.total
    store_run(ui, "new", later := "20260102T000000Z-bb", data_loading=55)
    offered = re.findall('<option id="before:(.*?)"', ui.ask(f"{ui.home}/compare").text)
    assert offered == [f"new/{later}", f"old/{RUN_ID}"]
    page = ui.ask(f"{ui.home}/compare?before=old/{RUN_ID}&after=new/{later}").text
    bars = [float(width) for width in re.findall(r'<rect class="\w+"[^>]* width="([\d.]+)"', page)]
    assert bars[1] == 100 and 0 < bars[0] < 100 and "A step took" not in page
    assert re.search(r'<td>step</td><td class="figure">([\d.]+) ms', page)[1] == f"{before / 1000:.1f}"


def test_a_damaged_history_leaves_the_rest_of_the_page(night):
    key = next(key for key in night.run.store if "/llama." in key and key.endswith("history.json"))
    night.run.store[key] = json.dumps({"steps": [[1, 2, 1, 0, 1]]}).encode()
    assert timeline(night, "llama")["steps"] and "What it has lost" in night.text("/workloads/job/llama")


@pytest.mark.parametrize(("path", "shown"), [("", 'id="job/other"'), ("/workloads/job/llama", 'id="pod-table"')])
def test_a_large_fleets_page_does_not_wait_for_its_pods_or_list_them_each_time(ui, monkeypatch, path, shown):
    ui.cluster.watches = [watch(watched("llama", pods=16384))]
    ui.cluster.pods.append(pod("other-0", job="other"))
    may_answer, lists, raw = Event(), [], Cluster.raw

    def slowly(cluster, action, api_path, *more, **named):
        if api_path.endswith("/pods"):
            lists.append(may_answer.wait(60))
        return raw(cluster, action, api_path, *more, **named)

    monkeypatch.setattr(Cluster, "raw", slowly)
    page = ui.text(path)
    assert "222 ms" in page and re.search("Listing (the|its) pods", page) and "There is no" not in page
    may_answer.set()
    eventually(lambda: shown in ui.ask(ui.home + path).text, "the pods", 60)
    assert shown in ui.ask(ui.home + path).text and lists == [True]


@pytest.mark.parametrize(("fault", "is_blamed"), [("Code", False), ("Data", False), ("Hardware", True), (None, True)])
def test_a_fault_of_the_job_itself_is_not_its_nodes(ui, fault, is_blamed):
    ui.cluster.watches = [watch(watched("llama"), incidents=[incident(type="Crash", fault=fault)])]
    assert ("gpu-1" in ui.text("/nodes")) is is_blamed


@pytest.mark.parametrize(("jobs", "come_first"), [(3, False), (60, True)])
def test_incidents_go_before_a_long_list_of_jobs(ui, jobs, come_first):
    ui.cluster.watches = [watch(*(watched(f"job-{at}") for at in range(jobs)), incidents=[incident()])]
    page = ui.ask(ui.home).text
    assert page.count('id="incident-table"') == 1
    assert (page.index('id="incident-table"') < page.index('id="job-table"')) is come_first
