"""One watched job: what its pods' pulses add up to. No I/O."""

import signal
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.api.watch import JobLoss, JobName
from rankscope.cluster.fates import ContainerExit
from rankscope.records.phases import Span
from rankscope.records.protocol import Pulse
from rankscope.records.pulses import Ending, Steps
from rankscope.watch import progress, roles
from rankscope.watch.books import Books
from rankscope.watch.coarse_steps import coarse
from rankscope.watch.episode import Episode
from rankscope.watch.lateness import Lateness
from rankscope.watch.ledger import JobLedger, StepLoss
from rankscope.watch.members import PodView
from rankscope.watch.roles import Roles
from rankscope.watch.sampled import SampledLines
from rankscope.watch.step_changes import Over, Slowdown, StepChanges
from rankscope.watch.timeline import Timeline

_AHEAD_SECONDS = 60.0  # a pod's times may lie so far in the future
_TAKEN = ("steps", "arrivals", "endings", "captures", "spans", "sampled")  # from a pulse, and not kept with it
_MAX_CAPTURES = 64
_MAX_EPISODES = 32
_SMALL_JOB_PODS = 64
_SUSPECTED_SECONDS = 30.0  # after its last step. With longer steps, a quicker pulse would gain nothing.
_ROLES_A_SECOND = 1000  # pods, of a job whose ranks all train. With other roles, a hang depends on their latest word.
_QUEUED_SECONDS = 5.0  # longer than from one look to the next
_ANSWER_SECONDS = 30.0  # in which a lead tells its steps, if it has any
_GATHER_SECONDS = 10.0  # that the steps wait for every pod to tell when it was captured


@dataclass(frozen=True)
class Past:
    """What an earlier controller has already made of this job's history, which its sidecars tell again."""

    until: float = 0  # no incident begins before this
    slow: Sequence[tuple[float, float]] = ()  # when it was slow
    going_on: Slowdown | None = None
    crashed_until: float = 0


