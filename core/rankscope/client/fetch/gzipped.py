"""Writes gzip, for speed rather than size."""

from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip


def create_gzip(path: Path) -> BinaryIO:
    return cast(BinaryIO, igzip.open(path, "wb", compresslevel=1))  # type: ignore[no-untyped-call]
