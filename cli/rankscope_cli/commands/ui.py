"""rankscope ui"""

import re
from typing import Annotated

import typer

from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection
from rankscope.errors import UsageError
from rankscope.messages.extras import needs
from rankscope_cli.options import Context, Endpoint, Kubeconfig, Namespace


@needs("cli", "aiohttp", "boto3", "kubernetes")
def ui(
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
    """Serve a page on this machine that profiles a job with one click, and shows its runs."""
    import asyncio

    from rankscope_cli.ui.run_store import RunStore
    from rankscope_cli.ui.server import listen, serve
    from rankscope_cli.ui.site import Site

    if not re.fullmatch(r"https?://[^\s/@?#]+(/\S*)?", perfetto):
        raise UsageError(f"--perfetto {perfetto!r} is not a web address. Write it like https://perfetto.example.com.")
    with listen(port) as listener:
        site = Site(Connection(KubeOptions(namespace, context, kubeconfig)), RunStore(endpoint), perfetto)
        asyncio.run(serve(site, listener, opens))
