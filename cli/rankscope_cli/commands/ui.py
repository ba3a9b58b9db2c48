"""rankscope ui"""

import re
from pathlib import Path
from typing import Annotated

import typer

from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection
from rankscope.errors import UsageError
from rankscope.messages.extras import require
from rankscope_cli.options import Context, Endpoint, Kubeconfig, Namespace

_FOLDER = "The --out of `rankscope run`, while it runs or afterwards. Without it, the page is the cluster's."


def ui(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", show_default=False, help=_FOLDER)] = None,
    incident: Annotated[str | None, typer.Option(metavar="ID", help="Begin at this incident's page.")] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", show_default=False, help="The default is a free one.")
    ] = 0,
    opens: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser.")] = True,
    perfetto: Annotated[
        str, typer.Option(metavar="URL", help="The Perfetto UI that traces open in.")
    ] = "https://ui.perfetto.dev",
    endpoint: Endpoint = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Serve a page on this machine with the watched jobs, their incidents and their runs."""
    import asyncio

    require(*(("run", "aiohttp") if folder else ("cli", "aiohttp", "boto3", "kubernetes")))
    from rankscope_cli.standalone.folder import OutFolder
    from rankscope_cli.ui.run_store import RunStore
    from rankscope_cli.ui.server import listen, serve
    from rankscope_cli.ui.site import Site

    if not re.fullmatch(r"https?://[^\s/@?#]+(/\S*)?", perfetto):
        raise UsageError(f"--perfetto {perfetto!r} is not a web address. Write it like https://perfetto.example.com.")
    if folder and not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. Name the --out of `rankscope run`, or none for the cluster.")
    if folder and (namespace or context or kubeconfig or endpoint):
        raise UsageError("A folder needs no cluster and no bucket. Leave out either the folder or their options.")
    with listen(port) as listener:
        origin = OutFolder(folder.absolute()) if folder else Connection(KubeOptions(namespace, context, kubeconfig))
        asyncio.run(serve(Site(origin, RunStore(endpoint), perfetto), listener, opens, incident))
