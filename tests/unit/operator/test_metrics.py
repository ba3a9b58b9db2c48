import time

from prometheus_client import REGISTRY, CollectorRegistry

from rankscope.api.status import Phase, Reason
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions.outcomes import RunResult
from rankscope.storage.manifest import Artifact, PodEntry
from rankscope_operator import metrics


def test_every_pod_and_byte_of_a_run_is_counted():
    def read():
        pods = REGISTRY.get_sample_value("rankscope_pod_outcomes_total", {"outcome": "Captured"})
        return pods, REGISTRY.get_sample_value("rankscope_artifact_bytes_total")

    metrics.start_at_zero()
    pods, size = read()
    pod = PodEntry(pod="p", uid="u", node=None, image="i", outcome=Outcome.CAPTURED, message="")
    artifact = Artifact(path="a", pod="p", collector="torch", bytes=7, sha256="")
    metrics.count_run(RunResult(Phase.SUCCEEDED, Reason.SUCCEEDED, "", [pod] * 100, [artifact] * 3, [], []))
    assert read() == (pods + 100, size + 21)


def test_the_series_of_schedules_are_capped_and_expire():
    series, registry = metrics.ScheduleSeries(), CollectorRegistry()
    registry.register(series)
    series.readings["ml", "old"] = metrics.Reading(False, True, 0.5, time.time() - metrics.STEP_LIFETIME_SECONDS)
    for number in range(metrics.MAX_SCHEDULES + 9):
        series.readings["ml", str(number)] = metrics.Reading(False, True, 0.5, time.time())
    sizes = {family.name: len(family.samples) for family in registry.collect()}
    assert sizes["rankscope_schedule_stalled"] == metrics.MAX_SCHEDULES
    assert (
        sizes["rankscope_schedule_step_seconds"] == sizes["rankscope_schedule_regression"] == metrics.MAX_SCHEDULES - 1
    )
    assert registry.get_sample_value("rankscope_schedules_omitted") == 10
