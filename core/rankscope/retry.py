"""When to try a failed request again. The SDKs' own retries are turned off."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

_T = TypeVar("_T")


@dataclass(frozen=True)
class RetryPolicy:
    first_seconds: float
    longest_seconds: float

    def delay(self, failures: int) -> float:
        """The pause after so many failures in a row, counted from 1."""
        return min(self.first_seconds * 1.5 ** min(failures - 1, 50), self.longest_seconds)

    def jittered(self, failures: int) -> float:
        """For a failure that many processes meet at once."""
        return self.delay(failures) * random.uniform(0.3, 1)

    def call(self, attempt: Callable[[], _T], retryable: type[Exception], attempts: int = 3) -> _T:
        """It blocks, and raises the last error."""
        for failures in range(1, attempts):
            try:
                return attempt()
            except retryable:
                time.sleep(self.delay(failures))
        return attempt()


CONTROLLER = RetryPolicy(first_seconds=0.25, longest_seconds=3)  # the operator's two roles, and `rankscope run`
AGENT = RetryPolicy(first_seconds=0.5, longest_seconds=8)
RECONNECTING = RetryPolicy(first_seconds=0.5, longest_seconds=4)  # an agent, to the controller
CLIENT = RetryPolicy(first_seconds=0.25, longest_seconds=2)


def is_retryable_status(status: int) -> bool:
    """Whether the same HTTP request may get a better answer later."""
    return status >= 500 or status in (408, 429)
