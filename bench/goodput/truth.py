"""The parts of a job's time, by what its own clock noted."""

from collections import defaultdict
from itertools import pairwise

Mark = tuple[float, str, int | None]  # when it turned to which part, and in which step


def parts_of(marks: list[Mark], since: float, until: float) -> dict[str, float]:
    """A step that comes again later was thrown away. Until the first mark, the launcher starts."""
    last_try = {step: at for at, part, step in marks if part in ("Training", "Compiling")}
    seconds = defaultdict[str, float](float)
    for (start, part, step), (end, _, _) in pairwise([(since, "Starting", None), *marks, (until, "", None)]):
        seconds["Redone" if part == "Training" and last_try[step] > start else part] += end - start
    return seconds
