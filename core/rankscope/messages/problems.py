"""What became of a pod: between a Text and the protocol's Problem, and with or without its outcome's advice."""

from collections.abc import Sequence
from typing import TypedDict

from rankscope.messages import about_runs
from rankscope.messages.advice import ADVICE, UNKNOWN_OUTCOME
from rankscope.messages.catalog import read
from rankscope.messages.text import Text, join
from rankscope.records.message import Message
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import MAX_TEXT_CHARACTERS, MAX_WARNINGS, Problem

_ALL_ADVICE = (*ADVICE.values(), UNKNOWN_OUTCOME)


def problem_of(outcome: Outcome, *detail: Text | str | None) -> Problem:
    text = join(*detail).bounded(MAX_TEXT_CHARACTERS)
    return Problem(outcome, str(text), text.messages)


def detail_of(problem: Problem) -> Text:
    return read(problem.detail, problem.detail_parts)


class WarningFields(TypedDict):
    warnings: list[str]
    warning_parts: list[list[Message]]


def warning_fields(warnings: Sequence[Text | str]) -> WarningFields:
    """For a CollectorResult."""
    texts = [join(warning).bounded(MAX_TEXT_CHARACTERS) for warning in warnings[:MAX_WARNINGS]]
    return {"warnings": list(map(str, texts)), "warning_parts": [text.messages for text in texts]}


def advice_on(outcome: Outcome) -> Text:
    return Text() if outcome is Outcome.CAPTURED else ADVICE.get(outcome, UNKNOWN_OUTCOME)()


def explained(problem: Problem) -> Text:
    return join(detail_of(problem).bounded(400), advice_on(problem.outcome))


def without_advice(text: Text) -> Text:
    return text.without(*_ALL_ADVICE)


def without_first_problem(text: Text) -> Text:
    """A run's message, for a reader who is shown each pod's problem anyway. That of a pod ends with its advice."""
    templates = [part.template for part in text.parts]
    if about_runs.FIRST_PROBLEM not in templates or ADVICE[Outcome.NO_RANK] in templates:
        return text
    start = templates.index(about_runs.FIRST_PROBLEM)
    end = next((at for at in range(start, len(templates)) if templates[at] in _ALL_ADVICE), len(templates))
    return Text(text.parts[:start] + text.parts[end + 1 :])
