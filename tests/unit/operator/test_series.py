import time

from rankscope.api.watch import WatchStatus
from rankscope.run.decisions.status import moment
from rankscope_operator.watches import series
from tests.unit.cli.test_top import incident, job, watch


def collected(*watches, sessions=()):
    collector = series.JobSeries(
        lambda: [(one["metadata"]["namespace"], WatchStatus.model_validate(one["status"])) for one in watches]
    )
    for session in sessions:
        collector.session_changed(session, deleted=False)
    return {family.name.removeprefix("rankscope_"): family.samples for family in collector.collect()}


def test_a_namespace_beyond_its_cap_leaves_room_for_the_others():
    crowd = [watch("crowd", *(job(f"j{group}-{number}", 1) for number in range(100))) for group in range(30)]
    found = collected(*crowd, watch("quiet", job("a", 8, 0.5)), watch("quiet", job("a", 8, 0.5)))
    assert len(found["job_gpus"]) == series.MAX_JOBS_OF_A_NAMESPACE + 1
    assert [(one.labels["namespace"], one.value) for one in found["job_lost_ratio"]] == [("quiet", 0.5)]
    assert found["jobs_omitted"][0].value == 3000 - series.MAX_JOBS_OF_A_NAMESPACE


def test_no_label_holds_text_of_the_job_s():
    said = {"verdict": "Error: customer-7", "where": {"function": "customer", "file": "customer.py", "line": 1}}
    crash = incident("a", "n", "Crash", announced="Opened") | said | {"reason": "Exception", "cause": "customer"}
    found = collected(watch("ml", incidents=[crash]))
    assert "customer" not in str(found) and found["incident_info"][0].labels["reason"] == "Exception"


def test_an_incident_has_a_series_from_when_it_is_announced_until_it_ends():
    def ago(seconds):
        return moment(time.time() - seconds)

    incidents = [
        incident("unconfirmed", "n"),
        incident("on", "n", announced="Explained"),
        incident("over", "n", announced="Explained", end=ago(1)),
        incident("crashed", "n", "Crash", announced="Opened", end=ago(60)),
        incident("crashed-long-ago", "n", "Crash", announced="Opened", end=ago(series.CRASH_SECONDS + 1)),
    ]
    finding = {"type": "Straggler", "rank": 0, "message": "late", "evidence": "", "nextStep": ""}
    sessions = [
        {
            "metadata": {"namespace": "ml", "name": name},
            "spec": {"target": {"workload": {"kind": "Job", "name": name}}},
            "status": {"window": {"start": ago(age)}, "findings": [finding]},
        }
        for name, age in (("unwatched", 60), ("last-week", 7 * 86400))
    ]
    found = collected(watch("ml", incidents=incidents), sessions=sessions)["incident_info"]
    assert [(one.labels["workload"], one.labels["rank"]) for one in found] == [
        ("on", "3"),
        ("crashed", "3"),
        ("unwatched", "0"),
    ]
