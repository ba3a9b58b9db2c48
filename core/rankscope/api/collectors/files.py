"""spec.collectors.files"""

from typing import Annotated

from pydantic import Field

from rankscope.api.model import Collector, duration_within

_Glob = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^/]")]


class Files(Collector):
    globs: Annotated[list[_Glob], Field(min_length=1, max_length=16)] = ["**"]
    """Paths below $RANKSCOPE_OUTPUT_DIR. * stays within a name, ** spans folders, and a folder brings all it holds."""
    only_new: bool = False
    """Leave out files that were last written before the window."""
    settle: Annotated[str, duration_within("1s", "5m")] = "3s"
    """How long a file must stay unchanged to count as whole."""
    timeout: Annotated[str, duration_within("0s", "30m")] = "1m"
    """How long to wait after the window for files to become whole, or for the first to appear."""
    max_files: Annotated[int, Field(ge=1, le=1000)] = 500
    """The most files to upload from one pod. The newest go first."""
    compress: bool = True
    """Gzip plain torch traces on their way. No other file is ever changed."""
