"""A job's roles, as its status and job.json tell them."""

from rankscope.api.model import Model
from rankscope.api.status import CodePlace

MAX_ROLES = 6  # of a job, whose status must stay small


class RoleStatus(Model):
    name: str
    """Its kind, a Ray actor's class, a replicated job's name, or a pipeline's stage."""
    kind: str
    """trainer, rollout, reward, or worker for one with no optimizer that was not seen to run a model."""
    ranks: int
    """How many ranks have it."""
    idle_share: float | None = None
    """The share of its latest minutes in which it waits for another role or a service."""
    where: CodePlace | None = None
    """The line at which it works most."""
    axes: dict[str, int] | None = None
    """For the first role, the size of each axis of its DeviceMesh."""


class Iteration(Model):
    seconds: float
    """From one generation to the next."""
    generation: float
    """The share of it in which the trainers generate, or wait for those that do."""
    training: float
    """The share in their updates."""
    weight_sync: float
    """The share in which they hand out the weights."""
    other: float | None = None
    """The rest, such as checkpoints and evaluations."""
