"""A template for each code, and the text that is made of filled templates. It is worded last, in a voice."""

import string
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from rankscope.messages.voices import RESOURCE, Voice
from rankscope.messages.wording import clip, count, redact
from rankscope.records.message import Message

Value = str | int | float

MAX_PARTS = 16
MAX_FIELD_CHARACTERS = 400


class _Wording(string.Template):
    braceidpattern = r"[A-Za-z_.]+"


class Template:
    """Each voice takes the first wording for which it has every $word. See voices.py.

    {name} is a field. {name:.1f} is a number, and {name:step} counts a noun.
    """

    def __init__(self, code: str, *wordings: str) -> None:
        self.code = code
        self.wordings = [_Wording(wording) for wording in wordings]

    def __call__(self, **fields: Value) -> "Text":
        return Text((_Part.of(self, fields, RESOURCE),))

    @cached_property
    def fields(self) -> dict[str, type | tuple[type, ...]]:
        """With the types that each may have."""
        bare = (wording.substitute(dict.fromkeys(wording.get_identifiers(), "word")) for wording in self.wordings)
        return {
            name: int if spec and spec.isalpha() else (int, float) if spec else (str, int, float)
            for wording in bare
            for _, name, spec, _ in string.Formatter().parse(wording)
            if name
        }

    def accepts(self, fields: Mapping[str, object]) -> bool:
        return all(
            isinstance(fields.get(name), kind) and not isinstance(fields[name], bool)
            for name, kind in self.fields.items()
        )


@cache
def _pieces(template: Template, voice: Voice) -> list[tuple[str, str | None, str | None, str | None]]:
    """The voice's words go in before any field does, so that a field's value is never read as a template."""
    for wording in template.wordings:
        words = {key: voice.word(key) for key in wording.get_identifiers()}
        if None not in words.values():
            return list(string.Formatter().parse(wording.substitute(words)))
    raise LookupError(f"The voice {voice.name} has no wording of {template.code}.")


def _formatted(value: Value, spec: str) -> str:
    return count(int(value), spec) if spec.isalpha() else format(value, spec)


VERBATIM = Template("Text", "{text}")  # for a sentence that is the same in every voice, or is not ours


class _Part(NamedTuple):
    template: Template
    fields: tuple[tuple[str, Value], ...]
    worded: str

    @classmethod
    def of(cls, template: Template, fields: Mapping[str, Value], voice: Voice) -> "_Part":
        worded = "".join(
            literal + (_formatted(fields[name], spec or "") if name else "")
            for literal, name, spec, _ in _pieces(template, voice)
        )
        return cls(template, tuple(fields.items()), worded)

    def redacted(self) -> "_Part":
        fields = {name: redact(value) if isinstance(value, str) else value for name, value in self.fields}
        if self.template is not VERBATIM:
            fields = {name: clip(v, MAX_FIELD_CHARACTERS) if isinstance(v, str) else v for name, v in fields.items()}
        return self if fields == dict(self.fields) else self.of(self.template, fields, RESOURCE)


@dataclass(frozen=True)
class Text:
    """Some sentences. As a string, it is in the resource's voice unless `voiced` made it."""

    parts: tuple[_Part, ...] = ()

    def __str__(self) -> str:
        text = ""
        for part in self.parts:
            is_apart = text[-1:].strip() and part.worded[:1].strip()
            text += f" {part.worded}" if is_apart else part.worded
        return text

    def __bool__(self) -> bool:
        return any(part.worded for part in self.parts)

    def voiced(self, voice: Voice) -> "Text":
        return Text(tuple(_Part.of(part.template, dict(part.fields), voice) for part in self.parts))

    def has(self, template: Template) -> bool:
        return any(part.template is template for part in self.parts)

    def only(self, *templates: Template) -> "Text":
        return Text(tuple(part for part in self.parts if part.template in templates))

    def without(self, *templates: Template) -> "Text":
        return Text(tuple(part for part in self.parts if part.template not in templates))

    def bounded(self, limit: int) -> "Text":
        """Fit to be sent or stored: with no credentials, and at most `limit` characters."""
        parts = tuple(part.redacted() for part in self.parts)
        if len(parts) <= MAX_PARTS and len(str(Text(parts))) <= limit:
            return Text(parts)
        kept = min(len(parts), MAX_PARTS) - 1
        while kept and len(str(Text(parts[:kept]))) > limit - len(" ..."):
            kept -= 1
        whole = Text(parts[:kept])
        return join(whole, clip(str(Text(parts[kept:])), limit - len(str(whole)) - bool(whole)))

    @property
    def messages(self) -> list[Message]:
        """What is stored beside the string. There are none if no part has a code."""
        if all(part.template is VERBATIM for part in self.parts):
            return []
        return [Message(part.template.code, dict(part.fields)) for part in self.parts]


def join(*texts: Text | str | None) -> Text:
    whole = (VERBATIM(text=text) if isinstance(text, str) else text for text in texts if text is not None)
    return Text(tuple(part for text in whole for part in text.parts if part.fields != (("text", ""),)))


def render(text: Text | str, voice: Voice) -> str:
    return text if isinstance(text, str) else str(text.voiced(voice))


def text_of(error: BaseException) -> Text:
    """An exception that was raised with a Text keeps its codes."""
    return error.args[0] if error.args and isinstance(error.args[0], Text) else join(str(error))
