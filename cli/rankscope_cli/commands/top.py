"""rankscope top"""

import time
from enum import StrEnum
from typing import Annotated

import typer

from rankscope import names
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.targets.lookup import no_such_namespace
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages import about_lookups
from rankscope.messages.text import join
from rankscope_cli.options import Context, Kubeconfig, Namespace


class View(StrEnum):
    JOBS = "jobs"
    NODES = "nodes"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def top(
    view: Annotated[View, typer.Argument(help="nodes lists the nodes that were at fault, across jobs.")] = View.JOBS,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Of every namespace.")] = False,
    output: Annotated[Format, typer.Option("--output", "-o", help="json is for scripts.")] = Format.TEXT,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List the watched jobs by the GPU-hours that they lose."""
    from rankscope.client.faulty_nodes import faulty_nodes
    from rankscope.client.fleet import fleet_of, list_all
    from rankscope_cli.output import fleet as shown

    cluster = Connection(KubeOptions(namespace, context, kubeconfig))

    def listed(plural: str) -> list[Json]:
        try:
            return list(list_all(cluster, plural, everywhere))
        except ApiRefused as error:
            if error.status != 403:
                raise
            way = (
                "Leave -A out, and name one with -n" if everywhere else "Name another with -n, or ask for the role view"
            )
            raise UserError(f"{error} {way}.") from None

    fleet, now = fleet_of(listed(names.WATCHES)), time.time()
    if not (fleet.watches or everywhere) and (missing := no_such_namespace(cluster)):
        raise UserError(join(missing, about_lookups.NAME_YOUR_NAMESPACE()))
    where = None if everywhere else cluster.namespace
    if view is View.NODES:
        shown.show_nodes(faulty_nodes(fleet, listed(names.SESSIONS)), fleet, where, output is Format.JSON, now)
    else:
        shown.show_jobs(fleet, where, output is Format.JSON, now)
