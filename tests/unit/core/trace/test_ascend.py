"""Ascend's profiles, in each form in which people have them."""

import gzip
import json
import shutil

import pytest

import rankscope
from rankscope import UserError
from rankscope.trace.readers import format
from rankscope.trace.readers.ascend import Ascend
from rankscope.trace.summarise import summarise
from tests.fakes import ascend_profile
from tests.fakes.ascend_profile import OUTPUT
from tests.fakes.lockstep import timeline

# The form, and the files that are kept of it.
FORMS = {
    "text": ("text", ""),
    "database": ("db", ""),
    "timeline alone": ("text", "trace_view.json"),
    "small files": ("text", "step_trace_time.csv communication.json"),
    "small database": ("db", "analysis.db"),
}


def written(folder, form, slow_link={}, steps=6, **faults):  # noqa: B006
    kind, kept = FORMS[form]
    for rank, own in enumerate(ascend_profile.write(folder, timeline(4, steps, **faults), kind, slow_link)):
        if kept:
            for file in [file for file in own.rglob("*.*") if file.name not in kept.split()]:
                file.unlink()
            own.rename(folder / f"rank{rank}")
    return folder


def found(result):
    return [(finding.type, finding.rank, finding.cause) for finding in result.findings]


def summary_of(path):
    with path.open("rb") as file:
        return summarise(file)


@pytest.mark.parametrize("form", FORMS)
def test_a_healthy_job_has_no_finding(tmp_path, form):
    result = rankscope.analyze(written(tmp_path, form))
    assert (found(result), [rank.number for rank in result.ranks]) == ([], [0, 1, 2, 3])
    assert result.analysis.profile.phases.total == pytest.approx(100_000, rel=0.002)
    assert not any("skipped" in note or "damaged" in note for note in result.notes)


@pytest.mark.parametrize("steps", [1, 6])
@pytest.mark.parametrize("form", FORMS)
def test_the_slow_rank_is_named_with_its_cost(tmp_path, form, steps):
    result = rankscope.analyze(written(tmp_path, form, steps=steps, backward={2: 25}))
    assert found(result) == [("Straggler", 2, "Compute")]
    assert result.findings[0].share == pytest.approx(0.2, abs=0.01)
    assert any("single step" in note for note in result.notes) == (steps == 1)
    assert "NPU" in result.to_html()


@pytest.mark.parametrize("form", ["text", "database"])
@pytest.mark.parametrize(
    ("faults", "finding"),
    [
        ({"input": {1: 25}}, ("Straggler", 1, "DataLoading")),
        ({"host": {3: 25}}, ("Straggler", 3, "Host")),
        ({"input": dict.fromkeys(range(4), 50)}, ("InputBound", None, "DataLoading")),
        ({"host": dict.fromkeys(range(4), 50)}, ("HostBound", None, "Host")),
    ],
)
def test_the_host_s_phases_tell_the_cause(tmp_path, form, faults, finding):
    assert found(rankscope.analyze(written(tmp_path, form, **faults))) == [finding]


@pytest.mark.parametrize("form", ["text", "database", "small files", "small database"])
def test_the_slow_link_is_named_with_its_cost(tmp_path, form):
    [finding] = rankscope.analyze(written(tmp_path, form, slow_link={1: 25})).findings
    assert (finding.type, finding.rank, finding.share) == ("SlowLink", 1, pytest.approx(0.2, abs=0.01))
    assert "2.14 GB/s, against 20 GB/s" in finding.evidence and "HCCL" in finding.next_step
    if "small" not in form:
        assert finding.node == "node0" and "to rank 2" in finding.evidence


def test_both_forms_give_the_same_figures(tmp_path):
    text, database = (
        rankscope.analyze(written(tmp_path / form, form)).ranks[0].digest for form in ("text", "database")
    )
    assert text.mean.values == pytest.approx(database.mean.values, abs=5)
    assert text.mean.values == pytest.approx((1000, 30_000, 60_000, 4000, 4000, 1000), abs=50)
    assert (text.collectives, text.transports) == (database.collectives, database.transports)
    assert [(call.kind, call.group_size, call.bytes) for call in text.collectives] == [("all_reduce", 4, 4 * 10**7)]


def test_a_rank_s_files_are_one_rank_however_they_are_named(tmp_path):
    flat = tmp_path / "flat"
    flat.mkdir()
    for rank, own in enumerate(ascend_profile.write(tmp_path / "job", timeline(4, 4), slow_link={3: 25})):
        for name in "step_trace_time.csv", "communication.json":
            (flat / f"rank{rank}_{name}.gz").write_bytes(gzip.compress((own / OUTPUT / name).read_bytes()))
        (raw := own / "PROF_000001_A/mindstudio_profiler_output").mkdir(parents=True)
        shutil.copy(own / OUTPUT / "trace_view.json", raw / "msprof_20270101.json")
    for named in [flat], sorted(flat.iterdir()), [tmp_path / "job"], sorted(tmp_path.glob(f"job/*/{OUTPUT}/*")):
        result = rankscope.analyze(named)
        assert (len(result.ranks), found(result)) == (4, [("SlowLink", 3, "Communication")])
        assert not any("skipped" in note or "More than one" in note for note in result.notes)


