"""When a job did what: the ledger's seconds in the order of time. No I/O."""

from collections.abc import Mapping

from rankscope.records.job_history import Stretch
from rankscope.watch.thinning import MAX_SPANS, thinned

_NONE_SECONDS = 1e-6


def extend(stretches: list[Stretch], start: float, end: float, parts: Mapping[str, float]) -> None:
    added = Stretch(start, end, {part: seconds for part, seconds in parts.items() if seconds > _NONE_SECONDS})
    if not added.parts:
        return
    if stretches and len(added.parts) == 1 and not stretches[-1].differs(added):
        added = stretches.pop().joined(added)
    stretches.append(added)
    if len(stretches) > MAX_SPANS:
        stretches[:] = thinned(stretches)


def move(stretches: list[Stretch], source: str, target: str, seconds: float) -> None:
    """The latest seconds of one part turn out to be another's."""
    for at in reversed(range(len(stretches))):
        if seconds <= _NONE_SECONDS:
            break
        start, end, parts = stretches[at].start, stretches[at].end, stretches[at].parts
        if not (moved := min(seconds, parts.get(source, 0))):
            continue
        seconds, left = seconds - moved, parts[source] - moved
        if len(parts) == 1 and left > _NONE_SECONDS:
            stretches[at : at + 1] = (
                Stretch(start, end - moved, {source: left}),
                Stretch(end - moved, end, {target: moved}),
            )
        else:
            changed = parts | {source: left, target: parts.get(target, 0) + moved}
            stretches[at] = Stretch(start, end, {part: own for part, own in changed.items() if own > _NONE_SECONDS})
