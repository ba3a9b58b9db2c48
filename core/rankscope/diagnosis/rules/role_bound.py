"""The trainers idle while another role makes their input, as in RL."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis.evidence import Evidence, OtherRole, Statement
from rankscope.diagnosis.ledger import Owner, Part, StepLedger
from rankscope.messages.phrases import percent
from rankscope.messages.wording import count
from rankscope.records.analysis import Finding, FindingType
from rankscope.records.frame import Frame, Place
from rankscope.records.probe_evidence import StepFigures
from rankscope.records.roles import ROLLOUT

_FOR_ROLLOUTS = (
    "Shorten the longest answers, which the whole batch waits for, or overlap generation with training.",
    "Otherwise move devices from the trainers to the rollout workers.",
)
_FOR_OTHERS = "Overlap its work with training, or give it more devices.", ""


def _awaited(evidence: Evidence) -> tuple[list[Place], float, OtherRole] | None:
    waits = [figures.wait for figures in evidence.by_probes if figures.wait]
    if not waits or 2 * len(waits) < len(evidence.by_probes) or evidence.hangs:
        return None
    share = min(wait.share for wait in waits)  # the rest is a wait for another trainer
    busiest = max(evidence.other_roles, key=_busy_share, default=None)
    if share < thresholds.WAITS_FOR_A_ROLE or not busiest or _busy_share(busiest) < share / 2:
        return None
    return waits, share, busiest


def without_the_wait_s_line(evidence: Evidence) -> Evidence:
    """That line is this rule's. Another would take a wait on a socket for Python's work."""
    if not _awaited(evidence):
        return evidence

    def others(figures: StepFigures) -> list[Place]:
        return [place for place in figures.places if not figures.wait or place.frame != figures.wait.frame]

    by_probes = [replace(figures, places=others(figures)) for figures in evidence.by_probes]
    return dataclasses.replace(evidence, by_probes=by_probes)


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (awaited := _awaited(evidence)):
        return
    waits, share, busiest = awaited
    parts = (Part.STALLS, Part.UNEVEN, Part.HOST, Part.STRAGGLERS, Part.COMPUTE)
    if not (cost := ledger.claim(Owner(FindingType.ROLE_BOUND), {Part.COMMUNICATION: share * ledger.step_us}, parts)):
        return
    line, own = _main_line(busiest), Counter(wait.where for wait in waits).most_common(1)[0][0]
    advice, further = _FOR_ROLLOUTS if busiest.role.kind == ROLLOUT else _FOR_OTHERS
    what = (
        f"{line.function}() of the {busiest.role.name} ranks ({line.where.file}:{line.line})"
        if line
        else f"the {busiest.role.name} ranks"
    )
    yield Finding(
        FindingType.ROLE_BOUND,
        f"the trainers idle for {cost} of their time, waiting for {what}",
        f"They wait in {own}. The {count(len(busiest.figures), f'{busiest.role.name} rank')} "
        f"{'works' if len(busiest.figures) == 1 else 'work'} for {percent(_busy_share(busiest))} of the time.",
        advice,
        cost.share,
        where=line.where if line else own,
        further=further,
        role=busiest.role.name,
    )


def _busy_share(other: OtherRole) -> float:
    """Of its busiest rank, which the trainers wait for."""
    shares = [figures.busy_share for figures in other.figures]
    return max(shares, default=0)


def _main_line(other: OtherRole) -> Frame | None:
    shares = Counter[Frame]()
    for place in filter(None, (figures.task for figures in other.figures)):
        shares[place.frame] += round(place.share * 1000)
    return max(shares, key=shares.__getitem__, default=None)