class WatchedJob:
    def __init__(self, name: JobName, min_growth: float, past: Past, ledger: JobLedger, now: float) -> None:
        self.name = name
        self.pods: dict[str, PodView] = {}  # by UID
        self.lead: PodView | None = None  # the one that tells of each step
        self.timeline = Timeline()
        self.books = Books(ledger)
        self.sampled = SampledLines()
        self.step_changes = StepChanges(min_growth, past.going_on)
        self.lateness = Lateness()
        self.roles = Roles()
        self.changes: list[Slowdown | Over] = []  # until they are taken
        self.episodes: list[Episode] = []  # the earliest first
        self.endings_until = past.crashed_until  # those up to here have been dealt with
        self.restarted_at = 0.0
        self.first_steps = deque[float](maxlen=_MAX_EPISODES)  # when each attempt's began
        self.last_alive = 0.0  # when a rank was last heard of
        self.has_trained = False
        self.capture: JobLoss | None = None  # what the latest capture of it found
        self.capture_losses: Sequence[StepLoss] = ()  # its findings, if this controller has read them
        self.loss: JobLoss | None = None  # the latest that was known
        self.is_surveyed = False
        self.asked_for_steps_at = self._first_heard_at = 0.0
        self._past = past
        self._training: tuple[float, list[PodView]] | None = None
        self.seen_at, self._roles_at = now, 0.0
        self.captured_spans: list[tuple[float, float]] = []  # from when until when any of its pods was captured
        self._attached: list[float] = []  # when captures left a profiler attached, until the steps have come so far

    @property
    def started(self) -> float:
        return min((pod.member.started for pod in self.pods.values()), default=0)

    @property
    def running_since(self) -> float | None:
        """Of the pods that it has now."""
        members = (pod.member for pod in self.pods.values() if not pod.is_deleted)
        return min((member.running_since for member in members if member.running_since), default=None)

    def is_running(self, now: float) -> bool:
        return any(pod.is_running or (pod.ranks and pod.is_fresh(now)) for pod in self.pods.values())

    def is_waiting(self, now: float) -> bool:
        """For its pods, or for them to start."""
        members = (pod.member for pod in self.pods.values() if not pod.is_deleted)
        return now - self.books.queued_at < _QUEUED_SECONDS or any(not member.exits for member in members)

    @property
    def ended_at(self) -> float:
        exits = (exit.at for pod in self.pods.values() for exit in pod.member.exits.values() if exit.is_main)
        return max(self.last_alive, self.books.queued_at, *exits, *(span.end for span in self.spans(self.last_alive)))

    def spans(self, since: float) -> list[Span]:
        """Those that its pods have told of, and those that they are in."""
        pods = (pod for pod in self.pods.values() if pod.pulse and self.is_a_peer_of_the_lead(pod))
        return self.books.spans(since, (span for pod in pods if pod.pulse for span in pod.pulse.going_on))

    def count_its_gpus(self, now: float) -> None:
        """Without a cluster, only its ranks tell."""
        pods = (pod for pod in self.pods.values() if pod.is_listed)
        self.books.holds(sum(pod.member.gpus or pod.devices * pod.is_running for pod in pods), self.started, now)

    @property
    def has_other_roles(self) -> bool:
        others = (pod for pod in self.pods.values() if not self.is_a_peer_of_the_lead(pod))
        return self.roles.has_several or any(pod.ranks for pod in others)

    @property
    def may_train(self) -> bool:
        """Otherwise the watch says nothing of it."""
        pods = self.pods.values()
        return self.has_trained or any(pod.member.may_train or (pod.pulse and pod.pulse.has_probe) for pod in pods)

    def is_stepping(self, now: float) -> bool:
        """Or was, in this attempt."""
        return any(pod.pulse and pod.pulse.step_seconds for pod in self.training(now))

    def awaits_its_steps(self, now: float) -> bool:
        """It takes some, and has not told them yet. Until it has, all its time would seem to be lost."""
        has_no_turn_yet = self.lead is not None and not self.asked_for_steps_at
        may_answer = has_no_turn_yet or now - max(self.asked_for_steps_at, self._first_heard_at) < _ANSWER_SECONDS
        return may_answer and not self.timeline.end and self.is_stepping(now)

    def held_because(self, now: float) -> str | None:
        """Why some of its pods cannot start, unless it trains without them, as an elastic job does."""
        if not self.may_train or self.is_stepping(now):
            return None
        return next(filter(None, (pod.member.held_because for pod in self.pods.values() if not pod.is_deleted)), None)

    @property
    def pods_that_stay(self) -> int:
        """Of those with ranks, and without any that have been made to replace the deleted ones."""
        stopped_at = max((pod.stopped_at for pod in self.pods.values() if pod.stopped_at), default=0)
        staying = (pod.member for pod in self.pods.values() if not pod.is_deleted)
        return sum(0 < member.started < stopped_at - 1 and not member.may_hold_no_rank for member in staying)

    def training(self, now: float) -> list[PodView]:
        """A look asks for these two dozen times."""
        if self._training is None or self._training[0] != now:
            self._training = now, [pod for pod in self.pods.values() if pod.ranks and pod.is_fresh(now)]
        return self._training[1]

    def a_pod_has_changed(self) -> None:
        self._training = None

    def choose_a_lead(self, now: float) -> None:
        is_due = not 0 <= now - self._roles_at < len(self.pods) // _ROLES_A_SECOND
        if is_due or self.roles.has_several or not (self.lead and self.lead.is_fresh(now)):
            self.roles.look(self.pods.values(), self.lead, self.timeline.end)
            self._roles_at = now
        if self.lead and self.roles.is_beside_the_trainers(self.lead):
            self.lead = None
        lead = self.lead
        is_gathering = lead is None and now - self.seen_at < _GATHER_SECONDS
        if is_gathering and any(not pod.pulse and not pod.member.exits for pod in self.pods.values()):
            return
        if not (lead and lead.ranks and lead.is_fresh(now) and lead.pulse and lead.pulse.step_seconds):
            stepping = [pod for pod in self.training(now) if pod.pulse and pod.pulse.step_seconds]
            if any(pod.pulse and pod.pulse.trains for pod in self.training(now)):  # they may not have stepped yet
                stepping = [pod for pod in stepping if pod.pulse and not roles.only_infers(pod.pulse)]
            # Another role's steps are other steps, so a lead hands over only within its own.
            peers = filter(self.is_a_peer_of_the_lead, stepping)
            self.lead = min(peers, key=lambda pod: (pod.member.role, pod.member.pod or ""), default=lead)

    def is_a_peer_of_the_lead(self, pod: PodView) -> bool:
        is_beside = self.roles.is_beside_the_trainers(pod)
        return not is_beside and (self.lead is None or pod.member.role == self.lead.member.role)

    @property
    def peers_of_the_lead(self) -> int:
        """In ranks, with its own."""
        if self.roles.has_several and self.roles.troupes:
            return self.roles.troupes[0].ranks
        return sum(pod.ranks for pod in self.pods.values() if self.is_a_peer_of_the_lead(pod))

    def suspected_pods(self, now: float) -> set[str]:
        """Whose next pulses may confirm a slowdown, or a late rank. A small job's round needs all of its pods."""
        ranks, lead = self.lateness.suspects, self.lead if self.step_changes.may_be_slowing else None
        if not (ranks or lead) or now - self.timeline.end > _SUSPECTED_SECONDS:
            return set()
        if self.is_small:
            return set(self.pods)
        return {uid for uid, pod in self.pods.items() if pod is lead or not ranks.isdisjoint(pod.rank_numbers)}

    @property
    def is_small(self) -> bool:
        return len(self.pods) <= _SMALL_JOB_PODS

    @property
    def is_quiet(self) -> bool:
        """Whether its lead would show trouble, and all its pods could then be asked at once."""
        if not (self.lead and (pulse := self.lead.pulse) and pulse.step_seconds) or self.roles.has_several:
            return False
        patience = max(thresholds.HANG_MIN_SECONDS / 2, 2 * pulse.step_seconds)
        is_stepping = self.lead.is_connected and self.lead.known_at - pulse.sign_at < patience
        return is_stepping and self.is_small and not self.episodes

    def place_of(self, rank: int) -> tuple[str | None, str | None]:
        """Its pod and its node."""
        holders = [pod for pod in self.pods.values() if rank in pod.rank_numbers]
        holder = max(holders, key=lambda pod: pod.heard_at, default=None)
        return (holder.member.pod, holder.member.node) if holder else (None, None)

    def note_its_history(self, now: float) -> None:
        self.books.history.read(self.pods, now)
        if compared := self.lateness.take_compared():
            start, end, shares = compared
            pods = sorted(self.pods.values(), key=lambda pod: pod.heard_at) if shares else ()
            nodes = {rank: pod.member.node or "" for pod in pods for rank in shares.keys() & pod.rank_numbers}
            self.books.history.compared(start, end, shares, lambda rank: nodes.get(rank, ""))

    def heard(self, pod: PodView, pulse: Pulse, now: float, run_seconds: float = 0) -> None:
        if pulse.attached_at > (pod.pulse.attached_at if pod.pulse else 0) + 1:  # the clock's offset varies a little
            self._attached = [*self._attached, pulse.attached_at][-_MAX_CAPTURES:]
        lists: dict[str, list[object]] = {name: [] for name in _TAKEN}
        pod.pulse = replace(pulse, **lists, sign_at=min(pulse.sign_at, now))
        pod.devices = max(pod.devices, pulse.devices)
        pod.heard_at, self._first_heard_at = now, self._first_heard_at or now
        self.a_pod_has_changed()
        if pulse.gpus is not None:
            pod.told_of(pulse.gpus)
        self.has_trained |= pulse.ranks > 0 or any(not ending.may_be_a_helper for ending in pulse.endings)
        for start, end in pulse.captures:
            self.captured(start, min(end, now))
        if pod is self.lead:
            for steps in coarse(self._new_among(pulse.steps, pod.member.since, now), run_seconds):
                self._add(steps)
        if arrivals := pulse.arrivals[: pulse.ranks] if self.is_a_peer_of_the_lead(pod) else []:
            pod.rank_numbers = {arrival.rank for arrival in arrivals}
        if self._is_captured(now, now):
            self.lateness.interrupt()
        else:
            self.lateness.add(filterfalse(self.roles.is_a_stage, arrivals), now)
        if self.is_a_peer_of_the_lead(pod):
            self.books.add([span for span in pulse.spans if pod.member.since <= span.end <= now + _AHEAD_SECONDS])
            self.sampled.add(pulse.sampled, now)
            self.lateness.waits.add(pulse.sampled, now)
        for ending in pulse.endings:
            self._ended(pod, ending, now)

    def _new_among(self, told: Iterable[Steps], since: float, now: float) -> Iterator[Steps]:
        """After an order, a pod tells again of those that were on their way."""
        known = max(self.timeline.end, since)
        for steps in told:
            if known <= steps.start + steps.seconds / 2 and steps.end <= now + _AHEAD_SECONDS:
                known = steps.end
                yield steps

    def captured(self, start: float, end: float) -> None:
        """A capture of one pod slows them all."""
        end += thresholds.AFTER_A_CAPTURE_SECONDS
        joined = [(start, end), *(span for span in self.captured_spans if span[0] <= end and start <= span[1])]
        whole = min(span[0] for span in joined), max(span[1] for span in joined)
        self.captured_spans = sorted([*(span for span in self.captured_spans if span not in joined), whole])[
            -_MAX_CAPTURES:
        ]

    def _is_captured(self, start: float, end: float) -> bool:
        return any(span[0] <= end and start < span[1] for span in self.captured_spans)

    def excused_seconds(self, step_seconds: float) -> dict[int, float]:
        """By how much each rank may be later than its peers for a profiler that only some of them have attached."""
        pods = [pod for pod in self.pods.values() if pod.ranks]
        attached = [pod for pod in pods if pod.pulse and pod.pulse.attached_at]
        ranks = [rank for pod in attached for rank in pod.rank_numbers] if len(attached) < len(pods) else []
        return dict.fromkeys(ranks, thresholds.ATTACHED_PROFILER * step_seconds)

    def read_the_status_of(self, pod: PodView, now: float) -> None:
        """It has failures that no probe saw, and those that no controller was there to hear of."""
        for ending in pod.member.last_words:
            if not any(episode.has(pod, ending) for episode in self.episodes):
                self._ended(pod, ending, now)
        for container, exit in pod.member.exits.items():
            has_failed = exit.is_main and (exit.code or exit.eviction)
            if has_failed and max(self.endings_until, pod.member.since) < exit.at and self.may_train:
                self._exited(pod, container, exit, now)

    def has_lost(self, pod: PodView, now: float) -> None:
        """It has left the list. If it still had ranks, it was killed before anybody could tell of their end."""
        was_listed = pod.is_listed
        pod.listed(None, now)
        if was_listed and pod.ranks and not pod.member.exits and not pod.is_fresh(now):
            self._exited(pod, "", ContainerExit(now, -signal.SIGKILL, started=pod.member.running_since or 0), now)

    def _ended(self, pod: PodView, ending: Ending, now: float) -> None:
        if max(self.endings_until, pod.member.since) < ending.at <= now + _AHEAD_SECONDS:
            episode = next((episode for episode in self.episodes if episode.takes(pod, ending)), None)
            (episode or self._new_episode(ending.at, now)).add(pod, ending, now)

    def _exited(self, pod: PodView, container: str, exit: ContainerExit, now: float) -> None:
        episode = next(
            (episode for episode in reversed(self.episodes) if episode.takes_exit(pod, container, exit)), None
        )
        (episode or self._new_episode(exit.at, now)).add_exit(pod, container, exit, now)

    def release_endings(self, now: float) -> None:
        """Their incidents are stored, so the sidecars may forget them, and a pod that ends need wait no longer."""
        for pod in self.pods.values():
            if pod.pulse and pod.pulse.is_terminating:
                pod.stored_until = max(episode.latest for episode in self.episodes)
        while self.episodes and self.episodes[0].is_over(self.restarted_at, now):
            self.endings_until = max(self.endings_until, self.episodes.pop(0).latest)
            for pod in self.pods.values():
                pod.stored_until = max(pod.stored_until, self.endings_until)

    def _new_episode(self, first: float, now: float) -> Episode:
        episode = Episode(first, now)
        self.episodes = sorted([*self.episodes, episode], key=lambda episode: episode.first)[-_MAX_EPISODES:]
        return episode

    def _add(self, steps: Steps) -> None:
        past = self._past
        steps = replace(steps, is_captured=steps.is_captured or self._is_captured(steps.start, steps.end))
        self.timeline.add(steps)
        self.books.history.stepped(steps)
        if steps.is_first:
            self.restarted_at = steps.start
            self.lateness.waits.forget()
            self.first_steps.append(steps.start)
        if any(moment < steps.end for moment in self._attached):
            self._attached = [moment for moment in self._attached if moment >= steps.end]
            self.step_changes.start_again()
        if steps.start < past.until and any(start < steps.end and steps.start < end for start, end in past.slow):
            steps = replace(steps, is_captured=True)  # so that they teach nothing
        if change := self.step_changes.add(steps):
            self.changes.append(change)

    def last_sign(self, now: float) -> float:
        return self.roles.last_sign(progress.last_sign(self._pulses_of_the_trainers(now), now), now)

    def _pulses_of_the_trainers(self, now: float) -> list[Pulse]:
        """Once those have ended, the other roles are all that is left of the job."""
        pods = self.training(now)
        own = [pod for pod in pods if not self.roles.is_beside_the_trainers(pod)]
        return [pod.pulse for pod in own or pods if pod.pulse]

    def is_paused(self, now: float) -> bool:
        step = self.timeline.step_seconds()
        return step is not None and now - self.timeline.end > max(thresholds.PAUSED_SECONDS, 3 * step)

    def is_idle(self, now: float) -> bool:
        """Whether it has finished its training, and waits for its user or for requests."""
        pods = self.training(now)
        is_fed = self.roles.has_several and (
            self.roles.stuck_since(now) or now - self.last_sign(now) < thresholds.PAUSED_SECONDS
        )
        return (
            bool(pods) and not is_fed and self.is_paused(now) and all(pod.pulse and pod.pulse.is_idle for pod in pods)
        )

    def is_stuck(self, min_seconds: float, now: float) -> bool:
        if now < (last_sign := self.last_sign(now)) + min_seconds:
            return False
        pods = self.training(now)
        pulses = [pod.pulse for pod in pods if pod.pulse]
        is_stopping = any(pod.is_deleted for pod in pods) or any(pulse.is_terminating for pulse in pulses)
        own = self._pulses_of_the_trainers(now)
        if self.roles.stuck_since(now):  # then their wait is not one of the usual ones
            own = [replace(pulse, trains=True, usual_wait=0) for pulse in own]
        timeout = progress.timeout_seconds(own, min_seconds, self.step_changes.knows_the_normal)
        if is_stopping or timeout is None or self.held_because(now):
            return False
        due = last_sign + timeout
        # A pulse that is late must not pass for a job that is.
        return now >= due and all(pod.known_at >= due - min(pod.seconds + 1, timeout / 2) for pod in pods)
