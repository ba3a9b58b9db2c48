"""The job steps and learns nothing: on every rank the loss is not finite, or updates or backward passes are skipped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf

from rankscope import thresholds
from rankscope.api.watch import IncidentType, Resolution
from rankscope.messages.phrases import ranks_named, whereabouts
from rankscope.records.analysis import Finding, FindingReason, FindingType
from rankscope.records.wasted_steps import KINDS, LOSSES, PASSES, UPDATES, WASTED_STEPS, BadRun
from rankscope.watch import cases
from rankscope.watch.cases import Case
from rankscope.watch.detectors.changes import Closed, Opened
from rankscope.watch.job_view import JobView
from rankscope.watch.members import PodView

_ADVICE = "Stop the job, and resume it from a checkpoint before that step."


@dataclass(frozen=True)
class _Run:
    pod: PodView
    kind: str
    told: BadRun

    @property
    def start(self) -> float:
        return self.pod.heard_at - self.told.began_ago

    @property
    def end(self) -> float:
        return inf if self.told.ended_ago is None else self.pod.heard_at - self.told.ended_ago

    @property
    def is_exact(self) -> bool:
        """Whether the step before it was looked at."""
        return self.told.good_step == self.told.first_step - 1

    @property
    def is_long(self) -> bool:
        told = self.told
        steps, seconds = told.last_step - told.first_step + 1, told.began_ago - (told.ended_ago or 0)
        if self.kind == UPDATES:  # a scaler halves its scale until the gradients fit
            is_first = told.first_step < thresholds.FIRST_SKIPS
            is_many = steps >= (thresholds.FIRST_SKIPS if is_first else thresholds.SKIPS)
        else:
            is_many = steps >= thresholds.NON_FINITE_STEPS or seconds >= thresholds.NON_FINITE_SECONDS
        return is_many and seconds >= thresholds.WASTED_SECONDS


class WastedSteps:
    def __init__(self) -> None:
        self._seen_at = 0.0  # when the open incident was last seen to go on

    def observe(self, view: JobView, now: float) -> Iterator[Opened | Closed]:
        ranks = _runs_by_rank(view.job.training(now))
        if case := view.open_case(IncidentType.WASTED_STEPS):
            yield from self._follow(view, case, ranks, now)
        elif ranks and view.spec.triggers.wasted_steps.enabled and not _lacks_a_pod(view, now):
            ends = (case.incident.end for case in view.cases(IncidentType.WASTED_STEPS))
            since = max((end.timestamp() for end in ends if end), default=0)
            if runs := _common(ranks, since):
                self._seen_at = now
                yield Opened(_new(view, runs, ranks, since))

    def _follow(self, view: JobView, case: Case, ranks: list[list[_Run]], now: float) -> Iterator[Closed]:
        """It is over once any rank learns again."""
        began_by = case.start + _slack(view)

        def ends_of(ranks: list[list[_Run]]) -> list[float]:
            own = ([run.end for run in runs if run.start <= began_by and run.end > case.start] for runs in ranks)
            return [max(ends) for ends in own if ends]

        # A rank's last words count too: it may have recovered just before its end.
        if (end := min(ends_of(_runs_by_rank(view.job.pods.values(), with_those_that_left=True)), default=inf)) < inf:
            yield Closed(case, end, Resolution.RECOVERED)
        elif ends_of(ranks):
            self._seen_at = now
        elif ranks and not _lacks_a_pod(view, now):  # other processes train now
            crashes = (other.start for other in view.cases(IncidentType.CRASH) if other.start > case.start)
            restarts = (start for start in view.job.first_steps if start > began_by)
            yield Closed(case, self._seen_at or min((*crashes, *restarts), default=now), Resolution.JOB_ENDED)


def _slack(view: JobView) -> float:
    """Runs that begin within this are of the same trouble."""
    return thresholds.WASTED_TOGETHER_SECONDS + 2 * (view.job.timeline.step_seconds() or 0)


def _lacks_a_pod(view: JobView, now: float) -> bool:
    """Just after a failover, those that have not been heard yet may say otherwise."""
    is_new = now - view.listening_since < thresholds.JOB_SILENT_SECONDS
    return is_new and any(not pod.pulse and not pod.member.exits for pod in view.job.pods.values())


def _runs_by_rank(pods: Iterable[PodView], with_those_that_left: bool = False) -> list[list[_Run]]:
    """With an empty list for each pod that has a rank with none."""
    found: list[list[_Run]] = []
    for pod in pods:
        samples = pod.pulse.gauges.get(WASTED_STEPS, []) if pod.pulse else []
        runs = defaultdict[float, list[_Run]](list)
        for sample in samples:
            if sample.run and sample.of in KINDS and (with_those_that_left or not sample.run.has_left):
                runs[sample.value].append(_Run(pod, sample.of, sample.run))
        found += [*runs.values(), *([[]] if samples and len(runs) < samples[0].value else [])]
    return found


def _common(ranks: list[list[_Run]], since: float) -> list[_Run]:
    """A long run of each rank, if they all overlap. One rank's bad loss alone may be masked, or its own model's."""
    latest = []
    for runs in ranks:
        long = [run for run in runs if run.is_long and run.start > since - thresholds.WASTED_TOGETHER_SECONDS]
        if not (long := [run for run in long if run.end > since + thresholds.WASTED_SECONDS]):
            return []
        latest.append(max(long, key=lambda run: (run.end, run.kind == UPDATES)))
    # Under a scaler, the first losses overflow until the scale is small enough.
    has_a_scaler = any(run.kind == UPDATES for runs in ranks for run in runs if run.end >= latest[0].start)
    if has_a_scaler and not any(run.kind == UPDATES for run in latest):
        return []
    return latest if max(run.start for run in latest) < min(run.end for run in latest) else []


def _first(losses: list[_Run], ranks: int) -> list[_Run]:
    """Those whose loss was bad at a step at which the others' was still seen to be good."""
    step = min((run.told.first_step for run in losses), default=0)
    first = [run for run in losses if run.told.first_step == step]
    are_others_known = all(run.told.good_step >= step for run in losses if run not in first)
    return first if are_others_known and (len(first) < ranks or ranks == 1) else []


