"""How many seconds lie between two pulses of a pod. All pods of a controller share its one thread. No I/O."""

from dataclasses import dataclass
from typing import Self

_PULSES_A_SECOND = 100  # from the leads, and as many from the other pods
_SHORT_SECONDS, _LONG_SECONDS = 2, 10.0
_QUIET_PULSES_A_SECOND, _QUIET_SECONDS = 800, 20.0  # the ledger waits 30 s for each pod's word


@dataclass(frozen=True)
class Periods:
    of_leads: float
    of_others: float
    of_a_quiet_job: float  # for its other pods
    of_suspects: float  # at most

    @classmethod
    def among(cls, pods: int, jobs: float, run_seconds: float) -> Self:
        """A pulse has to hold a whole run of steps, or the runs would vary more than those that taught the normal."""
        of_others = min(max(_SHORT_SECONDS, round(pods / _PULSES_A_SECOND)), _LONG_SECONDS)
        return cls(
            of_leads=min(max(1, round(jobs / _PULSES_A_SECOND)), _LONG_SECONDS),
            of_others=of_others,
            of_a_quiet_job=min(max(of_others, pods // _QUIET_PULSES_A_SECOND), _QUIET_SECONDS),
            of_suspects=max(_SHORT_SECONDS, run_seconds),
        )
