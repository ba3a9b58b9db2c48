"""All the decisions of one watch: whom to ask for what, and which incidents begin and end. No I/O, and no clock."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from rankscope import durations
from rankscope.api.watch import (
    MAX_CAPTURES,
    MAX_INCIDENTS,
    CaptureRecord,
    CaptureState,
    IncidentType,
    JobName,
    Resolution,
    WatchSpec,
    WatchStatus,
)
from rankscope.records.protocol import Pulse, Watch
from rankscope.run.decisions.status import moment
from rankscope.watch import captures, cases, causes, crash_cases, loss
from rankscope.watch.cases import Case
from rankscope.watch.episode import Crash, Episode
from rankscope.watch.job import Past, WatchedJob
from rankscope.watch.members import Member, PodView
from rankscope.watch.step_changes import Over

_PULSES_A_SECOND = 100  # from the leads, and as many from the other pods
_LONGEST_PULSE_SECONDS = 10.0
_REPLAYED_CRASH_SECONDS = 900.0
_UNWRITTEN_SECONDS = 120.0  # before a status was last written, a crash may not have been in it yet
_RECONNECT_SECONDS = 10.0  # after a restart, for the sidecars to tell what a container's exit code does not
_SETTLE_SECONDS = 20.0  # after an incident's end, the rounds of arrivals may still be its own
_RESTART_SECONDS = 60.0  # so that a crash loop is one incident also with no cooldown
_GONE_SECONDS = 90.0  # for which a pod that is no longer listed is remembered
_KEPT_SECONDS = 600.0  # and a job that has none
_SILENT_SECONDS = 60.0  # before the incidents of a job whose sidecars have all gone are closed


class Watcher:
    def __init__(self, uid: str, spec: WatchSpec, stored: WatchStatus, created: float, now: float) -> None:
        self.spec = spec
        self.jobs: dict[JobName, WatchedJob] = {}
        self.cases = [Case(incident, is_restored=True) for incident in stored.incidents or ()]  # the latest first
        self.captures = list(stored.captures or ())
        self.readings: Mapping[str, loss.Reading] = {}  # of the namespace's ProfileSessions, by pod
        self._stored_losses = {one.workload: one.loss for one in stored.jobs or () if one.loss and one.loss.session}
        self._uid = uid
        self._created = created
        self.began = now
        self._written_at = stored.updated_at.timestamp() if stored.updated_at else 0
        self._elsewhere: set[JobName] = set()  # jobs that run, and that this watch does not cover
        self._pods: dict[str, tuple[WatchedJob, PodView]] = {}
        self._told: dict[str, tuple[float, bool, float]] = {}  # what each pod's last order was made from
        self._last_alive: dict[JobName, float] = {}
        for case in self.cases:
            case.capture_began = now
            is_recent = case.incident.end is None or case.incident.end.timestamp() > now - 120
            if case.incident.url is None or case.incident.note or is_recent:  # the note may be of a failed write
                case.store_at = [now + 5]  # by then the sidecars have told their history again

    def cases_of(self, job: JobName, *kinds: IncidentType) -> list[Case]:
        return [one for one in self.cases if one.incident.workload == job and (not kinds or one.incident.type in kinds)]

    def _open(self, job: WatchedJob, kind: IncidentType) -> Case | None:
        return next((case for case in self.cases_of(job.name, kind) if case.is_open), None)

    # What it is told.

    def set_members(self, members: Iterable[Member], now: float) -> None:
        """`now` is when the list was asked for."""
        listed = {member.uid: member for member in members}
        own = {uid: member for uid, member in listed.items() if not member.is_elsewhere}
        self._elsewhere = {one.job for one in listed.values() if one.running_since} - {one.job for one in own.values()}
        for uid, (job, pod) in list(self._pods.items()):
            if uid not in listed:
                pod.listed(None, now)
            elif uid not in own or own[uid].job != job.name:
                self._forget(uid)
                if not job.pods:
                    self._elsewhere.add(job.name)
                    del self.jobs[job.name]
        for uid, member in own.items():
            if member.job not in self.jobs:
                least = self.spec.triggers.slowdown.percent / 100
                self.jobs[member.job] = WatchedJob(member.job, least, self._past(member.job, now), now)
                self.jobs[member.job].capture = self._stored_losses.pop(member.job, None)
            job = self.jobs[member.job]
            pod = job.pods.setdefault(uid, PodView(member))
            self._pods[uid] = job, pod
            pod.listed(member, now)
            job.read_the_status_of(pod, now)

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
        unrecorded_since = now - _REPLAYED_CRASH_SECONDS
        if now - self.began < _SILENT_SECONDS:  # however long no controller ran
            unrecorded_since = min(unrecorded_since, self._written_at - _UNWRITTEN_SECONDS)
        return Past(
            until=max((end for _, end in slow), default=0),
            slow=slow,
            going_on=next(filter(None, map(cases.slowdown_of, slowdowns)), None),
            crashed_until=max(self._created, unrecorded_since, *crashes),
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

    def being_captured(self, uids: Iterable[str], now: float) -> None:
        for job in {self._pods[uid][0] for uid in uids if uid in self._pods}:
            job.captured(now, now)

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

    def due_episodes(self, now: float) -> list[tuple[WatchedJob, Episode]]:
        """Fresh exit codes, and what has been deleted, tell a crash from a job that was stopped."""
        return [(job, one) for job in self.jobs.values() for one in job.episodes if self._is_due(job, one, now)]

    def _is_due(self, job: WatchedJob, episode: Episode, now: float) -> bool:
        may_tell_more = any(pod.member.running_since and not pod.pulse for pod in job.pods.values())
        return episode.is_due(now) and not (may_tell_more and now - self.began < _RECONNECT_SECONDS)

    def needs_fresh_members(self, now: float) -> bool:
        """Whether a decision depends on what has been deleted. For a new ending that shows which came first."""
        has_new_endings = any(episode.is_new for job in self.jobs.values() for episode in job.episodes)
        return (
            has_new_endings or bool(self.due_episodes(now)) or any(self._hangs(one, now) for one in self.jobs.values())
        )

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
            self._look_for_the_cause(job, now)
            self._look_at_endings(job, now)
            self._look_for_a_hang(job, now)
            loss.take_captures(job, self.readings, now)
            if not job.pods and not job.episodes and now - self._last_alive.get(job.name, 0) > _KEPT_SECONDS:
                del self.jobs[job.name]
                self._last_alive.pop(job.name, None)
        for case in self.cases:
            if case.is_open and case.incident.workload in self._elsewhere - self.jobs.keys():
                case.close(now, Resolution.JOB_LEFT, now)
            elif case.is_open and self._has_ended(case.incident.workload, now):
                self._end_with_its_job(case, now)
        self.captures = captures.without_unused(self.cases, self.captures)
        self.captures += captures.start_due(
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
        if case.incident.type is IncidentType.SLOWDOWN and (job := self.jobs.get(case.incident.workload)):
            job.detector.forget()

    def _has_ended(self, name: JobName, now: float) -> bool:
        job, quiet = self.jobs.get(name), now - self._last_alive.get(name, self.began)
        if job is None or not job.pods:
            return quiet > (5 if job else _SILENT_SECONDS)
        if job.is_idle(now):
            return True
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
                is_of_our_time = change.start >= self._created - 60 or change is job.detector.slowdown
                if trigger.enabled and not is_known and is_of_our_time:
                    self._add(cases.of_a_slowdown(self._uid, job.name, change))
            elif case := self._open(job, IncidentType.SLOWDOWN):
                case.close(change.at, Resolution.RECOVERED if change.has_recovered else Resolution.BECAME_NORMAL, now)
        job.changes.clear()

    def _look_at_arrivals(self, job: WatchedJob, now: float) -> None:
        trigger, step_seconds = self.spec.triggers.straggler, job.timeline.step_seconds()
        if step_seconds is None:
            return
        case = self._open(job, IncidentType.STRAGGLER)
        blamed = case or self._open(job, IncidentType.SLOWDOWN)
        followed = blamed.incident.seemed_late if blamed else None
        ranks = sum(pod.ranks for pod in job.pods.values())
        least, excused = step_seconds * trigger.percent / 100, job.excused_seconds(step_seconds)
        found = job.lateness.judge(ranks, least, followed, now, excused)
        if case and followed is not None and (since := job.lateness.back_on_time(followed)):
            case.close(since, Resolution.RECOVERED, now)
        if not found or case or not trigger.enabled or job.detector.slowdown:
            return
        # A capture has cleared this rank of this very job, or a slowdown has told of it.
        earlier = [one for one in self.cases_of(job.name) if one.start >= job.started]
        cleared = {
            one.incident.seemed_late
            for one in earlier
            if one.incident.resolution is Resolution.WITHDRAWN and now - one.start < captures.DAY_SECONDS
        }
        told = {one.incident.rank for one in earlier if one.incident.resolution is Resolution.BECAME_NORMAL}
        since = max((end.timestamp() for one in earlier if (end := one.incident.end)), default=0)
        late = next((one for one in found if one.rank not in told | cleared), None)
        if late and now - since >= _SETTLE_SECONDS:
            self._add(cases.of_a_straggler(self._uid, job.name, late, step_seconds))

    def _look_for_the_cause(self, job: WatchedJob, now: float) -> None:
        """A slowdown gets its rank with no capture. If the cause changes while it lasts, that is another incident."""
        case, slowdown, step = (
            self._open(job, IncidentType.SLOWDOWN),
            job.detector.slowdown,
            job.timeline.step_seconds(),
        )
        if not (case and slowdown and step) or case.incident.capture is CaptureState.RUNNING:
            return
        incident, behind = case.incident, causes.behind_a_slowdown(job, case.incident)
        is_on_time = incident.seemed_late is not None and job.lateness.back_on_time(incident.seemed_late)
        if step > slowdown.below and (is_on_time or (behind and causes.is_cleared(job, incident.rank, incident.cause))):
            since = max(behind[0].since if behind else is_on_time or now, case.start + 1)
            case.close(since, Resolution.SUPERSEDED, now)
            self._add(cases.of_a_slowdown(self._uid, job.name, replace(slowdown, start=since, during=step)))
        elif behind and incident.rank is None and incident.cause is None:
            case.seems_late(behind[0].rank, *job.place_of(behind[0].rank), causes.clause(job, behind))
        elif incident.seemed_late is None and any(late.rank == incident.rank for late in behind):
            case.change(seemed_late=incident.rank)

    def _look_for_a_hang(self, job: WatchedJob, now: float) -> None:
        case, last_sign = self._open(job, IncidentType.HANG), job.last_sign(now)
        has_failed = any(not episode.is_clean for episode in job.episodes)
        has_finished = job.episodes and job.episodes[-1].is_judged and not has_failed and not job.training(now)
        if case and has_finished:
            case.close(job.episodes[-1].latest, Resolution.WITHDRAWN, now, "withdrawn, since the job finished: ")
        elif case and last_sign > case.start + 2:
            if has_failed or job.restarted_at > case.start or job.started > case.start:
                self._end_with_its_job(case, now)
            else:
                case.close(last_sign, Resolution.WITHDRAWN, now, "withdrawn, since the job went on: ")
        elif self._hangs(job, now):
            self._add(cases.of_a_hang(self._uid, job.name, last_sign))

    def _hangs(self, job: WatchedJob, now: float) -> bool:
        """And has no incident for that yet."""
        trigger = self.spec.triggers.hang
        if not (trigger.enabled and job.is_stuck(durations.seconds(trigger.after), now)):
            return False
        ends = [case.incident.end for case in self.cases_of(job.name, IncidentType.HANG, IncidentType.CRASH)]
        return not any(end is None or end.timestamp() > job.last_sign(now) + 2 for end in ends)

    def _look_at_endings(self, job: WatchedJob, now: float) -> None:
        is_stored = True
        for episode in job.episodes:
            episode.had_hung |= self._open(job, IncidentType.HANG) is not None
            case = next((case for case in self.cases if case.incident.id == episode.incident), None)
            crash = episode.judge(job.pods.values(), now) if self._is_due(job, episode, now) else None
            if crash and self.spec.triggers.crash.enabled:
                case = self._record(job, episode, crash)
            is_stored &= episode.is_judged and (case is None or case.is_stored)
        if not (job.episodes and is_stored):
            return
        for pod in job.pods.values():
            if pod.pulse and pod.pulse.is_terminating:
                pod.stored_until = max(episode.latest for episode in job.episodes)
        while job.episodes and job.episodes[0].is_over(job.restarted_at, now):
            job.endings_until = max(job.endings_until, job.episodes.pop(0).latest)
            for pod in job.pods.values():
                pod.stored_until = max(pod.stored_until, job.endings_until)

    def _record(self, job: WatchedJob, episode: Episode, crash: Crash) -> Case:
        earlier = self.cases_of(job.name, IncidentType.CRASH)
        repeat_seconds = durations.seconds(self.spec.cooldown) + _RESTART_SECONDS
        if (case := crash_cases.earlier_case(crash, episode, earlier, job.timeline.end, repeat_seconds)) is None:
            case = self._add(cases.of_a_crash(self._uid, job.name, crash))
            if hang := self._open(job, IncidentType.HANG):
                case.change(note=f"The job had hung before it: see {hang.incident.id}.")
        episode.incident = case.incident.id
        return case

    def take_survey(self, now: float) -> tuple[str, JobName] | None:
        """The name of a ProfileSession to create, and its job."""
        if (job := captures.next_survey(self.spec, self.jobs.values(), self.cases, self.captures, now)) is None:
            return None
        job.is_surveyed = True
        self.captures.append(CaptureRecord(workload=job.name, time=moment(now), is_survey=True))
        return cases.name_for(self._uid, "survey", job.name, job.started), job.name

    def _prune(self, now: float) -> None:
        self.captures = [one for one in self.captures if one.time.timestamp() > now - captures.DAY_SECONDS][
            -MAX_CAPTURES:
        ]
        # One that is not yet in the bucket, or still open, stays in memory beyond what the status can list.
        spare = [case for case in self.cases if not case.is_open and case.is_told]
        for case in spare[::-1][: max(0, len(self.cases) - MAX_INCIDENTS)]:
            self.cases.remove(case)
