"""`rankscope sandbox`: a local cluster with Rankscope installed, in the foreground."""

import contextlib
import re
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

from rankscope.errors import UsageError
from rankscope.messages.extras import SANDBOX_MODULES, needs
from rankscope_cli.interrupts import interrupt_once


def _by_image(settings: list[str]) -> dict[str, dict[str, str]]:
    images: dict[str, dict[str, str]] = {}
    for setting in settings:
        # An image's name can hold colons, and a value anything, but neither the image nor the name holds "=".
        if not (parts := re.fullmatch(r"([^=\s]+):([^=:\s]+)=(.*)", setting, re.DOTALL)):
            raise UsageError(f"--image-env takes IMAGE:NAME=VALUE, as in trainer:1:PYTHONPATH=/src, not {setting!r}.")
        images.setdefault(parts[1], {})[parts[2]] = parts[3]
    return images


@needs("demo", *SANDBOX_MODULES)
def sandbox(
    directory: Annotated[
        Path, typer.Option("--dir", help="Folder for the cluster's state and logs: new, empty or an earlier sandbox's.")
    ],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A chart value, as for helm.")
    ] = None,
    values: Annotated[
        list[Path] | None,
        typer.Option("--values", "-f", exists=True, dir_okay=False, help="A file of chart values, as for helm."),
    ] = None,
    chart: Annotated[bool, typer.Option(help="Install Rankscope's chart.")] = True,
    isolate: Annotated[
        bool | None,
        typer.Option(help="Give each container its own namespaces.", show_default="where the machine allows it"),
    ] = None,
    image_env: Annotated[
        list[str] | None,
        typer.Option(metavar="IMAGE:NAME=VALUE", help="An ENV of an image, which a pod's own env hides."),
    ] = None,
) -> None:
    """Run a local cluster and bucket with Rankscope installed, until Ctrl-C. Needs Linux, but no Docker."""
    from rankscope_sandbox.cluster import Sandbox

    helm_args = [*(f"--values={file}" for file in values or ()), *(f"--set={setting}" for setting in settings or ())]
    images = _by_image(image_env or [])
    interrupt_once()
    with (
        contextlib.suppress(KeyboardInterrupt),
        Sandbox(
            directory, helm_args=helm_args, install_chart=chart, isolate=isolate, progress=typer.echo, image_env=images
        ) as running,
    ):
        env = shlex.quote(str(running.directory / "env"))
        typer.echo(f"The sandbox is ready; Ctrl-C ends it. In another terminal, run:\n\n    source {env}\n")
        while True:
            running.check()
            time.sleep(0.5)
