"""All the decisions of one watch: whom to ask for what, and which incidents begin and end. No I/O, and no clock."""

from collections.abc import Iterable, Iterator, Mapping

from rankscope import durations
from rankscope.api.watch import (
    MAX_CAPTURES,
    MAX_INCIDENTS,
    CaptureRecord,
    IncidentType,
    JobName,
    Resolution,
    WatchSpec,
    WatchStatus,
)
from rankscope.protocol import Pulse, Watch
from rankscope.run._decisions.status import moment
from rankscope.watch import _captures, _cases, _loss
from rankscope.watch._cases import Case
from rankscope.watch._detector import Over
from rankscope.watch._episode import Crash, Episode
from rankscope.watch._job import Past, WatchedJob
from rankscope.watch._members import Member, PodView

_PULSES_A_SECOND = 100  # from the leads, and as many from the other pods
_LONGEST_PULSE_SECONDS = 10.0
_REPLAYED_CRASH_SECONDS = 900.0
_GONE_SECONDS = 90.0  # for which a pod that is no longer listed is remembered
_KEPT_SECONDS = 600.0  # and a job that has none
_SILENT_SECONDS = 60.0  # before the incidents of a job whose sidecars have all gone are closed


class Watcher:
    def __init__(self, uid: str, spec: WatchSpec, stored: WatchStatus, created: float, now: float) -> None:
        self.spec = spec
        self.jobs: dict[JobName, WatchedJob] = {}
        self.cases = [Case(incident, is_restored=True) for incident in stored.incidents or ()]  # the latest first
        self.captures = list(stored.captures or ())
        self.readings: Mapping[str, _loss.Reading] = {}  # of the namespace's ProfileSessions, by pod
        self._stored_losses = {one.workload: one.loss for one in stored.jobs or () if one.loss and one.loss.session}
        self._uid = uid
        self._created = created
        self._began = now
        self._pods: dict[str, tuple[WatchedJob, PodView]] = {}
        self._told: dict[str, tuple[float, bool, float]] = {}  # what each pod's last order was made from
        self._last_alive: dict[JobName, float] = {}
        for case in self.cases:
            case.capture_began = now
            if case.incident.url is None or (case.incident.end and case.incident.end.timestamp() > now - 120):
                case.store_at = [now + 5]  # by then the sidecars have told their history again

    def cases_of(self, job: JobName, *kinds: IncidentType) -> list[Case]:
        return [one for one in self.cases if one.incident.workload == job and (not kinds or one.incident.type in kinds)]

    def _open(self, job: WatchedJob, kind: IncidentType) -> Case | None:
        return next((case for case in self.cases_of(job.name, kind) if case.is_open), None)

    # What it is told.

    def set_members(self, members: Iterable[Member], now: float) -> None:
        listed = {member.uid: member for member in members}
        for uid, (job, pod) in list(self._pods.items()):
            pod.is_listed = uid in listed and listed[uid].job == job.name
            # One that is still connected has only lost its label, or gone to another watch.
            if not pod.is_listed and (
                uid in listed or (pod.is_connected and not job.episode and not pod.member.is_deleted)
            ):
                self._forget(uid)
        for uid, member in listed.items():
            if uid in self._pods:
                self._pods[uid][1].member = member
                continue
            if member.job not in self.jobs:
                least = self.spec.triggers.slowdown.percent / 100
                self.jobs[member.job] = WatchedJob(member.job, least, self._past(member.job, now))
                self.jobs[member.job].capture = self._stored_losses.pop(member.job, None)
            job = self.jobs[member.job]
            job.pods[uid] = PodView(member)
            self._pods[uid] = job, job.pods[uid]

    def _forget(self, uid: str) -> None:
        job, _ = self._pods.pop(uid)
        del job.pods[uid]
        self._told.pop(uid, None)

    def _past(self, job: JobName, now: float) -> Past:
        slowdowns = [case.incident for case in self.cases_of(job, IncidentType.SLOWDOWN)]
        slow = [(one.start.timestamp() - 5, one.end.timestamp()) for one in slowdowns if one.end]
        crashes = [
            end.timestamp() + 0.01 for case in self.cases_of(job, IncidentType.CRASH) if (end := case.incident.end)
        ]
        return Past(
            until=max((end for _, end in slow), default=0),
            slow=slow,
            going_on=next(filter(None, map(_cases.slowdown_of, slowdowns)), None),
            crashed_until=max(self._created, now - _REPLAYED_CRASH_SECONDS, *crashes),
        )

    def has(self, uid: str) -> bool:
        return uid in self._pods

    def set_connected(self, uid: str, is_connected: bool) -> None:
        """A new connection needs its order again."""
        self._told.pop(uid, None)
        if found := self._pods.get(uid):
            found[1].is_connected = is_connected

    def heard(self, uid: str, pulse: Pulse, now: float) -> None:
        if found := self._pods.get(uid):
            job, pod = found
            job.heard(pod, pulse, now)

    # What it wants.

    def orders(self, now: float, all_pods: int = 0) -> Iterator[tuple[str, Watch]]:
        """Those that have changed. `all_pods` counts those of every watch, whose pulses share one controller."""
        pods = max(all_pods, len(self._pods), 1)
        of_leads = max(1, round(len(self.jobs) * pods / max(len(self._pods), 1) / _PULSES_A_SECOND))
        of_others = max(2, round(pods / _PULSES_A_SECOND))
        for job in self.jobs.values():
            job.choose_a_lead(now)
        for uid, (job, pod) in self._pods.items():
            is_lead = pod is job.lead
            wanted = min(of_leads if is_lead else of_others, _LONGEST_PULSE_SECONDS), is_lead, pod.stored_until
            if pod.is_connected and self._told.get(uid) != wanted:
                self._told[uid], pod.seconds = wanted, wanted[0]
                yield uid, Watch(pod.seconds, job.timeline.end if is_lead else None, pod.stored_until)

    def due_episodes(self, now: float) -> dict[JobName, Episode]:
        """Fresh exit codes, and what has been deleted, tell a crash from a job that was stopped."""
        return {name: job.episode for name, job in self.jobs.items() if job.episode and job.episode.is_due(now)}

    def look(self, now: float) -> None:
        for uid in [
            uid for uid, (_, pod) in self._pods.items() if not pod.is_listed and now - pod.heard_at > _GONE_SECONDS
        ]:
            self._forget(uid)
        for job in list(self.jobs.values()):
            if job.training(now):
                self._last_alive[job.name] = now
            self._look_at_steps(job, now)
            self._look_at_arrivals(job, now)
            self._look_at_endings(job, now)
            self._look_for_a_hang(job, now)
            _loss.take_captures(job, self.readings, now)
            if not job.pods and now - self._last_alive.get(job.name, 0) > _KEPT_SECONDS:
                del self.jobs[job.name]
                self._last_alive.pop(job.name, None)
        for case in self.cases:
            if case.is_open and self._has_ended(case.incident.workload, now):
                self._end_with_its_job(case, now)
        self.captures += _captures.start_due(
            self.spec, [one for one in self.cases if one.incident.workload in self.jobs], self.captures, now
        )
        self._prune(now)

    def end_all(self, now: float) -> None:
        """The jobs have ended, and there is no time to see that from their pulses."""
        for case in self.cases:
            if case.is_open:
                self._end_with_its_job(case, now)
            elif case.store_at:
                case.store_at, case.is_stored = [0.0], False

    def _end_with_its_job(self, case: Case, now: float) -> None:
        case.close(self._last_alive.get(case.incident.workload, now), Resolution.JOB_ENDED, now)

    def _has_ended(self, name: JobName, now: float) -> bool:
        job, quiet = self.jobs.get(name), now - self._last_alive.get(name, self._began)
        if job is None or not job.pods:
            return quiet > (5 if job else _SILENT_SECONDS)
        has_said_so = all(pod.pulse and not pod.ranks for pod in job.pods.values())
        is_gone = all(pod.is_deleted or pod.member.exits or (pod.pulse and not pod.ranks) for pod in job.pods.values())
        return quiet > 5 if has_said_so else is_gone and quiet > _SILENT_SECONDS

    def _add(self, case: Case) -> Case:
        self.cases.append(case)
        self.cases.sort(key=lambda one: -one.start)
        return case

    def _look_at_steps(self, job: WatchedJob, now: float) -> None:
        trigger = self.spec.triggers.slowdown
        job.detector.least = trigger.percent / 100
        for change in job.changes:
            if not isinstance(change, Over):
                is_known = any(
                    change.start <= (one.incident.end or moment(now)).timestamp()
                    for one in self.cases_of(job.name, IncidentType.SLOWDOWN)
                )
                if trigger.enabled and not is_known and change.start >= self._created - 60:
                    self._add(_cases.of_a_slowdown(self._uid, job.name, change))
            elif case := self._open(job, IncidentType.SLOWDOWN):
                case.close(change.at, Resolution.RECOVERED if change.has_recovered else Resolution.BECAME_NORMAL, now)
        job.changes.clear()

    def _look_at_arrivals(self, job: WatchedJob, now: float) -> None:
        trigger, step_seconds = self.spec.triggers.straggler, job.timeline.step_seconds()
        if step_seconds is None:
            return
        case = self._open(job, IncidentType.STRAGGLER)
        followed = case.incident.seemed_late if case else None
        ranks = sum(pod.ranks for pod in job.pods.values())
        found = job.lateness.judge(ranks, step_seconds * trigger.percent / 100, followed, now)
        if case and followed is not None and (since := job.lateness.back_on_time(followed)):
            case.close(since, Resolution.RECOVERED, now)
        if not found or case or not trigger.enabled or job.detector.slowdown:
            return
        # A capture has cleared this rank of this very job, or a slowdown has told of it.
        earlier = [one for one in self.cases_of(job.name) if one.start >= job.started]
        cleared = {
            one.incident.seemed_late
            for one in earlier
            if one.incident.resolution is Resolution.WITHDRAWN and now - one.start < _captures.DAY_SECONDS
        }
        told = {one.incident.rank for one in earlier if one.incident.resolution is Resolution.BECAME_NORMAL}
        since = max((end.timestamp() for one in earlier if (end := one.incident.end)), default=0)
        is_stale = now - since < 20  # its rounds may still be those of an incident that has just ended
        if not is_stale and (late := next((one for one in found if one.rank not in told | cleared), None)):
            self._add(_cases.of_a_straggler(self._uid, job.name, late, step_seconds))

    def _look_for_a_hang(self, job: WatchedJob, now: float) -> None:
        trigger, case, last_sign = self.spec.triggers.hang, self._open(job, IncidentType.HANG), job.last_sign(now)
        if case and job.episode and job.episode.is_judged and job.episode.is_clean and not job.training(now):
            case.close(job.episode.latest, Resolution.WITHDRAWN, now, "withdrawn, since the job finished: ")
        elif case and last_sign > case.start + 2:
            if (job.episode and not job.episode.is_clean) or job.restarted_at > case.start or job.started > case.start:
                self._end_with_its_job(case, now)
            else:
                case.close(last_sign, Resolution.WITHDRAWN, now, "withdrawn, since the job went on: ")
        elif not case and trigger.enabled and job.is_stuck(durations.seconds(trigger.after), now):
            earlier = [one.incident.end for one in self.cases_of(job.name, IncidentType.HANG, IncidentType.CRASH)]
            if not any(end and end.timestamp() > last_sign + 2 for end in earlier):
                self._add(_cases.of_a_hang(self._uid, job.name, last_sign))

    def _look_at_endings(self, job: WatchedJob, now: float) -> None:
        if (episode := job.episode) is None:
            return
        episode.had_hung |= self._open(job, IncidentType.HANG) is not None
        case = next((case for case in self.cases if case.incident.id == episode.incident), None)
        if (
            episode.is_due(now)
            and (crash := episode.judge(job.pods.values(), now))
            and self.spec.triggers.crash.enabled
        ):
            if case:
                case.crashed(crash)
            else:
                case = self._new_crash(job, crash, now)
                episode.incident = case.incident.id
        if episode.is_judged and (case is None or case.is_stored):
            for pod in job.pods.values():
                if pod.pulse and pod.pulse.is_terminating:
                    pod.stored_until = episode.latest
        if episode.is_over(job.restarted_at, now) and (case is None or case.is_stored):
            job.episode, job.endings_until = None, episode.latest
            for pod in job.pods.values():
                pod.stored_until = episode.latest

    def _new_crash(self, job: WatchedJob, crash: Crash, now: float) -> Case:
        """A job that crashes in a loop must not push every other incident out."""
        fresh = _cases.of_a_crash(self._uid, job.name, crash)
        last = next(iter(self.cases_of(job.name, IncidentType.CRASH)), None)
        if (
            last
            and last.incident.end
            and fresh.start - last.incident.end.timestamp() < durations.seconds(self.spec.cooldown) + 60
        ):
            has_stepped = job.timeline.end > last.incident.end.timestamp()
            if not has_stepped and not any(one.has_failed_itself and one.ending.exception for one in crash.ended):
                last.change(end=fresh.incident.end)  # ranks that waited for the failed one until their timeout
                job.episode = None
                job.endings_until = crash.ended[-1].ending.at
                return last
            if (last.incident.rank, last.incident.reason, last.incident.where) == (
                fresh.incident.rank,
                fresh.incident.reason,
                fresh.incident.where,
            ):
                last.crashed(crash)
                last.change(count=(last.incident.count or 1) + 1)
                return last
        if hang := self._open(job, IncidentType.HANG):
            fresh.change(note=f"The job had hung before it: see {hang.incident.id}.")
        return self._add(fresh)

    def take_survey(self, now: float) -> tuple[str, JobName] | None:
        """The name of a ProfileSession to create, and its job."""
        if (job := _captures.next_survey(self.spec, self.jobs.values(), self.cases, self.captures, now)) is None:
            return None
        job.is_surveyed = True
        self.captures.append(CaptureRecord(workload=job.name, time=moment(now), is_survey=True))
        return _cases.name_for(self._uid, "survey", job.name, job.started), job.name

    def _prune(self, now: float) -> None:
        self.captures = [one for one in self.captures if one.time.timestamp() > now - _captures.DAY_SECONDS][
            -MAX_CAPTURES:
        ]
        # One that is not yet in the bucket, or still open, stays in memory beyond what the status can list.
        spare = [case for case in self.cases if not case.is_open and case.is_told]
        for case in spare[::-1][: max(0, len(self.cases) - MAX_INCIDENTS)]:
            self.cases.remove(case)
