"""Sets of words that a later release may add to."""

from enum import StrEnum
from typing import Any, Self

_LONGEST_WORD = 128
KNOWN_WORDS = "x-known-words"  # in a JSON schema, where `enum` would refuse the others


class OpenEnum(StrEnum):
    """A word that this release does not know decodes to a value that keeps its text, and equals no member."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str) or not 0 < len(value) <= _LONGEST_WORD:
            return None
        word = str.__new__(cls, value)
        word._name_ = word._value_ = value
        return word

    @property
    def is_known(self) -> bool:
        return any(self is member for member in type(self))

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        return {"type": "string", KNOWN_WORDS: [member.value for member in cls]}
