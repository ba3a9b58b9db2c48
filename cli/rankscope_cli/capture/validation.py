"""Refuses a spec as the API server would, by the resource's own rules, so that --dry-run needs no cluster."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from rankscope.api.crd import Schema
from rankscope.api.model import RULE_MESSAGES
from rankscope.api.spec import Spec
from rankscope.cluster import Json
from rankscope.errors import UsageError
from rankscope.messages.extras import require
from rankscope.messages.text import render
from rankscope.messages.voices import COMMAND_LINE
from rankscope_cli.capture.flags import SPEC


def _holds(rule: str, value: Any) -> bool:
    from celpy import Environment
    from celpy.adapter import json_to_cel
    from celpy.evaluation import CELEvalError

    environment = Environment()
    try:
        return bool(environment.program(environment.compile(rule)).evaluate({"self": json_to_cel(value)}))
    except CELEvalError:
        return False


def _named(setting: str) -> str:
    return COMMAND_LINE.setting(setting) or setting


def _broken(schema: Schema, given: Any, whole: Any, path: str) -> Iterator[str]:
    """`whole` is `given` with its defaults, which rules count on and which break none."""
    for item in schema.get("x-kubernetes-validations", ()):
        if not _holds(item["rule"], whole):
            yield f"{_named(path + item.get('fieldPath', ''))}: {render(RULE_MESSAGES[item['rule']], COMMAND_LINE)}"
    for key in given if "properties" in schema else ():
        yield from _broken(schema["properties"][key], given[key], whole[key], f"{path}.{key}")


def validate(spec: Json) -> None:
    require("cli", "celpy")
    try:
        causes = list(_broken(SPEC, spec, Spec.model_validate(spec).as_json(), "spec"))
    except ValidationError as error:
        causes = [
            _named(".".join(key for key in ("spec", *item["loc"]) if isinstance(key, str)))
            + ": "
            + (f"{item['input']!r} is not of the right form" if "pattern" in item["type"] else item["msg"].lower())
            for item in error.errors()
        ]
    if causes:
        raise UsageError("\n".join(f"{cause}." for cause in causes))
