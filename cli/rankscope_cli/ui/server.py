"""Listens on loopback until it is told to stop."""

import asyncio
import errno
import logging
import signal
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Thread
from urllib.parse import quote

from aiohttp import web

from rankscope.errors import UserError
from rankscope.messages.wording import plain
from rankscope_cli.interrupts import endings
from rankscope_cli.output.browser import open_page
from rankscope_cli.output.terminal import tell
from rankscope_cli.ui.app import application
from rankscope_cli.ui.site import Site


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = "another program has it" if error.errno == errno.EADDRINUSE else "you may not use it"
        raise UserError(
            f"Could not listen on port {port}: {why}. Choose another with --port, or leave that out for a free one."
        ) from None


async def serve(site: Site, listener: socket.socket, opens: bool, incident: str | None = None) -> None:
    logging.disable()  # the libraries would print tracebacks, and addresses with the token
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(32))  # these wait for the network, so cores are no measure
    for ending in endings():
        loop.add_signal_handler(ending, stopped.set)
    runner = web.AppRunner(application(site), access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    await web.SockSite(runner, listener).start()

    scope = site.scope()
    path = f"{site.home(scope.namespace)}/incidents/{quote(incident, safe='')}" if incident else f"/{site.auth.token}/"
    url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
    tell(f"The page for {site.title} is at this address. Keep it private: it acts as you. Ctrl-C ends it.")
    print(plain(url), flush=True)
    with ExitStack() as stack:
        if opens:
            signpost = stack.enter_context(_signpost(url))
            Thread(target=open_page, args=(signpost, "that address"), daemon=True).start()  # a browser may not return
        await stopped.wait()

    for ending in endings():  # a call to the cluster may take a while yet, and a second Ctrl-C need not wait for it
        loop.remove_signal_handler(ending)
        signal.signal(ending, signal.SIG_DFL)
    runs = " Runs that have begun go on in the cluster, and will be there at its next start."
    tell("The page has stopped." + runs * bool(scope.cluster))
    await runner.cleanup()


@contextmanager
def _signpost(url: str) -> Iterator[str]:
    """A private file that leads to the address, because every user of the machine can read a browser's arguments."""
    folder = Path.home() if (Path.home() / "snap").is_dir() else None  # a snap has a /tmp of its own
    with NamedTemporaryFile("w", prefix="rankscope-ui-", suffix=".html", dir=folder) as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={url}"><a href="{url}">Rankscope</a>')
        file.flush()
        yield Path(file.name).as_uri()
