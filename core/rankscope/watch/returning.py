"""Whether the sidecars are still finding their way to a new controller. A large fleet's take a minute. No I/O."""

from collections import deque
from collections.abc import Iterable

from rankscope.watch.members import Member

_LONGEST_SECONDS = 240.0
_MANY, _RUSH_SECONDS = 256, 10.0
_TOLD_SECONDS = 5.0  # of each wait that counts from `since`, this much is for them to connect


class Returning:
    def __init__(self, began: float) -> None:
        self._began = self._latest = began
        self._came = deque[float](maxlen=_MANY)  # when the latest did
        self._awaited: set[str] | None = None  # the UIDs of the pods that were not heard; None until the first list

    @property
    def is_listed(self) -> bool:
        return self._awaited is not None

    def listed(self, members: Iterable[Member], now: float) -> None:
        if self._awaited is None:
            self._latest = now
            self._awaited = {member.uid for member in members if member.running_since and not member.exits}

    def heard(self, uid: str, now: float) -> None:
        if self._awaited and uid in self._awaited:
            self._awaited.remove(uid)
            self._latest = now
            self._came.append(now)

    def is_in_a_rush(self, now: float) -> bool:
        """Whether many are still away, and come at a pace that keeps the controller busy."""
        return len(self._awaited or ()) > _MANY and len(self._came) == _MANY and now - self._came[0] < _RUSH_SECONDS

    def goes_on(self, now: float) -> None:
        """Some have yet to be asked what they remember."""
        self._latest = now + _TOLD_SECONDS

    @property
    def since(self) -> float:
        """From when on a pod's silence says something of the pod."""
        latest = self._latest - (0 if self._awaited else _TOLD_SECONDS)
        return min(max(self._began, latest), self._began + _LONGEST_SECONDS)
