"""Finds a run by the address that a page gives it: NAME for a ProfileSession, NAME/RUN for a run in the bucket."""

from asyncio import to_thread

from aiohttp import web

from rankscope.client.fetch.keys import BucketAway, BucketError
from rankscope.client.fetch.places import RunName
from rankscope.client.fetch.remote import RemoteRun
from rankscope.client.kube.sessions import NoSuchSession, Session, find_session, read_session
from rankscope.messages.text import join, text_of
from rankscope_cli.ui.site import SITE, cluster_of, scope_of
from rankscope_cli.ui.views.runs import run_view


def address_of(request: web.Request) -> str:
    return "/".join(request.match_info[part] for part in ("name", "run") if part in request.match_info)


async def locate(request: web.Request, address: str) -> Session | RunName:
    """The ProfileSession, as long as the cluster has it and it still tells of that run."""
    site, scope, (name, _, run) = request.app[SITE], scope_of(request), address.partition("/")
    if (cluster := scope.cluster) is None:
        return RunName(name, run) if run else await to_thread(site.archives.latest, scope, name)
    if run:
        session = await to_thread(find_session, cluster, name)
        return session if session and run_view(session).id == run else RunName(name, run)
    try:
        session = await to_thread(read_session, cluster, name)
    except NoSuchSession as absent:
        try:
            return await to_thread(site.archives.latest, scope, name)
        except BucketAway:
            raise
        except BucketError as error:
            raise type(error)(join(text_of(absent), "\n", text_of(error))) from None
    site.namespaces.learn_places(scope.namespace, [session.body])
    return session


async def open_run(request: web.Request, address: str) -> RemoteRun:
    site, found = request.app[SITE], await locate(request, address)
    if isinstance(found, Session):
        return await site.run_store.open(cluster_of(request), found)
    return (await site.archives.open(scope_of(request), found)).remote
