"""What every handler has at hand."""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from rankscope.api.target import Target
from rankscope.client._kube.connection import Connection
from rankscope.client._kube.sessions import Session, read_session
from rankscope.client._targets.inventory import Entry
from rankscope.client._targets.lookup import resolve
from rankscope.client._targets.naming import parse_kind, workload_target
from rankscope.errors import UserError
from rankscope.report.units import duration
from rankscope.wording import count, size
from rankscope_cli.ui.auth import Auth
from rankscope_cli.ui.namespaces import Namespaces
from rankscope_cli.ui.run_store import RunStore
from rankscope_cli.ui.starter import Starter
from rankscope_cli.ui.views import buttons, files, runs


@dataclass(frozen=True)
class Site:
    cluster: Connection
    run_store: RunStore
    perfetto: str
    auth: Auth = field(default_factory=Auth)
    namespaces: Namespaces = field(default_factory=Namespaces)
    starter: Starter = field(default_factory=Starter)

    def home(self, namespace: str) -> str:
        return f"/{self.auth.token}/n/{namespace}"


SITE = web.AppKey("site", Site)


def cluster_of(request: web.Request) -> Connection:
    cluster = request.app[SITE].cluster
    return cluster.in_namespace(request.match_info.get("namespace", cluster.namespace))


def target_of(request: web.Request) -> Target:
    return workload_target(parse_kind(request.match_info["kind"]), request.match_info["name"])


async def entry_of(request: web.Request) -> Entry:
    return await asyncio.to_thread(resolve, cluster_of(request), target_of(request))


async def session_of(request: web.Request) -> Session:
    return await asyncio.to_thread(read_session, cluster_of(request), request.match_info["name"])


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("rankscope_cli.ui"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"ago": runs.ago, "counted": count, "duration": duration, "size": size}
    environment.filters |= {"is_timeline": files.is_timeline, "shown_as": files.shown_as}
    environment.globals |= {"windows": buttons.WINDOWS, "default_window": buttons.DEFAULT_WINDOW}
    return environment


def show(request: web.Request, template: str, status: int = 200, refresh: int = 0, **shown: object) -> web.Response:
    """A whole page. It fetches itself again every `refresh` seconds."""
    site = request.app[SITE]
    try:
        namespace = cluster_of(request).namespace
    except UserError:
        namespace = site.cluster.namespace
    page = (
        _templates()
        .get_template(f"{template}.html")
        .render(
            root=f"/{site.auth.token}",
            home=site.home(namespace),
            context=site.cluster.context,
            namespace=namespace,
            perfetto=site.perfetto,
            now=datetime.now(UTC),
            refresh=refresh,
            **shown,
        )
    )
    return web.Response(body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8")
