"""All that is known of a run. The rules read it, and nothing else."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import structs

from rankscope import thresholds
from rankscope.diagnosis import comparison, differences, stalls
from rankscope.diagnosis.hangs import by_role, findings
from rankscope.diagnosis.hangs.findings import StillRank
from rankscope.diagnosis.lines import Sampled
from rankscope.diagnosis.peers import peer_sets
from rankscope.diagnosis.stalls import Recurring
from rankscope.diagnosis.timings import Timings
from rankscope.messages.text import Text
from rankscope.records import work
from rankscope.records.analysis import Comparison, Finding, History, Profile, Rank
from rankscope.records.probe_evidence import StepFigures
from rankscope.records.roles import Role
from rankscope.records.summary import Phases
from rankscope.stacks.processes import Process, by_likeness


@dataclass(frozen=True)
class Remark:
    """A clause for the verdict, about something that is no finding."""

    text: str
    leads: bool = False  # True if the verdict begins with it


@dataclass(frozen=True)
class Note:
    """A sentence on what limits the answer."""

    text: Text | str


@dataclass(frozen=True)
class Headline:
    """One clause of the verdict for several findings."""

    text: str
    findings: Sequence[Finding]


Statement = Finding | Remark | Note | Headline


@dataclass(frozen=True)
class OtherRole:
    role: Role
    figures: Sequence[StepFigures]


@dataclass(frozen=True)
class Evidence:
    ranks: Sequence[Rank] = ()  # those whose trace was summarised
    job_size: int = 0  # the number of ranks, where the traces may not tell it
    baseline: tuple[str, Profile] | None = None  # an earlier run's name and step
    stacks: Sequence[Process] = ()  # from py-spy
    baseline_problem: Text | None = None  # a sentence on why the baseline that was asked for cannot be used
    by_probes: Sequence[StepFigures] = ()  # the steps as each trainer's probe counted them
    homes: Mapping[int, tuple[str | None, str | None]] = field(default_factory=dict)  # each rank's pod and node
    about_pods: Mapping[str, Sequence[str]] = field(default_factory=dict)  # sentences, such as on a throttled GPU
    added: Sequence[Statement] = ()  # by collectors
    has_traces: bool = True  # False if the run collected no torch trace
    files: int = 0  # how many were delivered
    pods: int = 0
    incomplete_pods: int = 0
    throttled: Mapping[str, float] = field(default_factory=dict)  # the share of its GPUs' clock that a pod lost
    still_ranks: Sequence[StillRank] = ()  # where each rank is, if the job made no step
    from_dumps: bool = False  # True if those come from the flight recorder's files, and not from probes
    is_in_a_long_step: bool = False  # True if, by the probes, a step may last as long as py-spy watched
    usual_steps_us: Sequence[float] = ()  # of earlier runs, the baseline's among them
    history: History | None = None  # for a capture that a watch began
    by_role: Mapping[str, "Evidence"] = field(default_factory=dict)  # if the job has several; the main one first
    role: Role | None = None  # whose evidence this is, in such a job
    other_roles: Sequence[OtherRole] = ()  # for the main one: those that do not train

    @cached_property
    def hangs(self) -> list[Finding]:
        return findings.explain(self.still_ranks) if self.from_dumps else by_role.explain(self.still_ranks)

    @cached_property
    def contested(self) -> list[int]:
        """The ranks that several traces claim."""
        return [number for number, times in Counter(rank.number for rank in self.ranks).items() if times > 1]

    @cached_property
    def world_sizes(self) -> list[int]:
        return sorted({rank.digest.world_size for rank in self.ranks if rank.digest.world_size})

    @property
    def is_of_several_jobs(self) -> bool:
        return bool(self.contested) or len(self.world_sizes) > 1

    @cached_property
    def without_device(self) -> set[int]:
        """The ranks whose trace lacks the GPU's events while others have them. A host's times compare with no GPU's."""
        some_have_them = any(rank.digest.device for rank in self.ranks)
        return {rank.number for rank in self.ranks if some_have_them and rank.digest.lacks_device}

    @cached_property
    def lacks_the_kernels(self) -> bool:
        """The hosts run ahead of their devices, by the probes, and no trace shows those. Its times would mislead."""
        steps = (figures.device.usual for figures in self.by_probes if figures.device)
        runs_ahead = any((step.busy or 0) >= thresholds.WORKS_ON_THE_DEVICE * step.seconds for step in steps)
        return runs_ahead and bool(self.ranks) and not any(rank.digest.device for rank in self.ranks)

    @cached_property
    def timings(self) -> Timings | None:
        """None if there is too little data, or the traces are of several jobs."""
        # torch_npu records one step unless it is told otherwise, and the ranks of that step can still be compared.
        is_one_enough = len(self.ranks) > 1 and all(
            rank.digest.is_of_ascend and rank.digest.steps == 1 for rank in self.ranks
        )
        least = 1 if is_one_enough else thresholds.MIN_STEPS
        means = {rank.number: rank.digest.mean for rank in self.ranks if rank.digest.steps >= least}
        means = {number: phases for number, phases in means.items() if phases.total > 0}
        means = {number: phases for number, phases in means.items() if number not in self.without_device}
        if self.is_of_several_jobs or self.lacks_the_kernels or not means:
            return None
        ranks = [rank for rank in self.ranks if rank.number in means]
        size = max(self.job_size, len(self.ranks), *self.world_sizes)
        # A rank that spends time in collectives is not alone, whatever its trace says of the job's size.
        return Timings(ranks, means, peer_sets(ranks), size, len(ranks) < max(size, 2), self._sampled, self._work(size))

    def _work(self, job_size: int) -> tuple[float, float]:
        return work.of_the_job([figures.work for figures in self.by_probes], job_size)

    @cached_property
    def probes(self) -> dict[int | None, StepFigures]:
        """By rank."""
        is_alone = len(self.by_probes) == len(self.ranks) == 1  # then it may not know of a rank
        return {self.ranks[0].number if is_alone else figures.rank: figures for figures in self.by_probes}

    @cached_property
    def _sampled(self) -> dict[int, Sampled]:
        """From one source for all ranks, since the sources name files differently."""
        by_probes: dict[int | None, Sampled] = {
            rank: Sampled(figures.places, figures.worker_places)
            for rank, figures in self.probes.items()
            if figures.places
        }
        # XLA records no call that began before its window, so a rank whose loop calls only JAX has no places.
        has_python = any(rank.digest.places for rank in self.ranks)
        by_traces: dict[int | None, Sampled] = {
            rank.number: Sampled(rank.digest.places)
            for rank in self.ranks
            if rank.digest.places or (has_python and rank.digest.is_of_xla)
        }
        by_pyspy = {
            process.rank: Sampled(process.dominant.places) for process in self.stacks if process.dominant.places
        }
        fullest = max((by_probes, by_traces, by_pyspy), key=len)
        return {rank: sampled for rank, sampled in fullest.items() if rank is not None}

    @cached_property
    def stalls(self) -> list[Recurring]:
        return [] if self.is_of_several_jobs else stalls.find(self.probes)

    @cached_property
    def counted(self) -> list[StepFigures]:
        """Of the trainers whose probes counted enough steps."""
        return [figures for figures in self.by_probes if figures.steps >= thresholds.MIN_STEPS]

    @cached_property
    def rests_on_probes(self) -> bool:
        """True if the traces hold too few steps, and the probes counted enough."""
        return bool(self.counted) and not self.timings and not self.is_of_several_jobs

    @cached_property
    def sampled_profile(self) -> Profile | None:
        if not self.rests_on_probes:
            return None
        counted = sorted(self.counted, key=lambda figures: figures.step_us)
        usual = counted[len(counted) // 2]
        size, step = max(self.job_size, len(counted)), Phases(host=usual.step_us)
        samples, tokens = self._work(size)
        found = Profile(len(counted), usual.steps, step, usual.spread_us, {}, False, False, job_size=size)
        lines = differences.of_places(usual.places, usual.step_us)
        return structs.replace(found, is_sampled=True, own_lines=lines, samples=samples, tokens=tokens)

    @cached_property
    def comparison(self) -> Comparison | None:
        return comparison.compare(*self.baseline, self.timings.profile) if self.baseline and self.timings else None

    @cached_property
    def stack_groups(self) -> list[list[Process]]:
        """The processes by where they are, the largest group first."""
        return by_likeness(list(self.stacks))