def _new(view: JobView, runs: list[_Run], ranks: list[list[_Run]], since: float) -> Case:
    slack, last = _slack(view), max(run.start for run in runs)
    earliest = min((run for run in runs if run.start >= last - slack), key=lambda run: run.start)
    losses = [run for own in ranks for run in own if run.kind == LOSSES and run.start <= last + slack < run.end]
    first, onset = _first(losses, len(ranks)), earliest
    if not earliest.is_exact:  # a loss is looked at more often than a fused optimizer
        onset = min((earliest, *(run for run in losses if run.start >= last - slack)), key=lambda run: run.start)
    at = f"step {onset.told.first_step:,}" + " or shortly before" * (not onset.is_exact)
    if earliest.kind == UPDATES:
        reason, what = FindingReason.SKIPPED_UPDATES, f"the GradScaler has skipped every update since {at}"
    elif earliest.kind == PASSES:
        reason = FindingReason.SKIPPED_BACKWARD
        what = f"its forward passes have had no backward pass since {at}, as when it skips a loss that is not finite"
    else:
        reason, what = FindingReason.NON_FINITE_LOSS, f"the loss has been NaN or infinite since {at}"
    message, advice = (
        f"the job learns nothing: {what}",
        f"{_ADVICE} Check the data, the learning rate and the precision.",
    )
    blamed = first[0] if first else None
    if blamed and len(ranks) > 1:
        numbers = sorted(run.told.rank for run in first if run.told.rank is not None)
        member = blamed.pod.member
        who = ranks_named(numbers) if len(numbers) > 1 else whereabouts(blamed.told.rank, member.pod, member.node)
        message += f"; {who} had the first loss that was not finite"
        advice = f"{_ADVICE} Check that rank's batch at that step, and its device."
    finding = Finding(
        FindingType.WASTED_STEPS,
        message,
        f"The probes saw it in {earliest.told.looks:,} steps since, and saw none that was good.",
        advice,
        rank=blamed.told.rank if blamed else None,
        pod=blamed.pod.member.pod if blamed else None,
        node=blamed.pod.member.node if blamed else None,
        reason=reason,
    )
    case = cases.new(view.watch_uid, IncidentType.WASTED_STEPS, view.job.name, max(onset.start, since), "")
    case.findings = [finding]
    case.blame(finding)
    case.change(verdict=f"{message}. {advice}")
    return case
