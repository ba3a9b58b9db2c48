"""A checkpoint that torch does not write: the job takes its model's state, and writes much before its next step."""

from rankscope_sidecar.watch.phases.seen import Seen

_MAX_BRANCHES = 256
_HABIT_REPORTS = 2  # with new steps. A line that takes the state again within these updates an average, or a copy.


class TakenStates:
    def __init__(self) -> None:
        self._latest: Seen | None = None
        self._reports = 0
        self._told_in: dict[int, int] = {}  # by branch: in which of those reports

    def heard(self, states: list[Seen], has_stepped: bool) -> None:
        for state in states:
            if self._reports - self._told_in.get(state.branch, -_HABIT_REPORTS - 1) > _HABIT_REPORTS:
                self._latest = state
            if state.branch in self._told_in or len(self._told_in) < _MAX_BRANCHES:
                self._told_in[state.branch] = self._reports
        self._reports += has_stepped

    def written(self, samples: list[Seen], stepped_at: float) -> Seen | None:
        """The state that a large write is of, once. What is written after the model has run is its output."""
        state, self._latest = self._latest, None
        if state is None or state.at < stepped_at:
            return None
        return None if any(seen.at > state.at and seen.shown.runs_a_model for seen in samples) else state
