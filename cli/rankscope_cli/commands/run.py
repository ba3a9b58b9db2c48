"""rankscope run"""

from pathlib import Path
from typing import Annotated, Any

import typer

from rankscope_cli.capture.flags import fields_of, with_spec_flags
from rankscope_cli.standalone.launch import launch

_COMMAND = "The training command, such as torchrun --nproc-per-node 8 train.py."
_OUT = "Where the run is left. The nodes of one job share it."
_NODES = "How many `rankscope run` commands share DIR. The default is srun's or mpirun's tasks, or torchrun's --nnodes."
_WATCH = "Follow every step, and capture only slowdowns, stragglers and hangs. Crashes are explained too."
_TIMEOUT = (
    "How long to wait for all nodes to train. After it, those that do are captured. The default is --delay + 10m."
)


@with_spec_flags("window", "collectors")
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help=_COMMAND)],
    out: Annotated[Path, typer.Option(metavar="DIR", help=_OUT)],
    nodes: Annotated[int | None, typer.Option(min=1, metavar="N", help=_NODES)] = None,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help=_TIMEOUT)] = None,
    watch: Annotated[bool, typer.Option("--watch", help=_WATCH)] = False,
    **spec_flags: Any,
) -> None:
    """Run a training command, capture one window of it, and say which rank is slow and why. Needs no cluster.

    For example: rankscope run --out profile -- torchrun --nproc-per-node 8 train.py

    The verdict goes to standard error. The exit code is the command's, whatever becomes of the capture.

    Once you name a collector, only the named ones run. Where their help says pod, read node; they need no annotation.
    """
    raise typer.Exit(launch(command, out, fields_of(spec_flags | {"timeout": timeout}), nodes, watch))
