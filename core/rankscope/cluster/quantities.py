"""Kubernetes resource quantities."""

import re
from decimal import Decimal

_BINARY = {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: Decimal(1000) ** power for power, letter in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)}
_FORM = re.compile(r"([-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?)([A-Za-z]*)")


def quantity(text: str | float) -> Decimal:
    found = _FORM.fullmatch(str(text))
    factor = found and (_BINARY | _DECIMAL).get(found[2])
    if not found or not factor:
        raise ValueError(f"{text!r} is not a quantity")
    return Decimal(found[1]) * factor