def test_compare_finds_the_kernels_that_grew_also_across_the_two_forms(tmp_path):
    before = written(tmp_path / "before", "text")
    after = written(tmp_path / "after", "database", backward=dict.fromkeys(range(4), 25))
    change = rankscope.compare(before, after)
    assert change.comparison.step.change_us == pytest.approx(25_000, abs=100)
    assert "aclnnMm_backward" in change.to_html()
    one_step = written(tmp_path / "short", "text", steps=1)
    with pytest.raises(UserError, match="no steps to compare"):
        rankscope.compare(before, one_step)


def test_a_process_with_two_devices_has_the_figures_of_the_busier(tmp_path):
    first, second = (
        ascend_profile.sections(steps, device=at) for at, steps in enumerate(timeline(2, 4, forward={1: 30}))
    )
    (tmp_path / "trace_view.json").write_text(json.dumps([*second[0], *first[1], *second[1], *second[2]]))
    summary = summary_of(tmp_path / "trace_view.json")
    assert summary.platform.busiest == "NPU 1" and summary.device.compute_us == pytest.approx(4 * 124_000, abs=10)


@pytest.mark.parametrize("form", ["database", "text", "text in any order"])
def test_a_long_timeline_is_read_up_to_the_limit_with_whole_steps(tmp_path, monkeypatch, form):
    monkeypatch.setattr(format, "MAX_EVENTS", 90)
    [steps] = timeline(1, steps=12)
    if form == "database":
        ascend_profile.write_database(tmp_path / "long", steps)
    else:
        host, tasks, arrows = ascend_profile.sections(steps)
        order = 1 if form == "text" else -1
        (tmp_path / "long").write_text(json.dumps([*host[::order], *tasks[:4], *tasks[4:][::order], *arrows]))
    summary = summary_of(tmp_path / "long")
    usual = pytest.approx((1000, 30_000, 60_000, 4000, 4000, 1000), abs=100)
    assert [step.phases.values for step in summary.steps] in ([usual] * 3, [usual] * 4)
    assert "only its first" in summary.damage[0]


def test_a_trace_of_kineto_with_its_times_as_text_is_not_taken_for_ascend_s():
    event = '{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": "5", "dur": 2}'
    assert Ascend().matches(f"[{event}]".encode())
    assert not Ascend().matches(f'{{"schemaVersion": 1, "traceEvents": [{event}]}}'.encode())


def test_a_damaged_small_file_costs_only_what_it_adds(tmp_path):
    [own, _] = ascend_profile.write(tmp_path, timeline(2, 4, backward={1: 25}))
    (own / OUTPUT / "communication.json").write_text('{"step0": {"collective"')
    result = rankscope.analyze(tmp_path)
    assert found(result) == [("Straggler", 1, "Compute")] and any("damaged: rank 0" in note for note in result.notes)


HEADER = "Step,Computing,Communication(Not Overlapped),Overlapped,Free\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("profiler_info_0.json", '{"config": {"common_config": {}}}', "has not been parsed"),
        ("communication.json", '{"step1": {"p2p": {}}}', "step_trace_time.csv beside it"),
        ("step_trace_time.csv", HEADER, "has no step"),
        ("step_trace_time.csv", f"{HEADER}1,nan,2,3,4", "'nan' as computing in line 2"),
        ("step_trace_time.csv", f"{HEADER}1,5,2", "3 cells in line 2"),
        ("step_trace_time.csv", f"{HEADER}1,5,2,3,4\n1,5,2,3,4", "a step twice"),
        ("step_trace_time.csv", f"Device_id,{HEADER}0,1,5,2,3,4\nall,1,5,2,3,4", "'all' as a device"),
        ("cluster_step_trace_time.csv", f"Type,Index,{HEADER}", "merged from several ranks"),
    ],
)
def test_what_cannot_be_used_is_refused_with_its_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=cause):
        rankscope.analyze(tmp_path / name)


def test_a_spreadsheet_s_copy_of_the_steps_reads_the_same(tmp_path):
    path = tmp_path / "step_trace_time.csv"
    text = f"Steps\n\n{HEADER}2,50.5,20,3,4\n,,,,\n1,60,10,3,4\nTotal,110.5,30,6,8\n"
    path.write_text(text.replace(",", ";").replace(".", ","), "utf-16", newline="\r\n")
    assert [step.phases.values for step in summary_of(path).steps] == [(0, 60, 0, 0, 10, 4), (0, 50.5, 0, 0, 20, 4)]
