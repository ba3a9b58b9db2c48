"""The chart's alerts over hours of made-up series, in Prometheus' own rule tester."""

import subprocess

import pytest
import yaml

from tests.e2e.monitoring import IS_INSTALLED, LINKS, MISSING, installed

pytestmark = pytest.mark.skipif(not IS_INSTALLED, reason=MISSING)

JOB = {"namespace": "ml", "kind": "Job", "workload": "llama"}


def series(values, **labels):
    """One value each 30 s."""
    pairs = ",".join(f'{name}="{value}"' for name, value in (JOB | {"type": "Slowdown"} | labels).items())
    return {"series": f"rankscope_incident_info{{{pairs}}}", "values": values}


def active(values):
    return {"series": "rankscope_controller_active", "values": values}


def told(minute, culprit=None, **about):
    annotations = dict.fromkeys(("description", "report", "rank", "pod", "node", "session"), "") | about
    annotations["description"] += "For the verdict and the line of code, run: kubectl rankscope top -n ml"
    annotations["summary"] = f"Job ml/llama has become slower{culprit}."
    alert = {"exp_labels": JOB | {"severity": "warning"}, "exp_annotations": annotations}
    return {
        "eval_time": f"{minute}m",
        "alertname": "RankscopeSlowdown",
        "exp_alerts": [] if culprit is None else [alert],
    }


def test_one_alert_lasts_through_a_late_capture_a_new_controller_and_a_relapse(tmp_path):
    named = {"rank": "3", "node": "gpu-7", "report": "s3://bucket/ml/a/report.html"}
    inputs = [
        active("1x20 0x1 1x40"),
        series("1x9 stale", instance="first"),
        series("_x10 1x9 stale", instance="first", cause="DataLoading", **named),
        series("_x23 1x7 stale", instance="second", cause="DataLoading", **named),
        series("_x38 1x7 stale", instance="second", reason="Checkpoint"),
    ]
    explained = named | {"description": "Cause: DataLoading. ", "report": f"{LINKS}/ml/a/report.html"}
    expected = [
        told(2, ""),
        *(told(minute, ": rank 3 on node gpu-7", **explained) for minute in (6, 11, 13, 18)),
        told(20, "", description="Reason: Checkpoint. "),
        told(27, "", description="Reason: Checkpoint. "),
        told(28),
    ]
    # With a break it would have a later start.
    start = {"expr": "changes(ALERTS_FOR_STATE{alertname='RankscopeSlowdown'}[1h])", "eval_time": "27m"}
    labels = ",".join(f'{name}="{value}"' for name, value in JOB.items())
    start["exp_samples"] = [{"labels": f'{{alertname="RankscopeSlowdown",severity="warning",{labels}}}', "value": 0}]
    check(tmp_path, input_series=inputs, alert_rule_test=expected, promql_expr_test=[start])


def test_an_alert_ends_only_when_a_controller_is_there_to_know_it(tmp_path):
    inputs = [series("1x9 stale"), active("1x9 stale _x49 1x20")]  # away from minute 5 to 30
    check(tmp_path, input_series=inputs, alert_rule_test=[told(11, ""), told(29, ""), told(31, ""), told(33)])


def check(tmp_path, **test):
    test["interval"] = "30s"
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(installed()[0]))
    (tmp_path / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "evaluation_interval": "30s", "tests": [test]})
    )

    result = subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
