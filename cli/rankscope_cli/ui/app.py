"""The routes, with the guard in front of them and a sentence for every failure."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from rankscope.client._kube.connection import ApiRefused, Unreachable
from rankscope.errors import UserError
from rankscope.wording import redact
from rankscope_cli.output.terminal import tell
from rankscope_cli.ui import actions, downloads, pages
from rankscope_cli.ui.auth import FILES, HEADERS
from rankscope_cli.ui.site import SITE, Site, show

_RETRY_SECONDS = 5


def application(site: Site) -> web.Application:
    app = web.Application(middlewares=[_guarded], client_max_size=2**14)
    app[SITE] = site
    app.on_response_prepare.append(_add_headers)
    root, home = f"/{site.auth.token}", site.home("{namespace}")
    workload = home + "/workloads/{kind}/{name}"
    readers = {
        root: pages.enter,
        f"{root}/": pages.enter,
        f"{root}/namespaces": pages.namespace_names,
        home: pages.overview,
        workload: pages.workload,
        f"{home}/runs": pages.all_runs,
        f"{home}/runs/{{name}}": pages.one_run,
        f"{home}/compare": pages.comparison,
        f"/{FILES}/{{key}}/{{namespace}}/{{name}}/{{run}}/{{path:.+}}": downloads.artifact,
    }
    app.add_routes(web.get(path, handler, allow_head=False) for path, handler in readers.items())
    app.router.add_post(f"{workload}/profile", actions.profile)
    app.router.add_post(f"{workload}/check", actions.check)
    app.router.add_post(f"{home}/check", actions.check)
    app.router.add_post(f"{home}/runs/{{name}}/merged", downloads.merged)
    app.router.add_static(f"{root}/static", Path(__file__).with_name("static"))
    return app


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
        return _failure(request, 404, "Rankscope has no such page. Go back to the workloads.")
    except web.HTTPException:
        raise
    except UserError as error:
        is_passing = isinstance(error, Unreachable) or (isinstance(error, ApiRefused) and error.status >= 429)
        return _failure(request, 502 if is_passing else 409, str(error))
    except Exception as error:
        sentence = f"This is a fault in Rankscope ({type(error).__name__}). Please report it."
        if request.transport and not request.transport.is_closing():  # else the browser has left, which is no fault
            tell(f"{sentence} It came in {handler.__name__}: {redact(str(error))}")
        return _failure(request, 500, sentence)


def _failure(request: web.Request, status: int, sentence: str) -> web.Response:
    if request.writer.output_size and request.transport:
        request.transport.abort()  # the only way left to say that the body is not whole
    # A page holds the token, which someone with only the address of a run's files must not learn.
    if request.method != "GET" or request.rel_url.parts[1] == FILES:
        return web.Response(status=status, text=sentence.encode(errors="replace").decode())
    return show(request, "problem", status, _RETRY_SECONDS * (status != 404), sentence=sentence)
