"""rankscope capture"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection
from rankscope.client.kube.resource import checked_name, fit_to_pods, fresh_name, session_manifest, stem
from rankscope.client.kube.sessions import read_session, session_name
from rankscope.client.targets.lookup import named_target
from rankscope.cluster import Json
from rankscope.errors import UsageError
from rankscope_cli import completion
from rankscope_cli.capture import follow, prechecks, result_text
from rankscope_cli.capture.flags import fields_of, with_spec_flags
from rankscope_cli.capture.validation import validate
from rankscope_cli.options import (
    BucketEndpoint,
    BucketRegion,
    BucketSecret,
    BucketUrl,
    Context,
    Endpoint,
    Kubeconfig,
    Namespace,
    Selector,
    destination_of,
)
from rankscope_cli.output.analysis import print_json, print_lines
from rankscope_cli.output.terminal import tell

_WORKLOAD = "Such as job/llama, pytorchjob/llama or pod/llama-0. prof/NAME follows a run that has been started."
_DRY_RUN = "Only print the manifest. Alone it means client, which needs no cluster."
_BASELINE = "An earlier ProfileSession to compare with."
_MISSING = "Wait for a workload that does not exist yet. Its pods get the sidecar without a label."


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    NAME = "name"


class DryRun(StrEnum):
    NONE = "none"
    CLIENT = "client"
    SERVER = "server"


def _after_dry_run(ctx: typer.Context, incomplete: str) -> list[str]:
    return [*DryRun, *completion.workloads(ctx, incomplete)]


@with_spec_flags("window", "target", "collectors")
def capture(
    workload: Annotated[
        list[str] | None, typer.Argument(metavar="WORKLOAD", help=_WORKLOAD, autocompletion=completion.workloads)
    ] = None,
    selector: Selector = None,
    opened: Annotated[bool, typer.Option("--open", help="Download the run, and open its report.")] = False,
    download: Annotated[bool, typer.Option("--download", help="Download the run to ./NAME-RUN.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Download the run to this folder.")] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help=_BASELINE, autocompletion=completion.sessions)
    ] = None,
    output: Annotated[
        Output, typer.Option("--output", "-o", help="json and yaml print the ProfileSession.")
    ] = Output.TEXT,
    dry_run: Annotated[DryRun, typer.Option(help=_DRY_RUN, autocompletion=_after_dry_run)] = DryRun.NONE,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="The ProfileSession's name.")] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Create the ProfileSession, and return.")] = False,
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help=_MISSING, rich_help_panel="Pods")] = False,
    endpoint: Endpoint = None,
    destination: BucketUrl = None,
    secret: BucketSecret = None,
    destination_endpoint: BucketEndpoint = None,
    region: BucketRegion = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    **spec_flags: Any,
) -> None:
    """Profile every rank of a running job in one window, and say which is slow and why.

    For example: rankscope capture job/llama --steps 5 --open

    With no collector's flag, torch runs. Exit codes: 0 every pod delivered, 3 some did, 1 failure, 2 wrong usage.
    """
    kube, words = KubeOptions(namespace, context, kubeconfig), workload or []
    fields = fields_of(spec_flags)
    if bucket := destination_of(destination, secret, destination_endpoint, region):
        fields["destination"] = bucket
    if baseline is not None:
        fields["baseline"] = {"name": session_name(baseline) or baseline}
    download = download or opened or out is not None
    if download and (no_wait or dry_run is not DryRun.NONE):
        raise UsageError(
            "With --no-wait or --dry-run there is no run to download. Leave out --open, --download and --out."
        )

    if len(words) == 1 and "/" in words[0] and (existing := session_name(words[0])):
        if fields or name or selector is not None or dry_run is not DryRun.NONE:
            raise UsageError(f"{words[0]} is only followed, and cannot be changed. Name a workload to start a new run.")
        cluster = Connection(kube)
        session, was_there = read_session(cluster, existing), False
    else:
        wanted, name = named_target(words, selector), name and checked_name(name)
        if not isinstance(wanted, str):
            validate((manifest := session_manifest(wanted, fields, name or stem(wanted), namespace))["spec"])
            if dry_run is DryRun.CLIENT:
                return _print_object(manifest, output)
        cluster = Connection(kube)
        entry = prechecks.find_target(cluster, wanted, allow_missing)
        asked, fields = fields, fit_to_pods(fields, entry)
        name = name or (fresh_name(entry.target) if dry_run is DryRun.NONE else stem(entry.target))
        manifest = session_manifest(entry.target, fields, name, namespace)
        if isinstance(wanted, str) or fields != asked:  # otherwise it is the spec that passed above
            validate(manifest["spec"])
        if baseline is not None:
            prechecks.check_baseline(cluster, fields["baseline"]["name"])
        if dry_run is DryRun.SERVER:
            follow.create(cluster, manifest, dry_run=True)
        if dry_run is not DryRun.NONE:
            return _print_object(manifest, output)
        session, was_there = follow.create(cluster, manifest), not allow_missing
        prechecks.warn_of_state(cluster, entry)
        prechecks.warn_of_effects(fields, entry)
        tell(f"Created the ProfileSession {session.namespace}/{session.name} for {entry.target}.")

    if no_wait:
        tell(f"Follow it with: rankscope capture prof/{session.name}{kube.flags}")
        return _print_object(session.body, Output.NAME if output is Output.TEXT else output)
    session = follow.wait(cluster, session, was_there)
    if output is Output.TEXT:
        print_lines(result_text.result_lines(session, kube))
    else:
        _print_object(session.body, output)
    if download and session.status.report:
        follow.download(cluster, session, out, opened, endpoint)
    elif download:
        tell("There is nothing to download.")
    elif session.status.report:
        tell("")
        tell(f"For the report and the traces: rankscope get {session.name}{kube.flags} --open")
    raise typer.Exit(result_text.exit_code(session))


def _print_object(body: Json, output: Output) -> None:
    body = body | {"metadata": {key: value for key, value in body["metadata"].items() if key != "managedFields"}}
    if output is Output.NAME:
        print(f"profilesession.rankscope.dev/{body['metadata']['name']}")
    elif output is Output.JSON:
        print_json(body)
    else:
        print(yaml.safe_dump(body, sort_keys=False), end="")
