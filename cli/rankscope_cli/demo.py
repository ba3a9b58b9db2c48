"""The demo: the examples, applied to a sandbox as a user would apply them to a cluster."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from rankscope import names
from rankscope.api.status import ConditionType, Phase, Status
from rankscope.api.watch import CaptureState, WatchStatus
from rankscope.client.fetch.folder import fetch_run
from rankscope.client.fetch.remote import open_run
from rankscope.client.fleet import Fleet, fleet_of
from rankscope.errors import UserError
from rankscope.messages.wording import count
from rankscope.storage import Access, Location, S3Keys
from rankscope.storage.location import REPORT
from rankscope_cli.interrupts import interrupt_once
from rankscope_cli.output.fleet import jobs_table
from rankscope_cli.output.spinner import Spinner
from rankscope_sandbox import assets
from rankscope_sandbox.cluster import CommandFailed, Sandbox
from rankscope_sandbox.components import REGION

_T = TypeVar("_T")

# As the files in examples/ have them.
_WATCH = "profilewatch/all"
_JOB_PODS = "--selector=batch.kubernetes.io/job-name=train"
_TRAINER = "trainer"
_POD_COUNT = 2

_POLL_SECONDS = 0.5


def run_demo(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Name another folder with --out.") from None
    interrupt_once()

    spinner = Spinner(steps=5)
    with _scratch_folder() as folder, ExitStack() as running:
        with spinner.step("Start a sandbox cluster and install the chart"):
            sandbox = running.enter_context(Sandbox(folder, progress=spinner.progress))
            running.callback(spinner.progress, "Stopping the sandbox")
            demo = _Demo(sandbox, spinner)
            demo.show("get", "pods", "--namespace=rankscope-system")
        with spinner.step("One label, one ProfileWatch, and a job with a slow data loader on rank 3"):
            demo.apply_examples()
        with spinner.step("The label has given each pod the probe and the sidecar"):
            demo.show_injection()
        with spinner.step("The watch notices the late rank, and captures the job"):
            session = demo.follow_watch()
        with spinner.step("Read the result and download it"):
            status, downloaded = demo.collect(session, out)
    spinner.conclude(f"Verdict: {status.verdict}\nReport:  {downloaded / REPORT}")


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """The sandbox's folder. It outlives the demo only when its logs may explain a failure."""
    folder = Path(tempfile.mkdtemp(prefix="rankscope-"))
    try:
        yield folder
    except (UserError, CommandFailed) as error:
        if any(folder.iterdir()):
            raise UserError(f"{error}\nThe sandbox's logs are kept in {folder}.") from None
        folder.rmdir()
        raise
    except KeyboardInterrupt:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def _describe(status: Status) -> str:
    """The phase and its cause."""
    ended = status.has_ended
    condition = status.condition(ConditionType.COMPLETE if ended else ConditionType.RECONCILING)
    return f"{status.phase}: {condition.message}" if condition else str(status.phase)


def _wait_for(what: str, seconds: int, look: Callable[[], _T | None]) -> _T:
    deadline = time.monotonic() + seconds
    while (found := look()) is None:
        if time.monotonic() > deadline:
            raise UserError(f"Gave up after waiting {seconds} s for {what}.")
        time.sleep(_POLL_SECONDS)
    return found


