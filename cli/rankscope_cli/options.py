"""The options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from rankscope.cluster import Json
from rankscope_cli import completion

_PANEL = "Cluster"
_BUCKET = "Destination"

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="The default is the context's.",
        autocompletion=completion.namespaces,
        rich_help_panel=_PANEL,
    ),
]
Context = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The kubeconfig's context. The default is the current one.",
        autocompletion=completion.contexts,
        rich_help_panel=_PANEL,
    ),
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The default is $KUBECONFIG, or ~/.kube/config.", rich_help_panel=_PANEL),
]
Endpoint = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="The bucket's service, as this machine reaches it. The default is the session's, or $AWS_ENDPOINT_URL.",
    ),
]
Selector = Annotated[
    str | None, typer.Option("--selector", "-l", metavar="LABELS", help="Select pods by label, as kubectl does.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Traces to read at once. The default is all cores.")]

BucketUrl = Annotated[
    str | None,
    typer.Option(
        "--destination",
        metavar="URL",
        help="s3://bucket/prefix or gs://bucket/prefix. The default is the chart's.",
        rich_help_panel=_BUCKET,
    ),
]
BucketSecret = Annotated[
    str | None,
    typer.Option("--secret", metavar="NAME", help="A labelled Secret with its keys.", rich_help_panel=_BUCKET),
]
BucketEndpoint = Annotated[
    str | None,
    typer.Option(
        "--destination-endpoint",
        metavar="URL",
        help="Its service, if that is not AWS, Google or the chart's.",
        rich_help_panel=_BUCKET,
    ),
]
BucketRegion = Annotated[
    str | None, typer.Option("--region", metavar="NAME", help="Its region, for S3.", rich_help_panel=_BUCKET)
]


def destination_of(url: str | None, secret: str | None, endpoint: str | None, region: str | None) -> Json:
    """The four options above, as a ProfileSession's spec.destination."""
    given = {"url": url, "secretRef": secret and {"name": secret}, "endpoint": endpoint, "region": region}
    return {key: value for key, value in given.items() if value}
