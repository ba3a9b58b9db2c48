"""What every handler has at hand."""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from rankscope.api.target import Target
from rankscope.client.fleet import CREATE_A_WATCH, basis_of, reference
from rankscope.client.kube.connection import Connection
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.lookup import resolve
from rankscope.client.targets.naming import parse_kind, workload_target
from rankscope.errors import UserError
from rankscope.messages.findings import next_step
from rankscope.messages.text import Text, render
from rankscope.messages.voices import PAGE
from rankscope.messages.wording import count, size
from rankscope.report.units import duration
from rankscope_cli.ui.archives import Archives
from rankscope_cli.ui.auth import FILE_POLICY, Auth
from rankscope_cli.ui.namespaces import Namespaces
from rankscope_cli.ui.run_store import RunStore
from rankscope_cli.ui.starter import Starter
from rankscope_cli.ui.views import buttons, files, fleet, incidents, progress, runs


@dataclass(frozen=True)
class Site:
    cluster: Connection
    run_store: RunStore
    perfetto: str
    auth: Auth = field(default_factory=Auth)
    namespaces: Namespaces = field(default_factory=Namespaces)
    starter: Starter = field(default_factory=Starter)

    @cached_property
    def archives(self) -> Archives:
        return Archives(self.namespaces, self.run_store.endpoint)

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


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("rankscope_cli.ui"),
        autoescape=True,
        finalize=lambda value: render(value, PAGE) if isinstance(value, Text) else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"ago": runs.ago, "counted": count, "duration": duration, "size": size}
    environment.filters |= {"is_timeline": files.is_timeline, "shown_as": files.shown_as}
    environment.filters |= {
        "next_step": partial(next_step, voice=PAGE),
        "answer": progress.answer,
        "basis": basis_of,
        "reference": reference,
    }
    environment.globals["create_a_watch"] = CREATE_A_WATCH
    environment.filters |= {"hours": fleet.hours, "job_mark": fleet.job_mark, "incident_mark": incidents.incident_mark}
    environment.filters |= {"lasted": incidents.lasted, "line": incidents.line_of, "stale": fleet.stale_incidents}
    environment.filters |= {"folder_name": runs.folder_name}
    environment.globals |= {"windows": buttons.WINDOWS, "default_window": buttons.DEFAULT_WINDOW}
    return environment


def show(request: web.Request, template: str, status: int = 200, refresh: int = 0, **shown: object) -> web.Response:
    """A whole page. It fetches itself again every `refresh` seconds."""
    site = request.app[SITE]
    try:
        cluster = cluster_of(request)
    except UserError:
        cluster = site.cluster
    page = (
        _templates()
        .get_template(f"{template}.html")
        .render(
            root=f"/{site.auth.token}",
            home=site.home(cluster.namespace),
            context=site.cluster.context,
            namespace=cluster.namespace,
            first_namespace=site.cluster.namespace,
            flags=cluster.kubectl_flags,
            perfetto=site.perfetto,
            now=datetime.now(UTC),
            refresh=refresh,
            **shown,
        )
    )
    return web.Response(body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8")


def show_without_the_token(status: int, sentence: str) -> web.Response:
    page = _templates().get_template("file_problem.html").render(sentence=sentence).encode(errors="replace")
    headers = {"Content-Security-Policy": FILE_POLICY}
    return web.Response(body=page, status=status, headers=headers, content_type="text/html", charset="utf-8")
