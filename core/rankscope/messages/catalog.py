"""Every template by its code, to read back what was sent or stored."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from rankscope.messages import (
    about_collectors,
    about_diagnoses,
    about_lookups,
    about_pods,
    about_runs,
    about_settings,
    about_storage,
    about_watches,
    advice,
)
from rankscope.messages.text import VERBATIM, Template, Text, join

SUBJECTS = (
    about_collectors,
    about_diagnoses,
    about_lookups,
    about_pods,
    about_runs,
    about_settings,
    about_storage,
    about_watches,
    advice,
)
_DECLARED = (value for subject in SUBJECTS for value in vars(subject).values() if isinstance(value, Template))
TEMPLATES = {template.code: template for template in (VERBATIM, *_DECLARED, *advice.ADVICE.values())}


class Coded(Protocol):
    """A Message, or its like in a status."""

    @property
    def code(self) -> str: ...

    @property
    def fields(self) -> Mapping[str, Any] | None: ...


def read(text: str | None, messages: Sequence[Coded] | None) -> Text:
    """The text stays as it is unless this release can word all of its messages."""
    parts = []
    for message in messages or ():
        template, fields = TEMPLATES.get(message.code), message.fields or {}
        if template is None or not template.accepts(fields):
            return join(text)
        try:
            parts.append(template(**{name: fields[name] for name in template.fields}))
        except OverflowError:  # an integer that no float can hold
            return join(text)
    return join(*parts) if parts else join(text)


def read_each(texts: Sequence[str] | None, messages: Sequence[Sequence[Coded]] | None) -> list[Text]:
    """For a list of texts, whose messages are at the same places in a list that may be shorter."""
    return [
        read(text, messages[at] if messages and at < len(messages) else None) for at, text in enumerate(texts or ())
    ]
