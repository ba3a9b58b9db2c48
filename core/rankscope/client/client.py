"""ProfileSessions, for Python programs."""

import html
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rankscope.analysis.lives import Job
from rankscope.analysis.results import StrPath
from rankscope.api.status import FindingEntry, Phase, Status
from rankscope.client.fetch.remote import run_of
from rankscope.client.jobs import StoredJobs
from rankscope.client.kube import sessions
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection
from rankscope.client.kube.resource import checked_name, fit_to_pods, fresh_name, session_manifest
from rankscope.client.run import Run
from rankscope.client.targets.lookup import find_target, named_target
from rankscope.cluster import Json
from rankscope.errors import UsageError, UserError

if TYPE_CHECKING:
    import pandas

_NO_CONTROLLER_SECONDS = 4 * sessions.TAKE_UP_SECONDS


class Session:
    """A ProfileSession, as it was when it was last read."""

    def __init__(self, cluster: Connection, endpoint: str | None, stored: sessions.Session) -> None:
        self._cluster = cluster
        self._endpoint = endpoint
        self._stored = stored

    @property
    def name(self) -> str:
        return self._stored.name

    @property
    def phase(self) -> Phase:
        return self._stored.phase

    @property
    def message(self) -> str:
        """The cause of its phase."""
        return str(self._stored.message)

    @property
    def has_ended(self) -> bool:
        return self._stored.has_ended

    @property
    def status(self) -> Status:
        return self._stored.status

    @property
    def verdict(self) -> str | None:
        """None until the run has ended, and for a run that delivered nothing."""
        return self.status.verdict if self.has_ended else None

    @property
    def findings(self) -> list[FindingEntry]:
        """At most 10. They are in the status, so they need no key to the bucket."""
        return (self.status.findings or []) if self.has_ended else []

    def wait(self, timeout: float | None = None) -> Self:
        """Until the run has ended. After `timeout` seconds it raises TimeoutError, and the run goes on."""
        began = time.monotonic()
        for stored in sessions.follow(self._cluster, sessions.read_session(self._cluster, self.name), lambda _: None):
            self._stored, waited = stored, time.monotonic() - began
            if not stored.has_ended and timeout is not None and waited > timeout:
                raise TimeoutError(f"The ProfileSession {self.name} is still {self.phase}. {self.message}")
            if stored.status.phase is None and waited > _NO_CONTROLLER_SECONDS:
                raise UserError(f"No controller has taken up the ProfileSession {self.name}. Run rankscope doctor.")
        return self

    def open_run(self) -> Run:
        """Its run in the bucket, found with the keys that `rankscope get` would use."""
        return Run(run_of(self._cluster, self._stored, self._endpoint))

    def to_pandas(self) -> "pandas.DataFrame":
        return self.open_run().to_pandas()

    def delete(self) -> None:
        """A run that is still Pending is cancelled. What is in the bucket stays."""
        sessions.delete_session(self._cluster, self.name)

    def _repr_html_(self) -> str:
        with suppress(UserError):  # it has not ended, or the user has no key
            return self.open_run()._repr_html_()
        return f"<pre>{html.escape(repr(self))}</pre>"

    def __repr__(self) -> str:
        return f"<Session {self.name}, {self.phase}: {self.verdict or self.message}>"


class Client:
    """Profiles the jobs of one namespace. It finds the cluster as kubectl does.

    `endpoint` is the bucket's service as this machine reaches it, where that is not the ProfileSession's.
    """

    def __init__(
        self,
        namespace: str | None = None,
        *,
        context: str | None = None,
        kubeconfig: StrPath | None = None,
        endpoint: str | None = None,
    ) -> None:
        self._cluster = Connection(KubeOptions(namespace, context, None if kubeconfig is None else Path(kubeconfig)))
        self._endpoint = endpoint

    @property
    def namespace(self) -> str:
        return self._cluster.namespace

    def capture(
        self,
        workload: str | None = None,
        *,
        selector: str | None = None,
        duration: str | float | None = None,
        steps: int | None = None,
        collectors: Mapping[str, Mapping[str, Any]] | None = None,
        baseline: str | Session | None = None,
        spec: Mapping[str, Any] | None = None,
        name: str | None = None,
        wait: bool = True,
    ) -> Session:
        """Profile a workload such as "job/llama", or the pods of a label selector.

        A `duration` that is a number is in seconds. `spec` has any other fields of the ProfileSession's spec.
        """
        if (workload is None) == (selector is None):
            raise UsageError('Give either a workload, such as "job/llama", or a selector, such as "app=llama".')
        fields: Json = dict(spec or {})
        window = {"duration": f"{duration:g}s" if isinstance(duration, int | float) else duration, "steps": steps}
        if given := {key: value for key, value in window.items() if value is not None}:
            fields["window"] = {**fields.get("window", {}), **given}
        if collectors:
            fields["collectors"] = {collector: dict(options) for collector, options in collectors.items()}
        if baseline:
            fields["baseline"] = {"name": (baseline if isinstance(baseline, Session) else self.session(baseline)).name}
        entry = find_target(self._cluster, named_target([workload] if workload else [], selector))
        name = checked_name(name) if name else fresh_name(entry.target)
        manifest = session_manifest(entry.target, fit_to_pods(fields, entry), name)
        session = Session(self._cluster, self._endpoint, sessions.create_session(self._cluster, manifest))
        return session.wait() if wait else session

    def session(self, name: str) -> Session:
        stored = sessions.read_session(self._cluster, sessions.session_name(name) or name)
        return Session(self._cluster, self._endpoint, stored)

    def sessions(self) -> list[Session]:
        """Those of the namespace, by name."""
        return [Session(self._cluster, self._endpoint, stored) for stored in sessions.list_sessions(self._cluster)]

    def open_run(self, name: str) -> Run:
        """The finished run of the ProfileSession with this name."""
        return self.session(name).open_run()

    def job(self, workload: str) -> Job:
        """Where the time of a workload such as "job/llama" went, also after it and its watch have gone."""
        return StoredJobs(self._cluster, self._endpoint).latest(workload)

    def jobs(self) -> list[Job]:
        """All that are stored for the namespace, and can be read."""
        return StoredJobs(self._cluster, self._endpoint).all()[0]
