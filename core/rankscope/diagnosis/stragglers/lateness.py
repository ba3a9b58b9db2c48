"""The ranks that the others wait for.

In synchronous training every rank has the same step time. A straggler spends more of it working, and the others spend
that much more in collectives. Ranks may have captured different steps, so their steps are compared by how much work
they hold, the heaviest with the heaviest, and not by their time.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from msgspec import structs

from rankscope import thresholds
from rankscope.diagnosis.lines import MAX_PEERS, Sampled, only_here, workers_never_rest
from rankscope.diagnosis.lineup import Lineup, Rows, float_type
from rankscope.diagnosis.stragglers.turns import are_late_by_chance
from rankscope.messages.phrases import by_cause
from rankscope.records.analysis import Cause, Rank
from rankscope.records.summary import Phases
from rankscope.trace.intervals import Floats

_POINTS = 60  # at which the ranks' steps are compared
_MOST_IN_THE_MEASURE = 2048  # ranks. More would not move its median.
_PHASES = Phases.__struct_fields__
_WAITING = _PHASES.index("collectives")
_WORK = [cause for cause in by_cause(Phases()) if cause is not Cause.COMMUNICATION]
_COMPUTING = _WORK.index(Cause.COMPUTE)
_NOT_COMPUTING = [at for at in range(len(_WORK)) if at != _COMPUTING]
# It turns a row of phases into a column for each cause in _WORK, and a last one for all of the work.
_CAUSES = np.array(
    [[*(by_cause(unit)[cause] for cause in _WORK), unit.work] for unit in (Phases(**{phase: 1}) for phase in _PHASES)]
)


@dataclass(frozen=True)
class Straggler:
    rank: Rank
    share: float  # of a step
    cause: Cause
    own: Phases
    usual: Phases  # of the peers that it is measured against
    peers: int
    slow_steps: float  # the share of its steps
    share_alone: float = 0  # what it would cost if no other rank were slow
    starved_us: float = 0  # of a step: how much longer than its peers' its GPU idles between launches

    @property
    def has_a_slow_host(self) -> bool:
        """Whether its passes or its optimizer are long because the host is slow to launch their kernels."""
        if self.cause not in (Cause.COMPUTE, Cause.OPTIMIZER):
            return False
        return self.starved_us > thresholds.MAIN_CAUSE * growth_by_cause(self.own, self.usual)[self.cause] > 0

    @property
    def may_load_for_its_peers(self) -> bool:
        """Whether it seems to: it broadcasts or scatters, and they load next to nothing themselves."""
        sends = any(collective.kind in ("broadcast", "scatter") for collective in self.rank.digest.collectives)
        is_alone = self.usual.data_loading <= thresholds.PEERS_LOAD_NOTHING * self.own.data_loading
        return self.cause is Cause.DATA_LOADING and sends and is_alone

    def as_one_that_loads(self) -> "Straggler":
        """With the time that it alone spends outside any operator counted as data loading."""
        moved = max(0.0, self.own.host - self.usual.host)
        own = structs.replace(self.own, data_loading=self.own.data_loading + moved, host=self.own.host - moved)
        return replace(self, cause=Cause.DATA_LOADING, own=own)

    @property
    def has_a_slow_device(self) -> bool:
        return self.cause is Cause.COMPUTE and self.rank.digest.device is not None and not self.has_a_slow_host

    @property
    def is_within_the_devices_spread(self) -> bool:
        """Healthy devices differ steadily, and the slowest of many costs little, since others are often as late."""
        is_slight = self.excess < thresholds.DEVICES_DIFFER and self.share_alone < thresholds.SLOW_DEVICE_GAIN
        return self.has_a_slow_device and is_slight

    @property
    def excess(self) -> float:
        """How much longer than its peers it works, as a share of its step."""
        return (self.own.work - self.usual.work) / self.own.total


@dataclass(frozen=True)
class _Bands:
    """The ranks' steps, from each one's heaviest to its lightest."""

    shares: Floats  # of a rank's steps, by rank and band
    phases: Floats  # by rank, band and phase

    @property
    def means(self) -> Floats:
        return np.asarray(np.einsum("rb,rbp->rp", self.shares, self.phases))

    def curves(self, rows: Rows) -> Floats:
        """These ranks' Phases at evenly spaced points. A point is the mean over its slice of the steps."""
        widths = self.shares[rows, None, :]
        covered = (np.linspace(0, 1, _POINTS + 1)[:, None] - (widths.cumsum(axis=2) - widths)).clip(0, widths)
        return np.asarray(np.diff(covered, axis=1) @ self.phases[rows] * _POINTS)


