"""A case is a set of ranks with a known truth."""

from collections import Counter
from dataclasses import dataclass

from rankscope.diagnosis import Rank, diagnose


@dataclass(frozen=True)
class Case:
    name: str
    ranks: list[Rank]
    planted: dict[int, str]  # the cause on each slow rank; empty for a healthy job


def score(cases: list[Case]) -> dict[str, object]:
    """A fault counts as right only if exactly its ranks are named, each with its cause."""
    tally, mistakes = Counter[str](), []
    for case in cases:
        findings = diagnose(case.ranks).findings
        found = {item.rank: str(item.cause) for item in findings if item.type == "Straggler"}
        tally.update(f"healthy, with {item.type}" for item in findings if not case.planted)
        tally["faults" if case.planted else "healthy"] += 1
        tally["right"] += bool(case.planted) and found == case.planted
        tally["falseAlarms"] += bool(found.keys() - case.planted.keys())
        if found != case.planted:
            mistakes.append(f"{case.name}: planted {case.planted}, found {found}")
    return {**tally, "accuracy": round(tally["right"] / tally["faults"], 3), "mistakes": mistakes}
