"""What /metrics shows. Labels take their values from enums, apart from the capped series of schedules and jobs."""

import time
from collections import Counter as Tally
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rankscope.api.schedule import TurnResult
from rankscope.api.status import Phase, Status
from rankscope.api.watch import IncidentType
from rankscope.records.analysis import FindingType
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions.outcomes import RunResult

MAX_SCHEDULES = 500
STEP_LIFETIME_SECONDS = 8 * 86400  # outlasts a weekly schedule's pause

WEBHOOK_SECONDS = Histogram(
    "rankscope_webhook_seconds",
    "Time that the webhook took to decide about a pod.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
)
ACTIVE = Gauge("rankscope_controller_active", "1 on the controller that holds the Lease, and 0 on a standby.")
SIDECARS = Gauge("rankscope_sidecars_connected", "Sidecars and py-spy containers that are connected to the controller.")
RUNS = Counter("rankscope_runs", "Runs that have ended, by their last phase.", ["phase"])
OUTCOMES = Counter("rankscope_pod_outcomes", "Pods of the runs that had a plan, by outcome.", ["outcome"])
BYTES = Counter("rankscope_artifact_bytes", "Stored size of the artifacts that pods delivered.")
FINDINGS = Counter("rankscope_findings", "Runs that had a finding of this type.", ["type"])
STEP_SECONDS = Histogram(
    "rankscope_step_seconds",
    "The mean step time of each run that measured one.",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
OCCURRENCES = Counter("rankscope_schedule_turns", "Turns of all ProfileSchedules, by what became of them.", ["result"])
INCIDENTS = Counter("rankscope_incidents", "Incidents that the ProfileWatches have told of.", ["type"])


def start_at_zero() -> None:
    """increase() misses the first event of a series that is born at 1."""
    phases = [phase for phase in Phase if phase.is_final]
    words: dict[Counter, Iterable[str]] = {
        RUNS: phases,
        OUTCOMES: Outcome,
        FINDINGS: FindingType,
        OCCURRENCES: TurnResult,
        INCIDENTS: IncidentType,
    }
    for counter, values in words.items():
        for value in values:
            counter.labels(value)


def count_ending(status: Status) -> None:
    RUNS.labels(status.phase).inc()
    for kind in {finding.type for finding in status.findings or ()}:
        FINDINGS.labels(kind if kind.is_known else "Other").inc()
    if status.step_micros:
        STEP_SECONDS.observe(status.step_micros / 1e6)


def count_run(done: RunResult) -> None:
    """The status lists only some pods, so outcomes and bytes are counted from the conclusion."""
    for outcome, pods in Tally(pod.outcome if pod.outcome.is_known else "Other" for pod in done.pods).items():
        OUTCOMES.labels(outcome).inc(pods)
    BYTES.inc(sum(max(artifact.bytes, 0) for artifact in done.artifacts))


@dataclass(frozen=True)
class Reading:
    stalled: bool
    regressed: bool = False
    step_seconds: float | None = None
    measured_at: float = 0


class ScheduleSeries(Collector):
    """One set of series for each ProfileSchedule, for as long as it exists."""

    def __init__(self) -> None:
        self.readings: dict[tuple[str, str], Reading] = {}  # by namespace and name, the first to be seen first

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def family(name: str, text: str) -> GaugeMetricFamily:
            # Prometheus puts the operator's own namespace in the label `namespace`.
            return GaugeMetricFamily(f"rankscope_schedule_{name}", text, labels=["schedule_namespace", "schedule"])

        stalled = family("stalled", "1 while the schedule's spec keeps it from running.")
        regression = family("regression", "1 while the latest measured run is slower than the last good one.")
        step = family("step_seconds", "The mean step time of the latest measured run.")
        for key, reading in list(self.readings.items())[:MAX_SCHEDULES]:
            stalled.add_metric(key, reading.stalled)
            if reading.step_seconds and time.time() - reading.measured_at < STEP_LIFETIME_SECONDS:
                regression.add_metric(key, reading.regressed)
                step.add_metric(key, reading.step_seconds)
        yield from (stalled, regression, step)
        omitted = max(0, len(self.readings) - MAX_SCHEDULES)
        yield GaugeMetricFamily("rankscope_schedules_omitted", "Schedules that have no series, past the cap.", omitted)


SCHEDULES = ScheduleSeries()
REGISTRY.register(SCHEDULES)


def keep_only_the_webhook_s() -> None:
    """A zero from a webhook's pod would read as a controller with no sidecars."""
    for collector in (
        ACTIVE,
        SIDECARS,
        RUNS,
        OUTCOMES,
        BYTES,
        FINDINGS,
        STEP_SECONDS,
        OCCURRENCES,
        INCIDENTS,
        SCHEDULES,
    ):
        REGISTRY.unregister(collector)
