"""The conditions of all three resources, and the one way to set them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypeVar

from rankscope.api.message_parts import MessageParts, parts_of
from rankscope.api.model import Model
from rankscope.messages.catalog import read
from rankscope.messages.text import Text, join

MAX_MESSAGE_CHARACTERS = 1500

Truth = Literal["True", "False", "Unknown"]
_TRUTHS: dict[bool | None, Truth] = {True: "True", False: "False", None: "Unknown"}


class Condition(Model):
    type: str
    """Complete (the run has ended, in any way), Ready (something was delivered), Reconciling or Stalled."""
    status: Truth
    """Whether the condition holds."""
    reason: str
    """The cause, in one word."""
    message: str
    """The cause, in a sentence."""
    message_parts: MessageParts | None = None
    """The message as codes and fields."""
    observed_generation: int
    """The generation of the spec that this is about."""
    last_transition_time: datetime
    """When the status last changed."""

    @property
    def text(self) -> Text:
        return read(self.message, self.message_parts)


_Condition = TypeVar("_Condition", bound=Condition)


def set_condition(
    model: type[_Condition],
    conditions: Sequence[_Condition] | None,
    kind: str,
    holds: bool | None,
    reason: str,
    message: Text | str,
    generation: int,
    now: datetime,
) -> list[_Condition]:
    """All the conditions, in the order of their types. `holds` is None if that is unknown."""
    by_type = {condition.type: condition for condition in conditions or ()}
    earlier, text = by_type.get(kind), join(message).bounded(MAX_MESSAGE_CHARACTERS)
    since = earlier.last_transition_time if earlier and earlier.status == _TRUTHS[holds] else now.replace(microsecond=0)
    by_type[kind] = model(
        type=kind,
        status=_TRUTHS[holds],
        reason=reason,
        message=str(text),
        message_parts=parts_of(text),
        observed_generation=generation,
        last_transition_time=since,
    )
    return [by_type[kind] for kind in sorted(by_type)]
