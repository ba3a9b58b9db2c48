"""The routes, with the guard in front of them and a sentence for every failure."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from rankscope.client.fetch.keys import BucketAway, NotInBucket
from rankscope.client.kube.connection import ApiRefused, Unreachable
from rankscope.errors import UserError
from rankscope.messages.text import render, text_of
from rankscope.messages.voices import PAGE
from rankscope.messages.wording import redact
from rankscope.report.page import theme
from rankscope_cli.output.terminal import tell
from rankscope_cli.ui import actions, downloads
from rankscope_cli.ui.auth import FILES, HEADERS
from rankscope_cli.ui.pages import RETRY_SECONDS, fleet, incidents, job, nodes, runs
from rankscope_cli.ui.site import SITE, Site, show, show_without_the_token


def application(site: Site) -> web.Application:
    app = web.Application(middlewares=[_guarded], client_max_size=2**14)
    app[SITE] = site
    app.on_response_prepare.append(_add_headers)
    root, home = f"/{site.auth.token}", site.home("{namespace}")
    workload = home + "/workloads/{kind}/{name}"
    has_cluster = site.scope().cluster is not None
    readers = {
        root: fleet.enter,
        f"{root}/": fleet.enter,
        f"{root}/theme.css": _theme,
        home: fleet.overview if has_cluster else fleet.everywhere,
        workload: job.workload,
        f"{home}/nodes": nodes.nodes,
        f"{home}/incidents": incidents.all_incidents,
        f"{home}/incidents/{{name}}": incidents.incident,
        f"{home}/runs": runs.all_runs,
        f"{home}/runs/{{name}}": runs.one_run,
        f"{home}/runs/{{name}}/{{run}}": runs.one_run,
        f"{home}/compare": runs.comparison,
        f"/{FILES}/{{key}}/{{namespace}}/{{name}}/{{run}}/{{path:.+}}": downloads.artifact,
    }
    if has_cluster:
        readers |= {f"{root}/namespaces": fleet.namespace_names, f"{home}/everywhere": fleet.everywhere}
        app.router.add_post(f"{workload}/profile", actions.profile)
        app.router.add_post(f"{workload}/check", actions.check)
        app.router.add_post(f"{home}/check", actions.check)
        app.router.add_post(f"{home}/locate", actions.locate)
    app.router.add_post(f"{home}/runs/{{name}}/merged", downloads.merged)
    app.router.add_post(f"{home}/runs/{{name}}/{{run}}/merged", downloads.merged)
    app.add_routes(web.get(path, handler, allow_head=False) for path, handler in readers.items())
    app.router.add_static(f"{root}/static", Path(__file__).with_name("static"))
    return app


async def _theme(request: web.Request) -> web.Response:
    return web.Response(text=theme(), content_type="text/css")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)


@web.middleware
async def _guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
    if refusal := request.app[SITE].auth.refusal(request.method, request.rel_url.parts[1:], request.headers):
        return web.Response(status=403, text=refusal)
    try:
        return await handler(request)
    except web.HTTPNotFound:
        if request.match_info.http_exception is None:
            raise
        return _failure(request, 404, "Rankscope has no such page. Go back to the jobs.")
    except web.HTTPException:
        raise
    except UserError as error:
        is_busy = isinstance(error, ApiRefused) and error.status >= 429
        lasting = 404 if isinstance(error, NotInBucket) else 409
        status = 502 if is_busy or isinstance(error, Unreachable | BucketAway) else lasting
        return _failure(request, status, render(text_of(error), PAGE))
    except Exception as error:
        sentence = f"This is a fault in Rankscope ({type(error).__name__}). Please report it."
        if request.transport and not request.transport.is_closing():  # else the browser has left, which is no fault
            tell(f"{sentence} It came in {handler.__name__}: {redact(str(error))}")
        return _failure(request, 500, sentence)


def _failure(request: web.Request, status: int, sentence: str) -> web.Response:
    if request.writer.output_size and request.transport:
        request.transport.abort()  # the only way left to say that the body is not whole
    # A page holds the token, which someone with only the address of a run's files must not learn.
    is_file = request.rel_url.parts[1] == FILES
    if is_file and request.headers.get("Sec-Fetch-Dest") == "document":
        return show_without_the_token(status, sentence)
    if request.method != "GET" or is_file:
        return web.Response(status=status, text=sentence.encode(errors="replace").decode())
    return show(request, "problem", status, 0 if status == 404 else RETRY_SECONDS, sentence=sentence)
