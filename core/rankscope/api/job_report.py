"""Where a job's whole life went, as job.json stores it. Fields are only ever added."""

from datetime import datetime
from typing import Any

from rankscope.api.model import Model
from rankscope.api.status import CodePlace
from rankscope.api.watch import Incident, JobStatus

JOB = "job.json"
FORMAT_VERSION = 1
JOBS_FOLDER = "_jobs"  # below a namespace's. No ProfileSession can have this name.


class Price(Model):
    gpu_hour: float
    """What one GPU costs for an hour."""
    currency: str = "USD"
    """Its name."""


class Cost(Model):
    seconds: float
    """Of the job's wall time."""
    gpu_hours: float | None = None
    """Those seconds times the GPUs that the job held in them. A job with no GPU has none."""
    money: float | None = None
    """Those at the price, if one is set."""


class Loss(Cost):
    part: str
    """The part of the job's time that it is in. Those inside the step are in Training."""
    share: float
    """Of the job's whole time. No second is in two losses."""
    message: str
    """What it is."""
    advice: str
    """What to do about it."""
    where: CodePlace | None = None
    """The line that has most of it."""
    rank: int | None = None
    """The rank at fault, if one is."""


class Restart(Cost):
    time: datetime
    """When the job failed, or was stopped."""
    parts: dict[str, float]
    """The seconds that it cost: Hung, Restarting, Starting, Compiling and Redone."""
    incident: str | None = None
    """The crash, if it was one."""


class Checkpoints(Model):
    count: int
    """How many were seen."""
    save_seconds: float | None = None
    """For how long one holds training up."""
    interval_seconds: float | None = None
    """Of steps between two."""
    failure_seconds: float | None = None
    """Of steps between two restarts that threw steps away."""
    best_interval_seconds: float | None = None
    """The interval that loses least, by Young's formula. It needs a checkpoint and a restart."""
    gain: float | None = None
    """The share of the steps' time that this interval would be expected to gain."""
    advice: str | None = None
    """The same in a sentence."""


class Week(Model):
    time: dict[str, float]
    """Seconds, by part."""
    gpu_hours: dict[str, float]
    """By part."""


class JobReport(JobStatus):
    format_version: int = FORMAT_VERSION
    """Of this file."""
    namespace: str | None = None
    """None without a cluster."""
    time_until: datetime
    """The parts of time add up to the time from timeSince to this."""
    gpus: int | None = None
    """The most that it has held."""
    price: Price | None = None
    """At which the money is counted."""
    lines: dict[str, CodePlace] = {}
    """By part, the line that has most of its time."""
    losses: list[Loss] = []
    """Inside and outside the step, the largest first."""
    restart_count: int = 0
    """How often it has started again."""
    restarts: list[Restart] = []
    """The latest 256 of those, the earliest first."""
    checkpoints: Checkpoints | None = None
    """How often it saves, and how often it should."""
    incidents: list[Incident] = []
    """The latest 100, the latest first."""
    weeks: dict[str, Week] = {}
    """By ISO week in UTC, as in 2027-W01."""
    ledger: dict[str, Any] = {}
    """What a controller needs to go on with it."""
