"""Which job the pod's ranks say that they belong to. No I/O."""

from collections.abc import Mapping

from msgspec.structs import replace

from rankscope.cluster.identities import identity_of
from rankscope.records.job_identity import JobIdentity
from rankscope_sidecar.probes.status import ProbeStatus

_CLOCK_SLACK_SECONDS = 0.1


class JobTracker:
    def __init__(self) -> None:
        self.current: JobIdentity | None = None  # it stays when the ranks have ended, so that their crash is the job's
        self._processes: dict[tuple[str, int], JobIdentity | None] = {}
        self._lost_at = 0.0

    def heard(self, container: str, status: ProbeStatus, now: float) -> None:
        is_a_rank = status.group_rank or status.has_optimizer or status.slurm_job
        if status.is_worker or not (status.is_launcher or is_a_rank):
            return
        if (identity := self._processes.get((container, status.pid))) is None:
            identity = self._processes[container, status.pid] = _identity(container, status, self._processes)
        if identity is None or (self.current and any(map(self._is_current, self._processes.values()))):
            return
        has_a_past = self.current is not None or identity.slurm_job
        since = max(status.born, self._lost_at + _CLOCK_SLACK_SECONDS) if has_a_past else 0
        self.current = replace(identity, since=min(since, now + _CLOCK_SLACK_SECONDS))

    def lost(self, container: str, status: ProbeStatus, now: float) -> None:
        if self._processes.pop((container, status.pid), None):
            self._lost_at = now

    def _is_current(self, identity: JobIdentity | None) -> bool:
        """Each step of a Slurm job may have another size."""
        return bool(identity and self.current) and _job(identity) == _job(self.current)


def _job(identity: JobIdentity | None) -> JobIdentity | None:
    return identity and replace(identity, pods=0, since=0)


def _identity(
    container: str, status: ProbeStatus, known: Mapping[tuple[str, int], JobIdentity | None]
) -> JobIdentity | None:
    """An elastic launcher gives its ranks another address after each restart, so its own comes first."""
    inherited = (known.get((container, pid)) for pid in status.ancestors)
    return next(filter(None, inherited), None) or identity_of(status.job_flags, status.job_variables)
