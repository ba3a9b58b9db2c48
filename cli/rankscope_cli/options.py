"""The options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from rankscope_cli import completion

_PANEL = "Cluster"

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="The default is the context's.",
        autocompletion=completion.namespaces,
        rich_help_panel=_PANEL,
    ),
]
Context = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The kubeconfig's context. The default is the current one.",
        autocompletion=completion.contexts,
        rich_help_panel=_PANEL,
    ),
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The default is $KUBECONFIG, or ~/.kube/config.", rich_help_panel=_PANEL),
]
Endpoint = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="The bucket's service, as this machine reaches it. The default is the session's, or $AWS_ENDPOINT_URL.",
    ),
]
Selector = Annotated[
    str | None, typer.Option("--selector", "-l", metavar="LABELS", help="Select pods by label, as kubectl does.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Traces to read at once. The default is all cores.")]
