"""Finds the chart and the examples, in a wheel or in a checkout."""

from pathlib import Path

from rankscope.errors import UserError

_PACKAGE = Path(__file__).resolve().parent


def chart() -> Path:
    return _find("chart", "charts/rankscope")


def examples() -> Path:
    return _find("examples", "examples")


def _find(bundled: str, in_checkout: str) -> Path:
    for folder in (_PACKAGE / "bundled" / bundled, _PACKAGE.parent.parent / in_checkout):
        if folder.is_dir():
            return folder
    raise UserError(f"This installation of Rankscope has no {in_checkout} folder; install it again.")
