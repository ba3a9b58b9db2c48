"""A sentence as a value, which is sent and stored beside its text so that each front end can word it."""

from typing import Any

from msgspec import Struct


class Message(Struct, frozen=True, omit_defaults=True):
    code: str  # an open set
    fields: dict[str, Any] = {}  # strings and numbers; any other type decodes too, so that it spoils no report