class _Demo:
    def __init__(self, sandbox: Sandbox, spinner: Spinner) -> None:
        self._sandbox = sandbox
        self._spinner = spinner

    def show(self, *args: str) -> None:
        self._spinner.command("kubectl", *args)
        self._spinner.say(self._kubectl(*args))

    def apply_examples(self) -> None:
        self.show("label", "namespace", "default", f"{names.INJECT_LABEL}={names.ENABLED}")
        self.show("apply", "-f", str(assets.examples() / "profilewatch.yaml"))
        self.show("apply", "-f", str(assets.examples() / "job.yaml"))

    def show_injection(self) -> None:
        pods = _wait_for("the job's pods", 60, lambda: pods if len(pods := self._pods()) >= _POD_COUNT else None)
        for pod in pods:
            if names.SIDECAR not in [container["name"] for container in pod["spec"].get("initContainers", [])]:
                raise UserError(f"The webhook did not inject the pod {pod['metadata']['name']}.")
        columns = "POD:.metadata.name,CONTAINER:.spec.containers[*].name,SIDECAR:.spec.initContainers[-1].name"
        self.show("get", "pods", _JOB_PODS, f"--output=custom-columns={columns}")
        self.show("set", "env", f"pod/{pods[0]['metadata']['name']}", "--list", f"--containers={_TRAINER}")

    def follow_watch(self) -> str:
        """The name of the ProfileSession that it created."""

        def explained() -> str | None:
            status = WatchStatus.model_validate(self._get(_WATCH).get("status", {}))
            self._check_job()
            incident = next(iter(status.incidents or ()), None)
            job = next(iter(status.jobs or ()), None)
            if incident is None:
                self._spinner.progress(
                    f"{job.state}, with {count(job.ranks or 0, 'rank')}" if job else "Waiting for the first steps"
                )
            elif incident.capture is not CaptureState.DONE:
                self._spinner.progress(f"{incident.type}: {incident.verdict}. Capturing every rank")
            elif incident.session is None:
                raise UserError(f"The watch could not capture the job. {incident.note}")
            elif incident.announced:
                return incident.session
            return None

        session = _wait_for("the watch to explain the job", 600, explained)
        self.show("get", "profilewatch")
        return f"profilesession/{session}"

    def collect(self, session: str, out: Path) -> tuple[Status, Path]:
        self.show("wait", "--for=condition=Complete", session)
        self._show_top()
        status = Status.read(self._get(session))
        self._spinner.say(f"The run is in {status.url}")
        if status.phase is not Phase.SUCCEEDED or status.url is None:
            causes = [f"{pod.pod}: {pod.outcome}. {pod.message or ''}".strip() for pod in status.results or ()]
            raise UserError("\n".join([f"The run did not succeed. {_describe(status)}", *causes]))

        env = self._sandbox.env
        keys = S3Keys(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"])
        run = Location.parse(status.url)
        access = Access(endpoint=env["AWS_ENDPOINT_URL"], region=REGION, s3_keys=keys)
        folder = out / Path(run.prefix).name
        fetch_run(open_run(run, access), folder)
        self._spinner.progress(f"Downloaded to {folder}, and checked against the manifest's checksums")
        self._spinner.say(f"It has the traces of {status.ranks} ranks, for ui.perfetto.dev and HTA.")
        return status, folder

    def _show_top(self) -> None:
        def with_loss() -> Fleet | None:
            fleet = fleet_of([self._get(_WATCH)])
            return fleet if any(job.status.loss and job.status.loss.session for job in fleet.jobs) else None

        with suppress(UserError):  # the verdict follows, with or without its cost
            fleet = _wait_for("the job's loss", 10, with_loss)
            self._spinner.command("rankscope", "top")
            self._spinner.say(jobs_table(fleet, "default", time.time()))

    def _check_job(self) -> None:
        """A job that has died would otherwise be noticed only at the end of the wait."""
        for pod in self._pods():
            if pod["status"].get("phase") == "Failed":
                name = pod["metadata"]["name"]
                log = self._sandbox.logs(pod["metadata"]["namespace"], name, _TRAINER).splitlines()[-30:]
                raise UserError("\n".join([f"The example job's pod {name} failed. Its log ends:", *log]))

    def _get(self, resource: str) -> dict[str, Any]:
        return dict(json.loads(self._kubectl("get", resource, "--output=json")))

    def _pods(self) -> list[dict[str, Any]]:
        return list(json.loads(self._kubectl("get", "pods", _JOB_PODS, "--output=json"))["items"])

    def _kubectl(self, *args: str) -> str:
        self._sandbox.check()
        return self._sandbox.kubectl(*args).stdout
