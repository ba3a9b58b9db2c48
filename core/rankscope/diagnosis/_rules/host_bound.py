"""All ranks lose time in Python, outside any operator."""

from collections.abc import Iterator

from rankscope import _places
from rankscope.diagnosis import _lines
from rankscope.diagnosis._evidence import Evidence, Statement
from rankscope.diagnosis.model import Cause, Finding, FindingType
from rankscope.diagnosis.phrases import duration, percent
from rankscope.summary import BY_KERNELS

_LEAST_SHARE = 0.10  # if one line of the user's takes that much
# Otherwise it may be the Python between small operators, which no one change removes.
_LEAST_SHARE_ON_GPUS = 0.20
_LEAST_SHARE_ON_CPUS = 0.40
_LEAST_US_ON_CPUS = 50_000


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (timings := evidence.timings) or any(rank.digest.step_mark == BY_KERNELS for rank in timings.ranks):
        return
    # What every rank loses. Beyond that it is a straggler's, or an imbalance.
    turns = max(timings.turns, key=lambda one: one.lost_us, default=None)
    rotating = max(0, turns.late.host - turns.usual.host) / (len(turns.peers) - 1) if turns else 0
    lost, step = min(phases.host for phases in timings.means.values()) - rotating, timings.step_us
    share, on_gpus = lost / step, not timings.profile.on_cpus
    line = _lines.of_all(evidence.probes_of(timings.ranks), Cause.HOST, share)
    is_large = share >= _LEAST_SHARE_ON_GPUS if on_gpus else share >= _LEAST_SHARE_ON_CPUS and lost >= _LEAST_US_ON_CPUS
    if not is_large and not (line and min(share, line.place.share) >= _LEAST_SHARE):
        return
    measured = f"Each rank spends at least {duration(lost)} of a {duration(step)} step outside any operator"
    measured += ", while its GPU idles." if on_gpus else "."
    if line and line.place.activity == _places.INPUT:
        message = f"the job waits for its input {percent(share)} of each step"
        advice = "Fetch the next batches in the background, as a DataLoader with workers does."
        finding = Finding(FindingType.INPUT_BOUND, message, measured, advice, round(share, 3), Cause.DATA_LOADING)
    else:
        message = f"every rank spends {percent(share)} of each step in Python, outside any operator"
        advice = "Move that work to a thread or another process, or do it less often."
        advice += "" if line else " The stacks option, or py-spy, shows what it is."
        finding = Finding(FindingType.HOST_BOUND, message, measured, advice, round(share, 3), Cause.HOST)
    yield _lines.explained(finding, line)
