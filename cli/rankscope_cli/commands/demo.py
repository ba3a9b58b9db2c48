"""rankscope demo"""

from pathlib import Path
from typing import Annotated

import typer

from rankscope.messages.extras import SANDBOX_MODULES, needs


@needs("demo", *SANDBOX_MODULES, "torch")
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the report and the traces are left.")] = Path(
        "rankscope-demo"
    ),
) -> None:
    """Find the slow rank of a training job, on a throwaway cluster on this machine. Needs no Docker and no GPU."""
    from rankscope_cli.demo import run_demo

    run_demo(out)
