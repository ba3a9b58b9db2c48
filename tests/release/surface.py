"""Prints what griffe cannot see in the packages on the path: each command's flags, and each struct's fields."""

import enum
import importlib
import json
import pkgutil
import typing

import msgspec
import typer

import rankscope
from rankscope_cli.app import application


def choices(hint):
    if isinstance(hint, enum.EnumType):
        return [str(member.value) for member in hint]
    return [choice for part in typing.get_args(hint) for choice in choices(part)]


def flags():
    root = typer.main.get_command(application([]))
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


def structs():
    found = {}
    for module in pkgutil.walk_packages(rankscope.__path__, "rankscope."):
        for name, value in vars(importlib.import_module(module.name)).items():
            if isinstance(value, type) and issubclass(value, msgspec.Struct) and value.__module__ == module.name:
                fields = [[field.name, field.encode_name, field.required] for field in msgspec.structs.fields(value)]
                found[f"{module.name}.{name}"] = {"tag": value.__struct_config__.tag, "fields": fields}
    return {path: about for path, about in found.items() if "._" not in path}


print(json.dumps({"root": rankscope.__file__, "flags": flags(), "structs": structs()}))
