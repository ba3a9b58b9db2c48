"""Prints the flags of each command of the packages on the path."""

import enum
import json
import typing

import typer

from rankscope_cli import app


def choices(hint):
    if isinstance(hint, enum.EnumType):
        return [str(member.value) for member in hint]
    return [choice for part in typing.get_args(hint) for choice in choices(part)]


def flags():
    root = typer.main.get_command(app.application([]))
    found = {}
    for name, command in {"": root, **root.commands}.items():
        hints = typing.get_type_hints(command.callback) if command.callback else {}
        arguments = [item for item in command.params if item.param_type_name == "argument"]
        for item in command.params:
            names = [f"#{arguments.index(item)}"] if item in arguments else [*item.opts, *item.secondary_opts]
            about = {
                "required": item.required,
                "takesValue": not getattr(item, "is_flag", False),
                "choices": choices(hints.get(item.name)),
            }
            found |= {f"{name} {flag}": about for flag in names}
    return found


print(json.dumps({"source": app.__file__, "flags": flags()}))
