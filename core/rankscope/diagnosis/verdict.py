"""Put the findings together."""

from collections import Counter
from statistics import median

from rankscope.diagnosis import blame, bounds, comparison, stragglers
from rankscope.diagnosis.model import Analysis, Profile, Rank
from rankscope.diagnosis.peers import peer_sets
from rankscope.diagnosis.phrases import duration, ranks_named
from rankscope.summary import Phases
from rankscope.wording import count

LEAST_STEPS = 2
_UNEVEN_STAGES = 0.25
_SMALL_SHARE = 0.25
MOST_STRAGGLERS = 32  # that get a finding each


def _too_little(ranks: list[Rank]) -> str:
    if not ranks:
        return "too little data: no trace could be summarised"
    advice = "capture again if the job had only just started, or else lengthen spec.window"
    if any(rank.digest.steps for rank in ranks):
        return f"too little data: no rank has two whole steps; {advice}"
    return (
        f"too little data: no trace holds a whole step; {advice}, and check that the job steps a torch.optim optimizer"
    )


def _ranks(numbers: list[int]) -> str:
    return ranks_named(sorted(numbers))


def _slow_stage(sets: list[list[Rank]], means: dict[int, Phases]) -> str | None:
    """Stages may differ by design, so this is no finding."""
    if len(sets) < 2 or not any(group.point_to_point for peers in sets for group in peers[0].digest.groups):
        return None
    work = [median(means[rank.number].work for rank in peers) for peers in sets]
    most, next_most = sorted(work, reverse=True)[:2]
    if most - next_most < _UNEVEN_STAGES * most:
        return None
    stage = _ranks([rank.number for rank in sets[work.index(most)]])
    return (
        f"the pipeline waits for the stage of {stage}, which works {duration(most)} a step against "
        f"{duration(next_most)}"
    )


def analyse(everyone: list[Rank], baseline: tuple[str, Profile] | None, job_size: int) -> Analysis:
    if repeated := [number for number, times in Counter(rank.number for rank in everyone).items() if times > 1]:
        return Analysis(f"no answer: several traces claim {_ranks(repeated)}; profile one job at a time", [])
    means = {rank.number: rank.digest.mean for rank in everyone if rank.digest.steps >= LEAST_STEPS}
    means = {number: phases for number, phases in means.items() if phases.total > 0}
    ranks = [rank for rank in everyone if rank.number in means]
    if not ranks:
        return Analysis(_too_little(everyone), [])

    sets = peer_sets(ranks)
    slow = sorted((found for peers in sets for found in stragglers.find(peers)), key=lambda found: -found.share)
    nodes = stragglers.slow_nodes(slow, ranks)
    findings = [blame.finding(found, found.rank.node in nodes) for found in slow[:MOST_STRAGGLERS]]
    job_size = max(job_size, len(everyone), *(rank.digest.world_size or 0 for rank in ranks))
    some_unseen = len(ranks) < max(job_size, 2)  # a rank that spends time in collectives is not alone
    findings += sorted(bounds.find(ranks, means, sets, some_unseen), key=lambda finding: -(finding.share or 0))
    alone = [peers[0].number for peers in sets if len(peers) == 1]
    if slow:
        verdict = blame.verdict(slow, nodes)
    else:
        judged = len(ranks) - len(alone)
        healthy = f"no straggler among {f'{judged:,} of ' * (judged < job_size)}{count(job_size, 'rank')}"
        if len(alone) == len(ranks):
            healthy = "too little data to compare ranks: capture two or more that do the same work"
        step = f"a step takes {duration(median(phases.total for phases in means.values()))}"
        verdict = f"{findings[0].message}; {healthy}" if findings else f"{healthy}; {step}"
        if stage := _slow_stage(sets, means):
            verdict = f"{stage}; {verdict}"

    profile, compared = comparison.profile(ranks, means), None
    if baseline:
        compared = comparison.compare(*baseline, profile)
        if regression := comparison.regression(compared, baseline[1], profile):
            findings.insert(len(findings) if slow else 0, regression)
            verdict = f"{verdict}; {regression.message}" if slow else f"{regression.message}; {verdict}"
        elif doubt := comparison.doubt(compared, baseline[1], profile):
            verdict = f"{verdict}; {doubt}"
    notes = _notes(everyone, ranks, alone, len(slow))
    if slow and slow[0].share < _SMALL_SHARE and (steps := slow[0].rank.digest.steps) < stragglers.FEW_STEPS:
        notes.append(
            f"This rests on {steps} steps, and a busy moment looks the same. Capture again before you act on it."
        )
    return Analysis(verdict, findings, profile, compared, notes)


def _notes(everyone: list[Rank], ranks: list[Rank], alone: list[int], slow: int) -> list[str]:
    used = {rank.number for rank in ranks}
    remarks = {
        "Left out, with fewer than two whole steps": [rank.number for rank in everyone if rank.number not in used],
        "Read only in part, being damaged": [rank.number for rank in everyone if rank.digest.damaged],
        "Not compared, as no other captured rank does the same work": alone if len(ranks) > 1 else [],
    }
    notes = [f"{remark}: {_ranks(numbers)}." for remark, numbers in remarks.items() if numbers]
    if slow > MOST_STRAGGLERS:
        notes.append(f"Only the worst {MOST_STRAGGLERS} of {slow:,} stragglers are listed.")
    if len(ranks) > 1 and not any(rank.digest.collectives for rank in ranks):
        notes.append("The traces hold no collectives, so no rank can be seen to wait for another.")
    return notes
