"""An exception's text as it may leave the process: without credentials."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from . import credentials

_END_CHARACTERS = 50_000  # that are read at each end of a longer text, so that the exit is not held up


def of(error: BaseException) -> str:
    """Callers may cut it anywhere."""
    with suppress(Exception):
        return scrubbed(str(error))
    return ""


def scrubbed(text: str) -> str:
    text = credentials.without_secrets_of(_variables(), text)
    if len(text) > 2 * _END_CHARACTERS:
        head, tail = text[:_END_CHARACTERS], text[-_END_CHARACTERS:]
        text = head.rpartition(" ")[0] + " ...\n" + tail.partition("\n")[2]  # a word that is cut has lost its shape
    return credentials.scrub(text.encode(errors="replace").decode())


def _variables() -> list[tuple[str, str]]:
    """Those of now, those that the job has removed since its start, and the options of its command line."""
    arguments = [str(argument) for argument in getattr(sys, "argv", ())]
    entries = list(arguments)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries += os.fsdecode(file.read()).split("\0")
    options = [(flag, value) for flag, value in zip(arguments, arguments[1:]) if flag[:2] == "--" != value[:2]]
    assigned = [(name, value) for name, _, value in (entry.partition("=") for entry in entries)]
    return [*os.environ.copy().items(), *assigned, *(option for option in options if "=" not in option[0])]
