"""rankscope doctor"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated, NoReturn

import typer
from rich.table import Table
from rich.text import Text

from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection
from rankscope.client.targets.lookup import named_target, resolve
from rankscope.errors import UsageError
from rankscope.messages.extras import require
from rankscope.messages.voices import DOCTOR
from rankscope.messages.wording import count, plain
from rankscope_cli import completion
from rankscope_cli.capture.validation import validate
from rankscope_cli.doctor import Check, Result, examine
from rankscope_cli.doctor.gpu import examine_the_gpu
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
from rankscope_cli.output.terminal import console

_STYLES = {Result.OK: "green", Result.WARNING: "yellow", Result.FAILED: "bold red", Result.SKIPPED: "dim"}
_WORKLOAD = "Such as job/llama. Without one, only the install is checked."
_GPU = "Check the probe on this machine's GPU instead, with a small job of its own. Needs torch, and no cluster."


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def doctor(
    workload: Annotated[
        list[str] | None, typer.Argument(metavar="[WORKLOAD]", help=_WORKLOAD, autocompletion=completion.workloads)
    ] = None,
    selector: Selector = None,
    gpu: Annotated[bool, typer.Option("--gpu", help=_GPU)] = False,
    output: Annotated[Output, typer.Option("--output", "-o", help="What is printed.")] = Output.TEXT,
    destination: BucketUrl = None,
    secret: BucketSecret = None,
    destination_endpoint: BucketEndpoint = None,
    region: BucketRegion = None,
    endpoint: Endpoint = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Check the install and each link from a workload to the bucket, and say how to fix what is broken.

    No pod is changed and no trainer is disturbed. The exit code is 1 if a check failed.
    """
    if gpu:
        if workload or selector is not None or destination:
            raise UsageError("--gpu checks this machine, and takes no workload or bucket. Run it where the GPU is.")
        require("run", "aiohttp", "celpy")
        _report(examine_the_gpu(), output, "Profile a job with: rankscope run --out DIR -- COMMAND")
    wanted = named_target(workload or [], selector) if workload or selector is not None else None
    if bucket := destination_of(destination, secret, destination_endpoint, region):
        validate({"target": {"workload": {"kind": "Pod", "name": "any"}}, "destination": bucket})
    cluster = Connection(KubeOptions(namespace, context, kubeconfig))
    entry = resolve(cluster, wanted) if wanted else None
    then = f"Profile it with: rankscope capture {entry.reference}" if entry else "Next: rankscope doctor job/NAME"
    _report(examine(cluster, entry, bucket, endpoint), output, f"{then}{cluster.options.flags}")


def _report(found: Iterable[Check], output: Output, then: str) -> NoReturn:
    checks = []
    for check in found:
        checks.append(check.worded(DOCTOR))
        if output is Output.TEXT:
            _print(checks[-1])

    failed = sum(check.result is Result.FAILED for check in checks)
    if output is Output.JSON:
        print(json.dumps({"ok": not failed, "checks": [asdict(check) for check in checks]}, indent=1))
    else:
        unsure = ", but not all could be checked" if any(check.result is Result.SKIPPED for check in checks) else ""
        passed = f"Nothing failed{unsure}. {then}"
        print(f"\n{count(failed, 'check')} failed." if failed else f"\n{passed}")
    raise typer.Exit(1 if failed else 0)


def _print(check: Check) -> None:
    screen, table = console(), Table.grid(padding=(0, 1))
    lines = [plain(str(check.message)), *([f"Fix: {plain(str(check.fix))}"] if check.fix else ())]
    if not screen.is_terminal:  # unfolded, for grep and for bug reports
        print(f"{check.result:<8}{check.name:<13}" + f"\n{'':<21}".join(lines), flush=True)
        return
    for width in 7, 12, None:
        table.add_column(width=width, overflow="fold")
    table.add_row(Text(check.result, _STYLES[check.result]), Text(check.name, "bold"), "\n".join(lines))
    screen.print(table)
