"""The nodes at fault, down to their GPUs."""

from aiohttp import web

from rankscope.client.faulty_nodes import faulty_nodes
from rankscope_cli.ui.pages.watched import watched, with_the_past
from rankscope_cli.ui.site import show
from rankscope_cli.ui.views.listing import Listing
from rankscope_cli.ui.views.nodes import node_text

_FAULTS_IN_A_LIST, _FAULTS_OF_ONE = 3, 200


async def nodes(request: web.Request) -> web.Response:
    """With a name in the address, the whole history of that node."""
    is_everywhere, name = "everywhere" in request.query, request.query.get("node")
    known = await with_the_past(request, await watched(request, is_everywhere))
    found = [node for node in faulty_nodes(known.fleet, known.records.sessions.items) if name in (None, node.name)]
    return show(
        request,
        "nodes",
        refresh=1 if known.reading.goes_on else 30,
        nodes=Listing("nodes", found, node_text, request.query, 20),
        name=name,
        most_faults=_FAULTS_OF_ONE if name else _FAULTS_IN_A_LIST,
        watched=known,
        outdated={(row.namespace, row.incident.id) for row in known.incidents if row.is_stale},
        is_everywhere=is_everywhere,
        problems=[listed.problem for listed in (known.records.watches, known.records.sessions) if listed.problem],
    )
