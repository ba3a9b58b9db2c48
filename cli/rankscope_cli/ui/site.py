"""What every handler has at hand."""

import asyncio
import shlex
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import msgspec
from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from rankscope.api.target import Target
from rankscope.client.fleet import CREATE_A_WATCH, basis_of, reference
from rankscope.client.kube.connection import Connection
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.lookup import resolve
from rankscope.client.targets.naming import parse_kind, workload_target
from rankscope.errors import UserError
from rankscope.messages import phrases
from rankscope.messages.findings import next_step
from rankscope.messages.labels import label
from rankscope.messages.phrases import lasting, percent
from rankscope.messages.text import Text, render
from rankscope.messages.voices import PAGE
from rankscope.messages.wording import count, size
from rankscope.report.page import theme
from rankscope.report.units import duration, growth
from rankscope_cli.standalone.folder import OutFolder
from rankscope_cli.ui.archives import Archives
from rankscope_cli.ui.auth import FILE_POLICY, Auth
from rankscope_cli.ui.background import Background
from rankscope_cli.ui.namespaces import Namespaces
from rankscope_cli.ui.run_store import RunStore
from rankscope_cli.ui.scopes import FolderScope, NamespaceScope, Scope
from rankscope_cli.ui.starter import Starter
from rankscope_cli.ui.stored_watches import StoredWatches
from rankscope_cli.ui.views import bars, buttons, commands, files, fleet, incidents, nodes, progress, runs
from rankscope_cli.ui.views.headlines import headline


@dataclass(frozen=True)
class Site:
    origin: Connection | OutFolder
    run_store: RunStore
    perfetto: str
    auth: Auth = field(default_factory=Auth)
    namespaces: Namespaces = field(default_factory=Namespaces)
    starter: Starter = field(default_factory=Starter)
    archives: Archives = field(default_factory=Archives)
    stored: StoredWatches = field(default_factory=StoredWatches)
    pods: Background[Any] = field(default_factory=partial(Background, 4, shows_earlier=True))

    @property
    def title(self) -> str:
        return str(self.origin.root) if isinstance(self.origin, OutFolder) else self.origin.context

    def scope(self, namespace: str | None = None) -> Scope:
        if isinstance(self.origin, OutFolder):
            return FolderScope(self.origin)
        cluster = self.origin.in_namespace(namespace or self.origin.namespace)
        return NamespaceScope(cluster, self.namespaces, self.run_store.endpoint)

    def opened_by(self, namespace: str) -> list[str]:
        """The arguments of `rankscope ui` with which somebody else gets there. A kubeconfig is the user's own."""
        return [self.title] if isinstance(self.origin, OutFolder) else ["-n", namespace]

    def home(self, namespace: str) -> str:
        return f"/{self.auth.token}/n/{namespace}"


SITE = web.AppKey("site", Site)


def scope_of(request: web.Request) -> Scope:
    return request.app[SITE].scope(request.match_info.get("namespace"))


def cluster_of(request: web.Request) -> Connection:
    """For the routes that a folder does not have."""
    cluster = scope_of(request).cluster
    assert cluster
    return cluster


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
    environment.filters |= {
        "ago": runs.ago,
        "answer": progress.answer,
        "basis": basis_of,
        "brief": phrases.duration,
        "counted": count,
        "duration": duration,
        "folder_name": runs.folder_name,
        "growth": growth,
        "headline": headline,
        "hours": fleet.hours,
        "is_timeline": files.is_timeline,
        "job_mark": fleet.job_mark,
        "json": lambda value: msgspec.json.encode(value).decode(),
        "label": label,
        "lasting": lasting,
        "ledger_bar": bars.ledger_bar,
        "line": incidents.line_of,
        "next_step": partial(next_step, voice=PAGE),
        "percent": percent,
        "pieces": commands.pieces,
        "reading": nodes.reading_text,
        "reference": reference,
        "shown_as": files.shown_as,
        "size": size,
        "sparkline": bars.sparkline,
    }
    environment.globals |= {
        "create_a_watch": CREATE_A_WATCH,
        "default_window": buttons.DEFAULT_WINDOW,
        "windows": buttons.WINDOWS,
    }
    return environment


def show(request: web.Request, template: str, status: int = 200, refresh: int = 0, **shown: object) -> web.Response:
    """A whole page. It fetches itself again every `refresh` seconds."""
    site = request.app[SITE]
    try:
        scope = scope_of(request)
    except UserError:
        scope = site.scope()
    page = (
        _templates()
        .get_template(f"{template}.html")
        .render(
            root=f"/{site.auth.token}",
            home=site.home(scope.namespace),
            context=site.title,
            has_cluster=scope.cluster is not None,
            namespace=scope.namespace,
            first_namespace=site.scope().namespace,
            watch_into_the_folder=shlex.join(["rankscope", "run", "--watch", "--out", site.title, "--"]),
            flags=scope.cluster.kubectl_flags if scope.cluster else "",
            perfetto=site.perfetto,
            now=datetime.now(UTC),
            refresh=refresh,
            **shown,
        )
    )
    return web.Response(body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8")


def show_without_the_token(status: int, sentence: str) -> web.Response:
    page = (
        _templates().get_template("file_problem.html").render(sentence=sentence, theme=theme()).encode(errors="replace")
    )
    headers = {"Content-Security-Policy": FILE_POLICY}
    return web.Response(body=page, status=status, headers=headers, content_type="text/html", charset="utf-8")
