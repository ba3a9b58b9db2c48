"""The words that differ between front ends: what each calls a setting or a pod, and how its user tries again."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rankscope.messages.wording import capitalised

_DESTINATION_FLAGS = {
    "spec.destination": "--destination",
    "spec.destination.url": "--destination",
    "spec.destination.secretRef": "--secret",
    "spec.destination.secretRef.name": "--secret",
    "spec.destination.endpoint": "--destination-endpoint",
    "spec.destination.region": "--region",
}
_FLAGS = _DESTINATION_FLAGS | {
    "spec.window": "--duration or --steps",
    "spec.baseline.name": "--baseline",
    "spec.target.selector": "-l",
}


def flag(setting: str) -> str | None:
    """What sets a field of a ProfileSession, such as spec.window.delay, on the command line."""
    match setting.split("."):
        case _ if setting in _FLAGS:
            return _FLAGS[setting]
        case ["spec", "window" | "target" | "collectors", first, *rest] if first not in ("workload", "selector"):
            return "--" + re.sub(r"(?<=[a-z])(?=[A-Z])", "-", "-".join([first, *rest])).lower()
    return None


def _standalone_flag(setting: str) -> str | None:
    return flag(setting) if setting.split(".")[1] in ("window", "collectors") else None


@dataclass(frozen=True, eq=False)
class Voice:
    name: str
    words: Mapping[str, str]
    setting: Callable[[str], str | None] = lambda _: None  # None if this front end's user cannot set it

    def word(self, key: str) -> str | None:
        """For a template's $key. $Key begins with a capital, and a voice's own name is an empty word."""
        if key.startswith("spec."):
            return self.setting(key)
        word = "" if key == self.name else self.words.get(key.lower())
        return capitalised(word) if word and key[0].isupper() else word


_WORDS = {
    "pod": "pod",
    "pods": "pods",
    "sidecar": "sidecar",
    "controller": "controller",
    "bucket": "bucket",
    "again": "profile it again",
    "lengthen": "profile it for longer",
    "pyspy": "rankscope capture --pyspy",
    "run_doctor": "run rankscope doctor",
}
_WITH_FLAGS = _WORDS | {"again": "capture again", "lengthen": "lengthen --duration or --steps"}
_WITHOUT_CLUSTER = {
    "pod": "node",
    "pods": "nodes",
    "sidecar": "agent",
    "controller": "leading node",
    "bucket": "folder",
}

# A status, an Event and a stored file.
RESOURCE = Voice(
    "resource",
    _WORDS | {"again": "change spec.runId to capture again", "lengthen": "lengthen spec.window"},
    lambda setting: setting,
)
COMMAND_LINE = Voice("command_line", _WITH_FLAGS, flag)
STANDALONE = Voice("standalone", _WITH_FLAGS | _WITHOUT_CLUSTER | {"pyspy": "rankscope run --pyspy"}, _standalone_flag)
PAGE = Voice("page", _WORDS | {"pyspy": "the CPU profile", "run_doctor": "check the installation"})
DOCTOR = Voice("doctor", _WORDS, _DESTINATION_FLAGS.get)
# The Python API and the commands that read a finished run, where there is nothing to set.
READER = Voice("reader", _WORDS)

VOICES = (RESOURCE, COMMAND_LINE, STANDALONE, PAGE, DOCTOR, READER)
