"""Which incident a crash belongs to. A job that crashes in a loop must not push every other incident out. No I/O."""

from collections.abc import Sequence

from rankscope import thresholds
from rankscope.watch import repeats
from rankscope.watch.cases import Case
from rankscope.watch.episode import Crash, Episode


def earlier_case(
    crash: Crash, episode: Episode, cases: Sequence[Case], last_step_end: float, repeat_seconds: float
) -> Case | None:
    """Adds the crash to the case that it continues or repeats, if there is one. `cases` are the job's crashes."""
    start = crash.ended[0].ending.at
    ends = {case: end.timestamp() for case in cases if (end := case.incident.end)}
    found = next((case for case in cases if case.incident.id == episode.incident), None)
    last = max(ends, key=ends.__getitem__, default=None)
    if found is None and last and start - ends[last] < thresholds.CRASH_ECHO_SECONDS:
        episode.is_an_echo = repeats.is_an_echo(crash, ends[last], last_step_end)
        found = last if episode.is_an_echo else None
    if found is None:
        signature = repeats.signature(crash)
        recent = (case for case, end in ends.items() if start - end < repeat_seconds)
        if (found := next((case for case in recent if case.incident.signature == signature), None)) is None:
            return None
        found.change(count=(found.incident.count or 1) + 1)
    if episode.is_an_echo or ends[found] > episode.latest + 1:  # or a later attempt has failed since
        found.went_on_until(crash.ended[-1].ending.at)
    else:
        found.crashed(crash)
    return found
