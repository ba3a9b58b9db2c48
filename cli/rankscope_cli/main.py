"""The entry point of `rankscope` and `kubectl rankscope`."""

import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from rankscope import __version__
from rankscope_cli.errors import UserError
from rankscope_cli.terminal import tell

COMMANDS = ("capture", "doctor", "ui", "get", "analyze", "compare", "demo", "sandbox")
_CLUSTER_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rankscope {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Profile every rank of a distributed training job on Kubernetes."""


def application(wanted: str | None = None) -> typer.Typer:
    """With only the `wanted` command, if it is one: importing them all would double the time to start."""
    # A traceback's local variables could hold storage keys.
    app = typer.Typer(
        no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_options)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        app.command()(getattr(import_module(f"rankscope_cli.commands.{name}"), name))
    return app


def as_kubectl_reads(words: list[str]) -> list[str]:
    """kubectl takes its own flags before the command too, and --dry-run with or without a value."""
    at = 0
    while at < len(words) and words[at].partition("=")[0] in _CLUSTER_FLAGS:
        at += 1 if "=" in words[at] else 2
    ordered = [*words[at : at + 1], *words[:at], *words[at + 1 :]]
    return ["--dry-run=client" if word == "--dry-run" else word for word in ordered]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a kernel's name need not fit the locale
    words = as_kubectl_reads(sys.argv[1:])
    try:
        application(words[0] if words else None)(words, prog_name="rankscope")
    except UserError as error:
        for line in str(error).expandtabs().split("\n"):
            tell(line)
        sys.exit(error.exit_code)
