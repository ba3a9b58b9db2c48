"""The codes and fields that a status holds beside a text."""

from typing import Annotated, Any

from pydantic import WithJsonSchema

from rankscope.api.model import Model
from rankscope.messages.text import Text

_ANY_OBJECT = WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})


class MessagePart(Model):
    code: str
    """Which sentence it is. Text is one that has no code of its own. A later release may add codes."""
    fields: Annotated[dict[str, Any], _ANY_OBJECT] | None = None
    """The strings and numbers in that sentence, by name."""


MessageParts = list[MessagePart]


def parts_of(text: Text) -> MessageParts | None:
    return [MessagePart(code=message.code, fields=message.fields or None) for message in text.messages] or None
