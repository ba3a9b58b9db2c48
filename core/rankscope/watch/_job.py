"""One watched job: what its pods' pulses add up to. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rankscope._pulses import Steps
from rankscope._standstill import patience_seconds
from rankscope.api.watch import JobLoss, JobName
from rankscope.protocol import Pulse
from rankscope.watch._detector import Detector, Over, Slowdown
from rankscope.watch._episode import Episode
from rankscope.watch._lateness import Lateness
from rankscope.watch._members import PodView
from rankscope.watch._timeline import Timeline

_AHEAD_SECONDS = 60.0  # a pod's times may lie so far in the future


@dataclass(frozen=True)
class Past:
    """What an earlier controller has already made of this job's history, which its sidecars tell again."""

    until: float = 0  # no incident begins before this
    slow: Sequence[tuple[float, float]] = ()  # when it was slow
    going_on: Slowdown | None = None
    crashed_until: float = 0


class WatchedJob:
    def __init__(self, name: JobName, least_growth: float, past: Past) -> None:
        self.name = name
        self.pods: dict[str, PodView] = {}  # by UID
        self.lead: PodView | None = None  # the one that tells of each step
        self.timeline = Timeline()
        self.detector = Detector(least_growth, past.going_on)
        self.lateness = Lateness()
        self.changes: list[Slowdown | Over] = []  # until they are taken
        self.episode: Episode | None = None
        self.endings_until = past.crashed_until  # those up to here have been dealt with
        self.restarted_at = 0.0
        self.has_trained = False
        self.capture: JobLoss | None = None  # what the latest capture of it found
        self.is_surveyed = False
        self._past = past

    @property
    def started(self) -> float:
        return min((pod.member.started for pod in self.pods.values()), default=0)

    def training(self, now: float) -> list[PodView]:
        return [pod for pod in self.pods.values() if pod.ranks and pod.is_fresh(now)]

    def choose_a_lead(self, now: float) -> None:
        lead = self.lead
        if not (lead and lead.ranks and lead.is_fresh(now) and lead.pulse and lead.pulse.step_seconds):
            stepping = [pod for pod in self.training(now) if pod.pulse and pod.pulse.step_seconds]
            self.lead = min(stepping, key=lambda pod: pod.member.pod or "", default=lead)

    def heard(self, pod: PodView, pulse: Pulse, now: float) -> None:
        pod.pulse, pod.heard_at = (
            replace(pulse, steps=[], arrivals=[], endings=[], sign_at=min(pulse.sign_at, now)),
            now,
        )
        self.has_trained |= pulse.ranks > 0 or bool(pulse.endings)
        if pod is self.lead:
            for steps in pulse.steps:
                if self.timeline.end <= steps.start + steps.seconds / 2 and steps.end <= now + _AHEAD_SECONDS:
                    self._add(steps)
        self.lateness.add(pulse.arrivals[: pulse.ranks], now)
        if endings := [one for one in pulse.endings if self.endings_until < one.at <= now + _AHEAD_SECONDS]:
            self.episode = self.episode or Episode(now)
            self.episode.add(pod, endings, now)

    def _add(self, steps: Steps) -> None:
        past = self._past
        self.timeline.add(steps)
        if steps.is_first:
            self.restarted_at = steps.start
        if steps.start < past.until and any(start < steps.end and steps.start < end for start, end in past.slow):
            steps = replace(steps, is_captured=True)  # so that they teach nothing
        if change := self.detector.add(steps):
            self.changes.append(change)

    def last_sign(self, now: float) -> float:
        return max((pod.pulse.sign_at for pod in self.training(now) if pod.pulse), default=0)

    def is_stuck(self, least_seconds: float, now: float) -> bool:
        pods = self.training(now)
        pulses = [pod.pulse for pod in pods if pod.pulse]
        if not any(pulse.trains for pulse in pulses) or any(pulse.is_terminating for pulse in pulses):
            return False
        step_seconds = max((pulse.step_seconds for pulse in pulses if pulse.step_seconds), default=None)
        # A rank that waited while another evaluated has paused for longer than the job has.
        pause = min(pulse.longest_pause for pulse in pulses if pulse.trains)
        patience = patience_seconds(step_seconds, pause, least_seconds)
        due = self.last_sign(now) + patience
        # A pulse that is late must not pass for a job that is.
        return now >= due and all(pod.heard_at >= due - min(pod.seconds + 1, patience / 2) for pod in pods)