def _bands(peers: list[Rank]) -> Iterator[_Bands]:
    """Without each rank's worst step, and then with it."""
    table = np.zeros((len(peers), max(len(rank.digest.bands) for rank in peers), 1 + len(_PHASES)), float_type(peers))
    for rows, rank in zip(table, peers, strict=True):
        rows[: len(rank.digest.bands)] = [(band.steps, *band.mean.values) for band in rank.digest.bands]
    steps = table[:, :, 0].astype(float)
    without_worst = steps.copy()
    without_worst[:, 0] -= steps.sum(axis=1) >= 5
    for weights in (without_worst, steps):
        yield _Bands(weights / weights.sum(axis=1, keepdims=True), table[:, :, 1:])


def among(peers: list[Rank], lineup: Lineup, sampled: Mapping[int, Sampled]) -> list[Straggler]:
    """One bad step is a hiccup, such as a collection of garbage, unless it takes much of the window."""
    if len(peers) < 2:
        return []
    without_worst, with_worst = (_slow(peers, bands, sampled) for bands in _bands(peers))
    repeated = {
        found.rank.number: found
        for found in without_worst
        if found.slow_steps * found.rank.digest.steps >= min(thresholds.STRAGGLER_REPEATS, found.rank.digest.steps)
    }
    over_all_steps = {
        found.rank.number: found
        for found in with_worst
        if found.rank.number in repeated
        or (
            found.share >= thresholds.SINGLE_STALL
            and found.share * found.own.total * found.rank.digest.steps >= thresholds.SINGLE_STALL_US
        )
    }
    found = sorted((repeated | over_all_steps).values(), key=lambda straggler: -straggler.share)
    if workers_never_rest(_samples_of_the_rest(found, peers, sampled)):
        found = [straggler for straggler in found if straggler.cause is not Cause.DATA_LOADING]
    if not found or _share_a_slow_loader(found, peers):
        return []
    # On CPUs computing is erratic, so only the suspect's own phase tells. A late host starves its GPU in any phase:
    # the collectives of a sharded optimizer drain its queue, and it stays behind into the next step's passes.
    on_cpus = peers[0].digest.computes_on_cpus
    work = lineup.phases @ _CAUSES[:, _WORK.index(found[0].cause) if found[0].cause in _WORK and on_cpus else -1]
    return [] if are_late_by_chance(lineup, peers, [straggler.rank for straggler in found], work) else found


def _samples_of_the_rest(slow: list[Straggler], peers: list[Rank], sampled: Mapping[int, Sampled]) -> list[Sampled]:
    numbers = {straggler.rank.number for straggler in slow}
    return [sampled[rank.number] for rank in peers if rank.number in sampled and rank.number not in numbers]


def _share_a_slow_loader(slow: list[Straggler], peers: list[Rank]) -> bool:
    """Workers fetch ahead while their rank waits for another. So equal loaders do not delay all ranks alike."""
    numbers = {
        straggler.rank.number
        for straggler in slow
        if straggler.cause is Cause.DATA_LOADING and straggler.slow_steps < thresholds.INTERMITTENT
    }
    if len(numbers) < max(2, len(slow), len(peers) / 2):
        return False
    others = (rank.digest for rank in peers if rank.number not in numbers)
    return any(
        sum(band.steps for band in digest.bands if band.mean.data_loading >= digest.mean.total / 4) >= digest.steps / 4
        for digest in others
    )


def _has_work_of_its_own(rank: Rank, healthy: list[Rank], sampled: Mapping[int, Sampled], share: float) -> bool:
    """Whether its loader's workers, or a function that its peers never run, explain the loss. A slow core would not."""
    theirs = [sampled[peer.number] for peer in healthy[:MAX_PEERS] if peer.number in sampled]
    if rank.number not in sampled or not theirs:
        return False
    if workers_never_rest([sampled[rank.number]]) and not workers_never_rest(theirs):
        return True
    lines = only_here(sampled[rank.number], theirs)
    return any(not usual and line.place.share >= max(share / 2, thresholds.OWN_LINE) for line, usual in lines)


