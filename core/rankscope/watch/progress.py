"""Whether a job's pulses show that it hangs, and since when. No I/O."""

from collections.abc import Sequence

from rankscope import thresholds
from rankscope.records.hang_state import hang_timeout_seconds
from rankscope.records.protocol import Pulse


def last_sign(pulses: Sequence[Pulse], now: float) -> float:
    """A rank that only computes stops counting once its peers have waited for it for too long."""
    sign_at = max((pulse.sign_at for pulse in pulses), default=0)
    if not (waiting := [pulse for pulse in pulses if pulse.waiting_since]):
        return sign_at
    advanced_at = max(pulse.advanced_at or pulse.sign_at for pulse in pulses)
    since = max(advanced_at, min(pulse.waiting_since for pulse in waiting))
    timeout = _timeout(pulses, max(pulse.longest_wait for pulse in waiting), thresholds.HANG_BUSY_ALONE_SECONDS)
    return since if now - since >= timeout else sign_at


def timeout_seconds(pulses: Sequence[Pulse], least: float, knows_its_step: bool) -> float | None:
    """For which it may show no progress. None for one that cannot hang, such as a server."""
    training = [pulse for pulse in pulses if pulse.trains]
    if not training:
        if any(pulse.serves for pulse in pulses) or not any(pulse.is_blocked for pulse in pulses):
            return None
        if not knows_its_step:  # what recurs in a start is no step
            least = max(least, thresholds.HANG_FIRST_STEPS_SECONDS)
    if all(pulse.is_exiting for pulse in pulses):
        least = max(least, thresholds.HANG_AT_EXIT_SECONDS)
    lacks_a_rank = sum(pulse.ranks for pulse in pulses) < max(pulse.world_size for pulse in pulses)
    if lacks_a_rank and not any(pulse.step_seconds for pulse in pulses):
        least = max(least, thresholds.HANG_WITHOUT_A_RANK_SECONDS)
    if usual_wait := min((pulse.usual_wait for pulse in training), default=0):
        patience = max(thresholds.HANG_BEYOND_A_WAIT * usual_wait, thresholds.HANG_FIRST_STEPS_SECONDS)
        least = max(least, min(patience, thresholds.HANG_MAX_FOR_A_WAIT_SECONDS))
    # A rank that waited while another evaluated has paused for longer than the job has.
    return _timeout(pulses, min(pulse.longest_pause for pulse in training or pulses), least)


def _timeout(pulses: Sequence[Pulse], pause: float, least: float) -> float:
    return hang_timeout_seconds(
        max((pulse.step_seconds for pulse in pulses if pulse.step_seconds), default=None), pause, least
    )
