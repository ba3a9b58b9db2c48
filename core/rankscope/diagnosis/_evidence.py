"""All that is known of a run. The rules read it, and nothing else."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rankscope._probe_evidence import StepFigures
from rankscope.diagnosis import _lines, _turns, comparison, stragglers
from rankscope.diagnosis.model import Comparison, Finding, Profile, Rank
from rankscope.diagnosis.peers import peer_sets
from rankscope.diagnosis.stragglers import Straggler
from rankscope.stacks import hang
from rankscope.summary import Phases

LEAST_STEPS = 2


@dataclass(frozen=True)
class Remark:
    """A clause for the verdict, about something that is no finding."""

    text: str
    leads: bool = False  # True if the verdict begins with it


@dataclass(frozen=True)
class Note:
    """A sentence on what limits the answer."""

    text: str


Statement = Finding | Remark | Note


@dataclass(frozen=True)
class Timings:
    """The steps of the ranks that have enough of them. There is at least one such rank."""

    ranks: list[Rank]
    means: dict[int, Phases]  # each rank's mean step, by its number
    peer_sets: list[list[Rank]]  # the ranks of a set do the same work
    job_size: int  # the number of ranks, captured or not
    some_unseen: bool  # True if the job has, or may have, ranks that are not among these

    @cached_property
    def step_us(self) -> float:
        """The run's one step time, which the status and a comparison have too."""
        return self.profile.phases.total

    @cached_property
    def without_peers(self) -> list[int]:
        return [peers[0].number for peers in self.peer_sets if len(peers) == 1]

    @cached_property
    def stragglers(self) -> list[Straggler]:
        """The costliest first."""
        found = (straggler for peers in self.peer_sets for straggler in stragglers.find(peers))
        return sorted(found, key=lambda straggler: -straggler.share)

    @cached_property
    def turns(self) -> list[_turns.Turns]:
        """Of each set of peers that has no straggler to explain its waiting."""
        slow = {straggler.rank.number for straggler in self.stragglers}
        even = (peers for peers in self.peer_sets if len(peers) > 1 and slow.isdisjoint(one.number for one in peers))
        return list(map(_turns.find, even))

    @cached_property
    def slow_nodes(self) -> dict[str, list[Straggler]]:
        return stragglers.slow_nodes(self.stragglers, self.ranks)

    @cached_property
    def profile(self) -> Profile:
        return comparison.profile(self.ranks, self.means)


@dataclass(frozen=True)
class Evidence:
    ranks: Sequence[Rank] = ()  # those whose trace was summarised
    job_size: int = 0  # the number of ranks, where the traces may not tell it
    baseline: tuple[str, Profile] | None = None  # an earlier run's name and step
    baseline_problem: str | None = None  # a sentence on why the baseline that was asked for cannot be used
    stacks: Sequence[hang.Process] = ()  # from py-spy
    by_probes: Sequence[StepFigures] = ()  # the steps as each trainer's probe counted them
    about_pods: Mapping[str, Sequence[str]] = field(default_factory=dict)  # sentences, such as on a throttled GPU
    added: Sequence[Statement] = ()  # by collectors
    has_traces: bool = True  # False if the run collected no torch trace
    files: int = 0  # how many were delivered
    pods: int = 0
    incomplete_pods: int = 0
    throttled: Mapping[str, float] = field(default_factory=dict)  # the share of its GPUs' clock that a pod lost

    @cached_property
    def contested(self) -> list[int]:
        """The ranks that several traces claim."""
        return [number for number, times in Counter(rank.number for rank in self.ranks).items() if times > 1]

    @cached_property
    def timings(self) -> Timings | None:
        """None if there is too little data, or the traces are of several jobs."""
        means = {rank.number: rank.digest.mean for rank in self.ranks if rank.digest.steps >= LEAST_STEPS}
        means = {number: phases for number, phases in means.items() if phases.total > 0}
        if self.contested or not means:
            return None
        ranks = [rank for rank in self.ranks if rank.number in means]
        size = max(self.job_size, len(self.ranks), *(rank.digest.world_size or 0 for rank in ranks))
        # A rank that spends time in collectives is not alone, whatever its trace says of the job's size.
        return Timings(ranks, means, peer_sets(ranks), size, some_unseen=len(ranks) < max(size, 2))

    @cached_property
    def _probe_of(self) -> dict[int | None, StepFigures]:
        is_alone = len(self.by_probes) == len(self.ranks) == 1  # then it may not know of a rank
        return {self.ranks[0].number if is_alone else figures.rank: figures for figures in self.by_probes}

    def probes_of(self, ranks: Iterable[Rank]) -> list[StepFigures]:
        return [self._probe_of[rank.number] for rank in ranks if rank.number in self._probe_of]

    def line_of(self, straggler: Straggler) -> _lines.Line | None:
        assert self.timings
        if not (own := self.probes_of([straggler.rank])):
            return None
        slow = {one.rank.number for one in self.timings.stragglers}
        peers = next(found for found in self.timings.peer_sets if any(rank is straggler.rank for rank in found))
        healthy = self.probes_of(rank for rank in peers if rank.number not in slow)
        return _lines.of_a_straggler(own[0], healthy, straggler.cause, straggler.share) if healthy else None

    @cached_property
    def rests_on_probes(self) -> bool:
        """True if the traces hold too few steps, and the probes counted enough."""
        return not self.timings and not self.contested and any(one.steps >= LEAST_STEPS for one in self.by_probes)

    @cached_property
    def comparison(self) -> Comparison | None:
        return comparison.compare(*self.baseline, self.timings.profile) if self.baseline and self.timings else None

    @cached_property
    def stack_groups(self) -> list[list[hang.Process]]:
        """The processes by where they are, the largest group first."""
        return hang.by_likeness(list(self.stacks))
