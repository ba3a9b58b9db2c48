"""No rank makes progress."""

from collections.abc import Iterator

from rankscope import durations, thresholds
from rankscope.api.watch import IncidentType, Resolution
from rankscope.messages.phrases import ranks_named, whereabouts
from rankscope.watch import cases
from rankscope.watch.cases import Case
from rankscope.watch.detectors.changes import Closed, Opened
from rankscope.watch.job import WatchedJob
from rankscope.watch.job_view import JobView


class Hangs:
    def observe(self, view: JobView, now: float) -> Iterator[Opened | Closed]:
        job, case = view.job, view.open_case(IncidentType.HANG)
        if case is None:
            if is_new(view, now):
                case = cases.of_a_hang(view.watch_uid, job.name, job.last_sign(now))
                _name_the_holdouts(case, job, now)
                yield Opened(case)
            return
        last_sign = job.last_sign(now)
        has_failed = any(not episode.is_clean for episode in job.episodes)
        has_finished = job.episodes and job.episodes[-1].is_judged and not has_failed and not job.training(now)
        if has_finished:
            yield Closed(case, job.episodes[-1].latest, Resolution.WITHDRAWN, "withdrawn, since the job finished: ")
        elif last_sign > case.start + thresholds.PROGRESS_JITTER_SECONDS:
            if has_failed or job.restarted_at > case.start or job.started > case.start:
                yield Closed(case, job.last_alive or now, Resolution.JOB_ENDED)
            else:
                yield Closed(case, last_sign, Resolution.WITHDRAWN, "withdrawn, since the job went on: ")


def _name_the_holdouts(case: Case, job: WatchedJob, now: float) -> None:
    """Until a capture tells more, which takes a very large job a minute. Only if all other ranks are seen to wait."""
    pulses = [(pod.member, pod.pulse) for pod in job.training(now) if pod.pulse]
    if job.has_other_roles or any(pulse.holdouts is None for _, pulse in pulses):
        return
    found = [(holdout, member) for member, pulse in pulses for holdout in pulse.holdouts or ()]
    ranks = sum(pulse.ranks for _, pulse in pulses)
    is_whole = ranks == max(pulse.world_size for _, pulse in pulses)
    if not is_whole or not 0 < len(found) <= min(thresholds.HANG_HOLDOUTS, ranks / 2):
        return
    (first, home), is_alone = found[0], len(found) == 1
    numbers = sorted(holdout.rank for holdout, _ in found)
    who = whereabouts(first.rank, home.pod, home.node) if is_alone else ranks_named(numbers)
    line = first.line if all(holdout.line == first.line for holdout, _ in found) else None
    where = f", and {'sits' if is_alone else 'sit'} in {line.where}" if line else ""
    clause = f"of {ranks:,} ranks only {who} {'does' if is_alone else 'do'} not wait for the others{where}"
    case.narrow(line, clause)
    case.is_urgent = not job.is_small
    if all(member is home for _, member in found):
        case.change(rank=first.rank if is_alone else None, pod=home.pod, node=home.node)


def is_new(view: JobView, now: float) -> bool:
    """Whether the job hangs, and has no incident for that yet."""
    job, trigger = view.job, view.spec.triggers.hang
    if not (trigger.enabled and job.is_stuck(durations.seconds(trigger.after), now)):
        return False
    ends = [case.incident.end for case in view.cases(IncidentType.HANG, IncidentType.CRASH)]
    return not any(
        end is None or end.timestamp() > job.last_sign(now) + thresholds.PROGRESS_JITTER_SECONDS for end in ends
    )
