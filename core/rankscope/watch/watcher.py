"""All the decisions of one watch: whom to ask for what, and which incidents begin and end. No I/O, and no clock."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from rankscope import thresholds
from rankscope.api.target import WorkloadKind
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
from rankscope.cluster.workloads import UNLABELLED
from rankscope.records.protocol import Pulse, Watch
from rankscope.run.decisions.status import moment
from rankscope.watch import captures, cases, goodput, loss
from rankscope.watch.cases import Case
from rankscope.watch.detectors import DETECTORS, hang
from rankscope.watch.detectors.changes import Closed, Detector, Opened
from rankscope.watch.episode import Episode
from rankscope.watch.job import Past, WatchedJob
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import JobLedger
from rankscope.watch.members import Member, PodView
from rankscope.watch.pace import Pace
from rankscope.watch.periods import Periods
from rankscope.watch.returning import Returning

_REPLAYS_AT_ONCE = 125  # jobs whose leads tell all the steps that they remember. More would hold up the heartbeats.
_REPLAYED_CRASH_SECONDS = 900.0
_UNWRITTEN_SECONDS = 120.0  # before a status was last written, a crash may not have been in it yet
_GONE_SECONDS = 90.0  # for which a pod that is no longer listed is remembered
_KEPT_SECONDS = 600.0  # and a job that has none
_OF_ITS_TIME = "time", "goodput", "gpu_hours", "time_since"  # a job's fields that its ledger fills


class Watcher:
    def __init__(
        self, uid: str, spec: WatchSpec, stored: WatchStatus, created: float, now: float, pace: Pace | None = None
    ) -> None:
        self.spec = spec
        self.pace = pace or Pace()  # which all watches of a controller share
        self.jobs: dict[JobName, WatchedJob] = {}
        self.cases = [Case(incident, is_restored=True) for incident in stored.incidents or ()]  # the latest first
        self.captures = list(stored.captures or ())
        self.without_pods: Mapping[JobName, str] = {}  # the jobs that a queue or a quota holds, and why
        self.readings: Mapping[str, loss.Reading] = {}  # of the namespace's ProfileSessions, by pod
        self._stored_jobs = {job.workload: job for job in stored.jobs or ()}
        self._uid = uid
        self._all_pods = 0  # of every watch
        self._created = created
        self.began = now
        self.returning = Returning(now)
        self._written_at = stored.updated_at.timestamp() if stored.updated_at else 0
        self._elsewhere: set[JobName] = set()  # jobs that run, and that this watch does not cover
        self._pods: dict[str, tuple[WatchedJob, PodView]] = {}
        self._told: dict[str, tuple[float, bool, float]] = {}  # what each pod's last order was made from
        self._suspected: set[JobName] = set()  # small jobs that may be slowing, or have a late rank
        self._detectors: dict[JobName, list[Detector]] = {}
        for case in self.cases:
            case.capture_began = now
            is_recent = case.incident.end is None or case.incident.end.timestamp() > now - 120
            if case.incident.url is None or case.incident.note or is_recent:  # the note may be of a failed write
                case.store_at = [now + 5]  # by then the sidecars have told their history again

    def cases_of(self, job: JobName, *kinds: IncidentType) -> list[Case]:
        named = (case for case in self.cases if case.incident.workload.name == job.name)  # quicker than a model's ==
        own = (case for case in named if case.incident.workload.kind == job.kind)
        return [case for case in own if not kinds or case.incident.type in kinds]

    def view(self, job: WatchedJob) -> JobView:
        cases_of_it = partial(self.cases_of, job.name)
        return JobView(job, self.spec, self._uid, self._created, self.returning.since, cases_of_it, self._all_pods)

    # What it is told.

    def set_members(self, members: Iterable[Member], now: float) -> None:
        """`now` is when the list was asked for."""
        listed = {member.uid: member for member in members}
        own = {uid: member for uid, member in listed.items() if not member.is_elsewhere}
        self.returning.listed(own.values(), now)
        self._elsewhere = {member.job for member in listed.values() if member.running_since} - {
            member.job for member in own.values()
        }
        connected = {uid for uid, (_, pod) in self._pods.items() if pod.is_connected}  # a pod may change its job
        for uid, (job, pod) in list(self._pods.items()):
            if uid not in listed:
                job.has_lost(pod, now)
            elif uid not in own or own[uid].job != job.name:
                self._forget(uid)
                is_succeeded = uid in own and own[uid].since > pod.member.since and job.name.kind in UNLABELLED
                if not job.pods and not is_succeeded:  # such a job has ended, and its crash may yet have to be judged
                    self._elsewhere.add(job.name)
                    self._drop(job.name)
        latest_first = sorted(own.values(), key=lambda member: -(member.created or member.started or now))
        first_starts = {member.job: member.created or member.started or now for member in latest_first}
        for uid, member in own.items():
            if member.job not in self.jobs:
                self._take_up(member.job, first_starts[member.job], now)
            job = self.jobs[member.job]
            pod = job.pods[uid] = job.pods.get(uid) or PodView(member, is_connected=uid in connected)
            self._pods[uid] = job, pod
            pod.listed(member, now)
            job.read_the_status_of(pod, now)
        for job in self.jobs.values():
            job.books.note_the_starts(pod.member for pod in job.pods.values() if pod.is_listed)

    def _take_up(self, name: JobName, started: float, now: float) -> None:
        listed, ledger = self._stored_jobs.pop(name, None), JobLedger(started)
        if listed and listed.time_since:
            ledger = JobLedger.of(listed.time_since.timestamp(), listed.time or {})
        min_growth = self.spec.triggers.slowdown.percent / 100
        job = self.jobs[name] = WatchedJob(name, min_growth, self._past(name, now), ledger, now)
        if listed:
            job.books.url, job.books.shown = listed.url, {field: getattr(listed, field) for field in _OF_ITS_TIME}
            job.capture = listed.loss if listed.loss and listed.loss.session else None
        self._detectors[name] = [detector() for detector in DETECTORS]

    def _drop(self, name: JobName) -> None:
        del self.jobs[name], self._detectors[name]

    def _forget(self, uid: str) -> None:
        job, _ = self._pods.pop(uid)
        del job.pods[uid]
        job.a_pod_has_changed()
        self._told.pop(uid, None)

    def _past(self, job: JobName, now: float) -> Past:
        slowdowns = [case.incident for case in self.cases_of(job, IncidentType.SLOWDOWN)]
        slow = [(incident.start.timestamp() - 5, incident.end.timestamp()) for incident in slowdowns if incident.end]
        crashes = [
            end.timestamp() + 0.01 for case in self.cases_of(job, IncidentType.CRASH) if (end := case.incident.end)
        ]
        unrecorded_since = now - _REPLAYED_CRASH_SECONDS
        if now - self.began < thresholds.JOB_SILENT_SECONDS:  # however long no controller ran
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
            job, pod = found
            pod.is_connected = is_connected
            job.a_pod_has_changed()

    def heard(self, uid: str, pulse: Pulse, now: float, slurm_job: str = "") -> None:
        """A node may tell of its next Slurm job before it is listed as a pod of that. It then tells it all again."""
        if found := self._pods.get(uid):
            job, pod = found
            self.returning.heard(uid, now)
            if job.name.kind != WorkloadKind.SLURM_JOB or slurm_job in ("", job.name.name):
                job.heard(pod, pulse, now, self.pace.run_seconds)
                if pod is job.lead and job.is_small and job.step_changes.may_be_slowing:
                    self._suspected.add(job.name)

    def being_captured(self, uids: Iterable[str], now: float) -> None:
        for job in {self._pods[uid][0] for uid in uids if uid in self._pods}:
            job.captured(now, now)

    # What it wants.

    def orders(self, now: float, all_pods: int = 0) -> Iterator[tuple[str, Watch]]:
        """Those that have changed. `all_pods` counts those of every watch, whose pulses share one controller."""
        self._all_pods = max(all_pods, len(self._pods), 1)
        for job in self.jobs.values():
            job.choose_a_lead(now)
        self._ask_for_steps(now)
        return self._orders_for(list(self.jobs.values()), now)

    def _orders_for(self, jobs: Iterable[WatchedJob], now: float) -> Iterator[tuple[str, Watch]]:
        all_jobs = len(self.jobs) * self._all_pods / max(len(self._pods), 1)
        periods = Periods.among(self._all_pods, all_jobs, self.pace.run_seconds)
        for job in jobs:
            suspected = job.suspected_pods(now)
            if not self.pace.may_hurry(job, len(suspected)):
                suspected = set()
            (self._suspected.add if suspected and job.is_small else self._suspected.discard)(job.name)
            of_others = periods.of_a_quiet_job if job.is_quiet else periods.of_others
            for uid, pod in job.pods.items():
                is_lead = pod is job.lead and job.asked_for_steps_at > 0
                seconds = periods.of_leads if is_lead else of_others
                wanted = min(seconds, periods.of_suspects) if uid in suspected else seconds, is_lead, pod.stored_until
                if pod.is_connected and (told := self._told.get(uid)) != wanted:
                    self._told[uid] = wanted
                    remembers = told is not None and told[1:] == wanted[1:] and pod.pulse is not None
                    pod.ask_every(wanted[0], now)
                    job.a_pod_has_changed()
                    yield uid, Watch(pod.seconds, job.timeline.end if is_lead else None, pod.stored_until, remembers)

    def look_at_the_suspected(self, now: float) -> list[tuple[str, Watch]]:
        """Between two looks at a large fleet. Returns their orders. A hang and a crash wait for fresh members."""
        self._suspected &= self.jobs.keys()
        orders = list(self._orders_for([self.jobs[name] for name in self._suspected], now))
        for job in [self.jobs[name] for name in self._suspected]:
            if not job.episodes and not hang.is_new(self.view(job), now):
                self._look_at(job, now)
        return orders

    def _ask_for_steps(self, now: float) -> None:
        """In a large fleet the handshakes go first: a sidecar that has to wait gives up, and costs another."""
        unasked = [job for job in self.jobs.values() if job.lead and not job.asked_for_steps_at]
        if len(unasked) > _REPLAYS_AT_ONCE:
            unasked = [] if self.returning.is_in_a_rush(now) else unasked[:_REPLAYS_AT_ONCE]
            self.returning.goes_on(now)
        for job in unasked:
            job.asked_for_steps_at = now

    def due_episodes(self, now: float) -> list[tuple[WatchedJob, Episode]]:
        """Fresh exit codes, and what has been deleted, tell a crash from a job that was stopped."""
        episodes = ((job, episode) for job in self.jobs.values() for episode in job.episodes)
        return [(job, episode) for job, episode in episodes if self.view(job).is_due(episode, now)]

    def needs_fresh_members(self, now: float) -> bool:
        """Whether a decision depends on what has been deleted. For a new ending that shows which came first."""
        has_new_endings = any(episode.is_new for job in self.jobs.values() for episode in job.episodes)
        hangs = (hang.is_new(self.view(job), now) for job in self.jobs.values())
        return has_new_endings or bool(self.due_episodes(now)) or any(hangs)

    def look(self, now: float) -> None:
        for uid in [
            uid for uid, (_, pod) in self._pods.items() if not pod.is_listed and now - pod.heard_at > _GONE_SECONDS
        ]:
            self._forget(uid)
        for name in self.without_pods:
            if name not in self.jobs:
                self._take_up(name, int(now), now)  # whole seconds, as the workload's creation has
            self.jobs[name].books.queued_at = now
        for job in list(self.jobs.values()):
            self._look_at(job, now)
        for case in self.cases:
            if case.is_open and case.incident.workload in self._elsewhere - self.jobs.keys():
                case.close(now, Resolution.JOB_LEFT, now)
            elif case.is_open and self._has_ended(case.incident.workload, now):
                self._end_with_its_job(case, now)
        self.captures = captures.without_unused(self.cases, self.captures)
        self.captures += captures.start_due(
            self.spec, [case for case in self.cases if case.incident.workload in self.jobs], self.captures, now
        )
        self._prune(now)

    def _look_at(self, job: WatchedJob, now: float) -> None:
        if job.training(now):
            job.last_alive = now
        view = self.view(job)
        for detector in self._detectors[job.name]:
            for change in detector.observe(view, now):
                self._apply(change, now)
        for case in view.cases():
            case.name_the_role(job.roles)
            case.note_the_readings(job.pods.values())
        loss.take_captures(job, self.readings, now)
        loss.judge(job, [case.incident for case in view.cases()], now)
        job.count_its_gpus(now)
        job.note_its_history(now)
        job.books.ledger = goodput.settled(view, now)
        if not job.pods and not job.episodes and now - max(job.last_alive, job.books.queued_at) > _KEPT_SECONDS:
            self._drop(job.name)

    def end_all(self, now: float) -> None:
        """The jobs have ended, and there is no time to see that from their pulses."""
        self.look(now)  # their last pulses may tell of a recovery
        for case in self.cases:
            if case.is_open:
                self._end_with_its_job(case, now)
            elif case.store_at:
                case.store_at, case.is_stored = [0.0], False

    def _end_with_its_job(self, case: Case, now: float) -> None:
        job = self.jobs.get(case.incident.workload)
        case.close((job and job.last_alive) or now, Resolution.JOB_ENDED, now)
        if job and case.incident.type is IncidentType.SLOWDOWN:
            job.step_changes.forget()

    def _has_ended(self, name: JobName, now: float) -> bool:
        job = self.jobs.get(name)
        quiet = now - ((job and job.last_alive) or self.returning.since)
        if job is None or not job.pods:
            return quiet > (5 if job else thresholds.JOB_SILENT_SECONDS)
        if job.is_idle(now):
            return True
        has_said_so = all(pod.pulse and not pod.ranks for pod in job.pods.values())
        is_gone = all(pod.is_deleted or pod.member.exits or (pod.pulse and not pod.ranks) for pod in job.pods.values())
        return quiet > 5 if has_said_so else is_gone and quiet > thresholds.JOB_SILENT_SECONDS

    def _apply(self, change: Opened | Closed, now: float) -> None:
        if isinstance(change, Closed):
            return change.case.close(change.at, change.resolution, now, change.preface)
        self.cases.append(change.case)
        self.cases.sort(key=lambda case: -case.start)

    def take_survey(self, now: float) -> tuple[str, JobName] | None:
        """The name of a ProfileSession to create, and its job."""
        if (job := captures.next_survey(self.spec, self.jobs.values(), self.cases, self.captures, now)) is None:
            return None
        job.is_surveyed = True
        self.captures.append(CaptureRecord(workload=job.name, time=moment(now), is_survey=True))
        return cases.name_for(self._uid, "survey", job.name, job.started), job.name

    def _prune(self, now: float) -> None:
        self.captures = [record for record in self.captures if record.time.timestamp() > now - captures.DAY_SECONDS][
            -MAX_CAPTURES:
        ]
        # One that is not yet in the bucket, or still open, stays in memory beyond what the status can list.
        spare = [case for case in self.cases if not case.is_open and case.is_told]
        for case in spare[::-1][: max(0, len(self.cases) - MAX_INCIDENTS)]:
            self.cases.remove(case)
