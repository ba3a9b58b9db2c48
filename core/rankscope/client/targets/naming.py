"""Workloads and label selectors, written as kubectl takes them. No I/O."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from pydantic import ValidationError

from rankscope.api.target import Operator, Requirement, Selector, Target, Workload
from rankscope.api.target import WorkloadKind as Kind
from rankscope.errors import UsageError
from rankscope.messages import about_lookups
from rankscope.messages.text import join

_SHORT_NAMES = {
    "po": Kind.POD,
    "deploy": Kind.DEPLOYMENT,
    "sts": Kind.STATEFUL_SET,
    "lws": Kind.LEADER_WORKER_SET,
    "hyperpod": Kind.HYPERPOD_JOB,
    "vcjob": Kind.VOLCANO_JOB,
    "vj": Kind.VOLCANO_JOB,
}
_KINDS = {kind.lower() + ending: kind for kind in Kind for ending in ("", "s")} | _SHORT_NAMES
_KEY = r"\s*([^\s=!,()]+)\s*"


def parse_kind(word: str) -> Kind:
    """Also takes a kind with its group, as `kubectl get -o name` prints it."""
    short, _, group = word.lower().partition(".")
    if (kind := _KINDS.get(short)) is None:
        guess = get_close_matches(short, [known.lower() for known in Kind], 1)
        advice = f"Did you mean {guess[0]}?" if guess else about_lookups.SELECT_BY_LABEL()
        raise UsageError(join(f"{word!r} is not a kind that Rankscope knows: {', '.join(Kind).lower()}.", advice))
    return Kind.VOLCANO_JOB if kind is Kind.JOB and group.endswith("volcano.sh") else kind


def split_reference(words: Sequence[str]) -> tuple[Kind | None, str]:
    """Of `job/llama`, `job llama`, or a bare `llama`."""
    match [part for word in words for part in word.split("/")]:
        case [name] if name:
            return None, name
        case [kind, name] if name:
            return parse_kind(kind), name
    raise UsageError(f"{' '.join(words)!r} is not one workload. Write it like job/llama, or select pods with -l.")


def workload_target(kind: Kind, name: str) -> Target:
    try:
        return Target(workload=Workload(kind=kind, name=name))
    except ValidationError:
        raise UsageError(f"{name!r} cannot be a {kind}'s name: use lower-case letters, digits, - and dots.") from None


def reference(target: Target) -> str:
    """The target as the command line takes it."""
    workload = target.workload
    return f"{workload.exact_kind.lower()}/{workload.name}" if workload else f"-l '{target.selector}'"


def parse_selector(text: str) -> Selector:
    labels: dict[str, str] = {}
    requirements = []
    try:
        for term in re.split(r",(?![^()]*\))", text):
            requirement = _requirement(term)
            if "=" in term and requirement.operator is Operator.IN and requirement.key not in labels:
                labels[requirement.key] = (requirement.values or [""])[0]
            else:
                requirements.append(requirement)
        return Selector(match_labels=labels or None, match_expressions=requirements or None)
    except ValueError:
        raise UsageError(f"{text!r} is not a label selector. Write it like app=llama,role in (a,b).") from None


def _requirement(term: str) -> Requirement:
    if found := re.fullmatch(rf"{_KEY}(==?|!=)\s*(\S*)\s*", term):
        return Requirement(
            key=found[1], operator=Operator.NOT_IN if found[2] == "!=" else Operator.IN, values=[found[3]]
        )
    if found := re.fullmatch(rf"{_KEY}\s(in|notin)\s*\((.+)\)\s*", term):
        values = [value.strip() for value in found[3].split(",")]
        return Requirement(key=found[1], operator=Operator.IN if found[2] == "in" else Operator.NOT_IN, values=values)
    if found := re.fullmatch(rf"\s*(!?){_KEY}", term):
        return Requirement(key=found[2], operator=Operator.DOES_NOT_EXIST if found[1] else Operator.EXISTS)
    raise ValueError(term)


def near(name: str, names: Iterable[str], limit: int = 4) -> list[str]:
    """Those that a slip of the hand would explain, then those that begin with it or hold it."""
    known, name = sorted(set(names)), name.lower()
    holding = sorted((item for item in known if name in item), key=len)
    return list(dict.fromkeys([*get_close_matches(name, known, limit, 0.7), *holding]))[:limit]
