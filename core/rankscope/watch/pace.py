"""How often the watches of one controller look at their jobs, and store them. They share its one thread. No I/O."""

from weakref import WeakKeyDictionary

_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 0.5, 4.0
_PAUSE_PER_LOOK = 4  # times its length, so that looks take a fifth of the time
_STORES_A_SECOND, _STORES_AT_ONCE = 10, 100
_RUNS_A_SECOND = 1000  # of steps, of all jobs together
_MAX_HURRIED_PODS = 256  # slow storage can make every job slow in the same second
_LONGEST_ROUND_SECONDS = 600.0  # sidecars can tell of the last 15 minutes again


class Pace:
    def __init__(self) -> None:
        self._looks: dict[object, tuple[float, int]] = {}  # each watch's latest: its seconds, and its jobs
        self._seconds, self._jobs = 0.0, 0
        self._allowance, self._counted_at = float(_STORES_AT_ONCE), 0.0
        self._hurried = WeakKeyDictionary[object, int]()  # how many pods of each job

    def looked(self, watch: object, seconds: float, jobs: int) -> None:
        self.forget(watch)
        self._looks[watch] = seconds, jobs
        self._seconds += seconds
        self._jobs += jobs

    def forget(self, watch: object) -> None:
        seconds, jobs = self._looks.pop(watch, (0, 0))
        self._seconds -= seconds
        self._jobs -= jobs

    @property
    def pause_seconds(self) -> float:
        """Between two looks of a watch."""
        return min(max(_LEAST_PAUSE_SECONDS, _PAUSE_PER_LOOK * self._seconds), _MOST_PAUSE_SECONDS)

    @property
    def round_seconds(self) -> float:
        """In which each job can be stored once, with as much room again for those that have news."""
        return min(2 * self._jobs / _STORES_A_SECOND, _LONGEST_ROUND_SECONDS)

    @property
    def run_seconds(self) -> float:
        """Of steps that are taken together. 0 while each can be taken by itself."""
        return (self._jobs + _RUNS_A_SECOND // 2) // _RUNS_A_SECOND

    def may_hurry(self, job: object, pods: int) -> bool:
        """Whether so many of its pods may pulse often from now on. A job keeps its share while it asks for it."""
        self._hurried.pop(job, None)
        if is_allowed := pods > 0 and sum(self._hurried.values()) + pods <= _MAX_HURRIED_PODS:
            self._hurried[job] = pods
        return is_allowed

    def take_a_store(self, now: float) -> bool:
        """False if it has to wait."""
        earned, self._counted_at = max(0, now - self._counted_at) * _STORES_A_SECOND, now
        self._allowance = min(self._allowance + earned, _STORES_AT_ONCE)
        if is_allowed := self._allowance >= 1:
            self._allowance -= 1
        return is_allowed
