"""The ranks' steps, and what comparing them shows. The rules share these results."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np
from msgspec import structs

from rankscope.diagnosis import comparison, lines, links, replay, slow_links
from rankscope.diagnosis.lines import MAX_PEERS, Line, Sampled
from rankscope.diagnosis.lineup import Lineup, line_up
from rankscope.diagnosis.links import Link
from rankscope.diagnosis.stragglers import costs, lateness, turns
from rankscope.diagnosis.stragglers.lateness import Straggler
from rankscope.records.analysis import Profile, Rank
from rankscope.records.summary import Phases
from rankscope.stacks import frames


@dataclass(frozen=True)
class Timings:
    """The steps of the ranks that have enough of them. There is at least one such rank."""

    ranks: list[Rank]
    means: dict[int, Phases]  # each rank's mean step, by its number
    peer_sets: list[list[Rank]]  # the ranks of a set do the same work
    job_size: int  # the number of ranks, captured or not
    some_unseen: bool  # True if the job has, or may have, ranks that are not among these
    sampled: Mapping[int, Sampled] = field(default_factory=dict)  # where in its code each rank spends its steps
    work: tuple[float, float] = (0, 0)  # the samples and the tokens in a step of the job

    def samples_of(self, ranks: Iterable[Rank]) -> list[Sampled]:
        return list(islice((self.sampled[rank.number] for rank in ranks if rank.number in self.sampled), MAX_PEERS))

    def line_of(self, straggler: Straggler) -> Line | None:
        own, healthy = self.samples_of([straggler.rank]), self._healthy_samples(straggler)
        line = lines.of_a_straggler(own[0], healthy, straggler.cause, straggler.excess) if own and healthy else None
        # The host of a slow device waits for it at any line.
        is_telling = line and (line.has_a_reason or line.place.activity == frames.EVALUATION)
        return line if is_telling or not straggler.has_a_slow_device else None

    def second_line_of(self, straggler: Straggler, first: Line) -> Line | None:
        [own] = self.samples_of([straggler.rank])
        return lines.beside(first, own, self._healthy_samples(straggler), straggler.excess)

    def _healthy_samples(self, straggler: Straggler) -> list[Sampled]:
        peers, slow = next(
            found for found in self._suspects if any(suspect.rank is straggler.rank for suspect in found[1])
        )
        numbers = {straggler.rank.number for straggler in slow}
        return self.samples_of(rank for rank in peers if rank.number not in numbers)

    @cached_property
    def profile(self) -> Profile:
        found = comparison.profile(self.ranks, self.means, self.sampled)
        found = structs.replace(found, job_size=self.job_size, samples=self.work[0], tokens=self.work[1])
        if not (turns := self.turns) or self.stragglers:  # a straggler sets the pace, and waits for nobody
            return found
        waited = min(max(0.0, found.phases.collectives - turns.least_wait_us), max(0.0, turns.lost_us))
        growth = lateness.growth_by_cause(turns.late, turns.others)
        return structs.replace(found, turns_us=round(waited, 1), turns_cause=max(growth, key=growth.__getitem__))

    @cached_property
    def step_us(self) -> float:
        """The run's one step time, which the status and a comparison have too."""
        return self.profile.phases.total

    @cached_property
    def pacer(self) -> Rank:
        """The rank that waits least."""
        return min(self.ranks, key=lambda rank: self.means[rank.number].collectives)

    @cached_property
    def least_wait_us(self) -> float:
        """What even the rank that is last in a step spends in collectives."""
        waiting = self.lineup.waiting
        by_turns = float(waiting.mean(axis=1).min() - waiting.min(axis=0).mean())
        return max(0.0, self.means[self.pacer.number].collectives - by_turns)

    @cached_property
    def without_peers(self) -> list[int]:
        return [peers[0].number for peers in self.peer_sets if len(peers) == 1]

    @cached_property
    def is_pipelined(self) -> bool:
        firsts = (peers[0].digest for peers in self.peer_sets)
        return any(group.point_to_point for digest in firsts for group in digest.groups)

    @cached_property
    def lineup(self) -> Lineup:
        return line_up(self.ranks, self.means)

    @cached_property
    def micro_batches(self) -> float:
        """1 where the sets of peers are no stages of a pipeline, so that each gains for itself."""
        if not self.is_pipelined or len(self.peer_sets) == 1:
            return 1
        links = (self.links_by_rank.get(peers[0].number, ()) for peers in self.peer_sets)
        transfers = [sum(link.transfer_us for link in own) for own in links]
        by_waiting = replay.micro_batches(self.lineup, list(map(self.lineup.rows, self.peer_sets)), transfers)
        # Slow transfers pass for a longer bubble. A stage at either end sends once for each micro-batch.
        by_sends = min(
            sum(collective.count for collective in digest.collectives if collective.kind == "send")
            / max(1, digest.steps)
            for digest in (peers[0].digest for peers in self.peer_sets)
        )
        return max(by_waiting, by_sends)

    @cached_property
    def _suspects(self) -> list[costs.Suspects]:
        found = [(peers, lateness.among(peers, self.lineup, self.sampled)) for peers in self.peer_sets]
        return [(peers, slow) for peers, slow in found if slow]

    @cached_property
    def fixed(self) -> Lineup:
        """The steps with no straggler in them. The other losses are measured on these, so that none counts twice."""
        lineup = self.lineup
        for peers, slow in self._suspects:
            rows = lineup.rows(straggler.rank for straggler in slow)
            lineup = replay.like_its_peers(lineup, rows, np.setdiff1d(lineup.rows(peers), rows))
        return lineup

    @cached_property
    def stragglers(self) -> list[Straggler]:
        found = costs.with_costs(self._suspects, self.lineup, self.fixed, self.micro_batches)
        return [straggler for straggler in found if not straggler.is_within_the_devices_spread]

    @cached_property
    def slow_nodes(self) -> dict[str, list[Straggler]]:
        return lateness.slow_nodes(self.stragglers, self.ranks)

    @cached_property
    def turns(self) -> turns.Turns | None:
        """Without the stragglers, whose own ups and downs would pass for turns."""
        slow = {straggler.rank.number for straggler in self.stragglers}
        even = [[rank for rank in peers if rank.number not in slow] for peers in self.peer_sets]
        return turns.find(self.fixed, even, self.micro_batches)

    @cached_property
    def links(self) -> list[Link]:
        return links.links_of(self.lineup)

    @cached_property
    def slow_links(self) -> list[slow_links.SlowLink]:
        return slow_links.find(self.links, self.means)

    @cached_property
    def links_by_rank(self) -> dict[int, list[Link]]:
        found = defaultdict(list)
        for link in self.links:
            for rank in link.members:
                found[rank.number].append(link)
        return found
