"""The commands, and how the command line is read."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from rankscope import __version__

COMMANDS = ("top", "report", "capture", "run", "doctor", "ui", "get", "analyze", "compare", "demo", "sandbox")
_CLUSTER_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")


def as_kubectl_reads(words: list[str]) -> list[str]:
    """kubectl takes its own flags before the command too, and --dry-run with or without a value."""
    at = 0
    while at < len(words) and words[at].partition("=")[0] in _CLUSTER_FLAGS:
        at += 1 if "=" in words[at] else 2
    ordered = [*words[at : at + 1], *words[:at], *words[at + 1 :]]
    if ordered[:1] == ["run"]:
        return ordered  # the rest is the user's own command
    return [
        "--dry-run=client" if word == "--dry-run" and after not in ("none", "client", "server") else word
        for word, after in zip(ordered, [*ordered[1:], ""], strict=False)
    ]


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The shell's completion comes through here too."""
        return super().parse_args(ctx, as_kubectl_reads(args))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rankscope {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Profile every rank of a distributed training job, on Kubernetes or from a shell."""


def application(words: list[str]) -> typer.Typer:
    """With only the command that the words name, if they name one: importing all would double the time to start."""
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # a traceback's local variables could hold storage keys
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in [word for word in as_kubectl_reads(words)[:1] if word in COMMANDS] or COMMANDS:
        # The first word that is no flag of `run` begins the user's command.
        settings = {"allow_interspersed_args": False} if name == "run" else {}
        app.command(context_settings=settings)(getattr(import_module(f"rankscope_cli.commands.{name}"), name))
    return app
