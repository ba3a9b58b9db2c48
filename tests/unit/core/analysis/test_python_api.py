import re

import pytest

import rankscope
from tests.unit.cli.runs import slow_job


@pytest.fixture
def traces(tmp_path):
    for rank, data in enumerate(slow_job()):
        (tmp_path / f"rank-{rank}.json").write_bytes(data)
    return tmp_path


def test_paths_may_come_in_any_form_and_nothing_is_printed(traces, capfd):
    files = sorted(traces.iterdir())
    forms = [[traces], [str(traces)], files, [files], [traces.glob("rank-*")], [files[0], files[1:]]]
    [verdict] = {rankscope.analyze(*form).verdict for form in forms}
    assert verdict.startswith("rank 1 ") and capfd.readouterr() == ("", "")


def test_the_table_has_each_step_and_its_phases_add_up(traces):
    table = rankscope.analyze(traces).to_pandas()
    assert table.groupby("rank")["data_loading_us"].mean().to_dict() == {0: 1000, 1: 31000, 2: 1000}
    assert (table.filter(like="_us").drop(columns="step_us").sum(axis=1) == table["step_us"]).all()


def test_bad_input_is_a_user_error_that_names_the_cause(traces):
    result = rankscope.analyze(traces)
    calls = {
        "Name a trace": lambda: rankscope.analyze([]),
        "no file or folder": lambda: rankscope.analyze(traces / "absent"),
        "read its verdict": lambda: rankscope.analyze(result),
        "not a bucket's URL": lambda: rankscope.analyze("ftp://host/run"),
        "jobs is 0": lambda: rankscope.analyze(traces, jobs=0),
        "this is a NoneType": lambda: rankscope.compare(traces, None),
        "holds no run": lambda: rankscope.open_run(traces),
        "would write HTML over": lambda: result.save_report(traces / "rank-0.json"),
    }
    for cause, call in calls.items():
        with pytest.raises(rankscope.UserError, match=re.escape(cause)):
            call()


def test_a_result_has_the_job_s_loss(tmp_path):
    for rank, trace in enumerate(slow_job()):
        (tmp_path / f"rank-{rank}.json").write_bytes(trace)
    result = rankscope.analyze(tmp_path)
    assert result.lost_share == pytest.approx(sum(finding.share for finding in result.findings), abs=0.002)
    assert result.lost_share > 0
