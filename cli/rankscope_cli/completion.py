"""What the shell offers at the Tab key. A cluster that cannot be asked offers nothing, and says nothing."""

import io
import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress

import typer

from rankscope.client.kube import config
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection

_Completer = Callable[[typer.Context, str], list[str]]
_NO_FILES = 4  # Cobra's ShellCompDirectiveNoFileComp


def _completer(offer: Callable[[KubeOptions, str], Iterable[str]]) -> _Completer:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        logging.disable()
        kube = KubeOptions(*map(ctx.params.get, ("namespace", "context", "kubeconfig")))
        with suppress(Exception):
            return sorted(offer(kube, incomplete))
        return []

    return complete


@_completer
def contexts(kube: KubeOptions, _: str) -> Iterable[str]:
    return config.contexts(kube)


@_completer
def namespaces(kube: KubeOptions, _: str) -> Iterable[str]:
    return Connection(KubeOptions(None, kube.context, kube.kubeconfig)).namespace_names()


@_completer
def sessions(kube: KubeOptions, _: str) -> Iterable[str]:
    from rankscope.client.kube.sessions import list_sessions

    return (session.name for session in list_sessions(Connection(kube)))


@_completer
def workloads(kube: KubeOptions, typed: str) -> Iterable[str]:
    """A job's own pods, and ProfileSessions, are offered once their kind is typed."""
    from rankscope.client.kube.sessions import list_sessions
    from rankscope.client.targets.lookup import survey

    cluster = Connection(kube)
    if typed.startswith("prof/"):
        return (f"prof/{session.name}" for session in list_sessions(cluster))
    return (entry.reference for entry in survey(cluster) if not entry.has_ended and ("/" in typed or not entry.is_part))


def for_kubectl() -> None:
    """kubectl_complete-rankscope: kubectl passes the words after `rankscope`, and reads a candidate from each line."""
    from rankscope_cli.main import main

    words = ["rankscope", *(sys.argv[1:] or [""])]
    os.environ |= {
        "_RANKSCOPE_COMPLETE": "complete_bash",
        "COMP_WORDS": shlex.join(words),
        "COMP_CWORD": str(len(words) - 1),
    }
    sys.argv = ["rankscope"]
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main()
    candidates = printed.getvalue().split()
    print(*candidates, f":{_NO_FILES if candidates else 0}", sep="\n")
