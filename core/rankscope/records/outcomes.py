"""What can become of a pod in a run."""

from rankscope.records.open_enum import OpenEnum


class Outcome(OpenEnum):
    CAPTURED = "Captured"
    NO_RANK = "NoRank"
    NOT_SAMPLED = "NotSampled"
    NOT_STARTED = "NotStarted"
    NOT_INJECTED = "NotInjected"
    NOT_RUNNING = "NotRunning"
    UNREACHABLE = "Unreachable"
    NO_PROCESS = "NoProcess"
    TOO_YOUNG = "TooYoung"
    CONFLICT = "Conflict"
    NOT_PREPARED = "NotPrepared"
    FORBIDDEN = "Forbidden"
    PROFILER_FAILED = "ProfilerFailed"
    BUSY = "Busy"
    NO_SPACE = "NoSpace"
    MISSED_WINDOW = "MissedWindow"
    EMPTY = "Empty"
    INCOMPLETE = "Incomplete"
    PROCESS_GONE = "ProcessGone"
    POD_GONE = "PodGone"
    TIMED_OUT = "TimedOut"
    UNREADABLE = "Unreadable"
    UPLOAD_FAILED = "UploadFailed"
    ERROR = "Error"

    @property
    def is_problem(self) -> bool:
        return self not in (Outcome.CAPTURED, Outcome.NO_RANK, Outcome.NOT_SAMPLED)
