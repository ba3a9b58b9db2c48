"""A flag for each field of the window, the target and every collector, made from the resource's schema."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, TypeVar

import typer

from rankscope.api.crd import Schema, structural_schema
from rankscope.api.spec import Spec
from rankscope.cluster import Json
from rankscope.messages.voices import COMMAND_LINE

_Command = TypeVar("_Command", bound=Callable[..., None])

SPEC = structural_schema(Spec)


@dataclass(frozen=True)
class Flag:
    path: tuple[str, ...]  # below spec
    schema: Schema
    panel: str

    @property
    def turns_off(self) -> bool:
        return self.schema.get("default") is True

    @property
    def name(self) -> str:
        name = COMMAND_LINE.setting(".".join(("spec", *self.path)))
        assert name
        return f"--no{name[1:]}" if self.turns_off else name

    @property
    def parameter(self) -> str:
        return self.name.removeprefix("--").replace("-", "_")

    @property
    def is_duration(self) -> bool:
        return any("duration(self)" in item["rule"] for item in self.schema.get("x-kubernetes-validations", ()))

    def value(self, given: Any) -> Any:
        if self.schema["type"] == "object":
            return {}
        if self.schema["type"] == "boolean":
            return not self.turns_off
        if self.schema["type"] == "array":
            return [word for item in given for word in item.split(",")]
        if self.is_duration and re.fullmatch(r"[0-9.]+", given):
            return f"{given}s"
        return str(given) if isinstance(given, StrEnum) else given


def _flags() -> Iterator[Flag]:
    parts = SPEC["properties"]
    for key, field in parts["window"]["properties"].items():
        yield Flag(("window", key), field, "Window")
    for key, field in parts["target"]["properties"].items():
        if field["type"] != "object":
            yield Flag(("target", key), field, "Pods")
    for name, collector in parts["collectors"]["properties"].items():
        yield Flag(("collectors", name), collector, f"Collector {name}")
        for key, field in collector["properties"].items():
            yield Flag(("collectors", name, key), field, f"Collector {name}")


FLAGS = list(_flags())


def fields_of(given: Mapping[str, Any]) -> Json:
    """The part of a spec that the flags set. Any flag of a collector turns that collector on."""
    spec: Json = {}
    for flag in FLAGS:
        if (value := given.get(flag.parameter)) is not None and value is not False:
            parent = spec
            for key in flag.path[:-1]:
                parent = parent.setdefault(key, {})
            parent[flag.path[-1]] = flag.value(value)
    return spec


def _parameter(flag: Flag) -> inspect.Parameter:
    schema = flag.schema
    kinds: dict[str, tuple[Any, str | None]] = {
        "object": (bool, None),
        "boolean": (bool, None),
        "integer": (int, "N"),
        "array": (list[str], "A,B"),
        "string": (str, "TIME" if flag.is_duration else "TEXT"),
    }
    kind, metavar = kinds[schema["type"]]
    text = schema["description"]
    if "enum" in schema:
        kind, metavar = StrEnum("Choice", {word: word for word in schema["enum"]}), "CHOICE"
        text += f" One of {', '.join(schema['enum'])}."
    if flag.turns_off:
        text = f"Turn off {flag.path[-1]}, which means: {text}"
    elif kind is not bool and (default := schema.get("default")) is not None:
        text += f" The default is {','.join(default) if isinstance(default, list) else default}."
    short = [f"--{flag.path[2]}"] if flag.path[:2] == ("collectors", "torch") and schema["type"] == "boolean" else []
    option = typer.Option(flag.name, *short, metavar=metavar, help=text, rich_help_panel=flag.panel)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(flag.parameter, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_spec_flags(*parts: str) -> Callable[[_Command], _Command]:
    """Give a command the flags of these parts of the spec, which it takes as its **keywords."""

    def decorate(command: _Command) -> _Command:
        own = [item for item in inspect.signature(command).parameters.values() if item.kind is not item.VAR_KEYWORD]
        parameters = [*own, *(_parameter(flag) for flag in FLAGS if flag.path[0] in parts)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {item.name: item.annotation for item in parameters}
        return command

    return decorate