def _slow(peers: list[Rank], bands: _Bands, sampled: Mapping[int, Sampled]) -> list[Straggler]:
    phases = bands.means
    means, steps, waits = phases @ _CAUSES, phases.sum(axis=1), phases[:, _WAITING]
    # The lighter half is the measure, so that a whole slow node, or half of the job, still stands out.
    lighter = np.argsort(means[:, -1], kind="stable")[: max(1, len(peers) // 2)]
    healthy = [peers[at] for at in lighter[:MAX_PEERS]]
    measure = bands.curves(lighter[:: -(-len(lighter) // _MOST_IN_THE_MEASURE)])
    usual = np.median(measure, axis=0)
    usual_work = usual.sum(axis=1) - usual[:, _WAITING]
    on_cpus = peers[0].digest.computes_on_cpus
    # One column for each cause, and a last one for all of the work. Each has its own noise: on a crowded node
    # computing is erratic, and a slow loader still stands out.
    jitter = np.subtract(*np.percentile(measure @ _CAUSES, [84, 16], axis=1)).mean(axis=0) / 2
    among_ranks = np.subtract(*np.percentile(means, [50, 10], axis=0)) * (len(peers) > 4)
    growth = means - (usual @ _CAUSES).mean(axis=0)

    # More work delays nobody unless the others wait that much longer.
    losses = np.minimum(growth[:, -1], (usual[:, _WAITING].mean() - waits) * thresholds.WAIT_SLACK)

    found = []
    for at in np.flatnonzero((steps > 0) & (losses >= thresholds.STRAGGLER_ON_GPUS * steps)):
        rank, [curve], grown, step, lost = peers[at], bands.curves(np.array([at])), growth[at], steps[at], losses[at]
        excess, least = curve @ _CAUSES[:, -1] - usual_work, thresholds.STRAGGLER_ON_GPUS
        if on_cpus and not (
            rank.digest.steps >= thresholds.FEW_STEPS and _has_work_of_its_own(rank, healthy, sampled, lost / step)
        ):
            least = thresholds.STRAGGLER_ON_CPUS
        # A loader or a pause that grows on one rank costs little less if the rank happens to compute faster.
        if max(lost, min(grown[:-1][_NOT_COMPUTING].max(), thresholds.WAIT_SLACK * lost)) < least * step:
            continue
        by_steps = jitter * (2 / rank.digest.steps) ** 0.5
        if len(peers) >= thresholds.CROWD:
            # Steps that differ alike on all ranks are no noise, and a crowd's own spread shows how much is.
            by_steps = np.minimum(by_steps, 1.5 * among_ranks)
        clear = grown > thresholds.STRAGGLER_ABOVE_NOISE * np.maximum(by_steps, among_ranks)
        needed = np.full(len(grown), least * step)
        if on_cpus and rank.digest.steps < thresholds.FEW_STEPS:
            needed[_COMPUTING] *= 2  # a healthy rank can share its core with another process for that long
        in_one_cause = (clear & (grown >= needed))[:-1].any()
        slow_steps = float((excess > max(least * step, excess.mean() / 2)).mean())
        if in_one_cause or (clear[-1] and lost >= 2 * least * step):
            own, reference = Phases(*curve.mean(axis=0).tolist()), Phases(*usual.mean(axis=0).tolist())
            cause = _cause(own, reference, on_cpus)
            starved = _starved_us(rank) - median(map(_starved_us, healthy))
            share = float(lost / step)
            found.append(Straggler(rank, share, cause, own, reference, len(peers), slow_steps, starved_us=starved))
    return found


def _starved_us(rank: Rank) -> float:
    """A GPU may also idle with its queue full, as when another process shares it. That is not counted."""
    return rank.digest.breakdown.idle.launches if rank.digest.breakdown else 0


def growth_by_cause(own: Phases, usual: Phases) -> dict[Cause, float]:
    mine, theirs = by_cause(own), by_cause(usual)
    return {cause: mine[cause] - theirs[cause] for cause in mine if cause is not Cause.COMMUNICATION}


def loader_takes_the_cores(own: Phases, usual: Phases) -> bool:
    """Workers that cannot keep up never rest, and so slow the computing of the rank whose cores they share.

    A rank that computes slowly for another reason gives its loader more time, or is slower in both alike.
    """
    growth, mine, theirs = growth_by_cause(own, usual), by_cause(own), by_cause(usual)
    falls_behind = growth[Cause.DATA_LOADING] >= max(
        thresholds.STRAGGLER_ON_CPUS * own.total, growth[Cause.COMPUTE] / 3
    )
    return falls_behind and own.data_loading * theirs[Cause.COMPUTE] >= 2 * usual.data_loading * mine[Cause.COMPUTE]


def _cause(own: Phases, usual: Phases, on_cpus: bool) -> Cause:
    growth = growth_by_cause(own, usual)
    cause = max(growth, key=growth.__getitem__)
    if on_cpus and cause is Cause.COMPUTE and loader_takes_the_cores(own, usual):
        return Cause.DATA_LOADING
    return (
        cause
        if growth[cause] >= thresholds.MAIN_CAUSE * sum(value for value in growth.values() if value > 0)
        else Cause.UNKNOWN
    )


def slow_nodes(stragglers: list[Straggler], ranks: list[Rank]) -> dict[str, list[Straggler]]:
    """Nodes with several ranks, all of them slow, in a job that has other nodes."""
    everyone, slow = defaultdict(list), defaultdict(list)
    for rank in ranks:
        everyone[rank.node].append(rank)
    for straggler in stragglers:
        slow[straggler.rank.node].append(straggler)
    return {
        node: found
        for node, found in slow.items()
        if node and len(everyone) > 1 and 1 < len(found) == len(everyone[node])
    }
