"""From the start of the job's containers to its first step, or to its first rank where that tells the rest."""

from collections.abc import Iterator

from rankscope.api.watch import IncidentType
from rankscope.records.phases import STARTING
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import JobEvent


def events(view: JobView, since: float, until: float) -> Iterator[JobEvent]:
    job = view.job
    if (started := job.running_since) is None or since > started + 1:  # it is settled only once a rank has begun
        return
    if ranks := [span.start for span in view.spans(started) if span.part == STARTING and span.start > started - 1]:
        yield JobEvent(STARTING, started, min(ranks))
        return
    ends = [start for start in job.first_steps if start >= started]
    # A launcher may start its ranks again in the same container. When it did so is not known.
    ends += (case.start for case in view.cases(IncidentType.CRASH) if case.start >= started)
    has_no_step = not job.timeline.end > started and not any(
        pod.pulse and pod.pulse.step_seconds for pod in job.pods.values()
    )
    if has_no_step and job.training(until):
        ends.append(until)
    # A watch that came later may have missed the first step, and then it does not know where the start ended.
    if ends and (has_no_step or any(start >= started for start in job.first_steps)):
        yield JobEvent(STARTING, started, min(ends))
