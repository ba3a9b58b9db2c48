"""bench/watch/job.py under `rankscope run --watch`."""

import json
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from tests.e2e.launcher import Launcher, torchrun
from tests.waiting import eventually

JOB = Path(__file__).with_name("job.py")


def plant(control: Path, fault: str, rank: int | str) -> None:
    (control / "next").write_text(f"{fault} {rank}")
    (control / "next").rename(control / "fault")


def moment(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class Watched(Launcher):
    @property
    def status(self) -> dict:
        file = self.out / "watch.json"
        return json.loads(file.read_text()) if file.exists() else {}

    @property
    def incidents(self) -> list[dict]:
        return self.status.get("incidents", [])

    @property
    def onset(self) -> float:
        file = self.control / "onset"
        return float(eventually(lambda: file.exists() and file.read_text(), "the fault to act"))

    def await_state(self, *states: str) -> None:
        def has_it() -> bool:
            return any(job["state"] in states and job.get("stepMicros") for job in self.status.get("jobs", ()))

        eventually(has_it, lambda: f"{states} in {self.status}\n{self.stderr}", seconds=180)

    def await_incident(self, wanted=lambda incident: True, seconds: float = 90) -> tuple[dict, float]:
        """With the seconds from the fault's onset until the status showed it."""
        found = eventually(
            lambda: next(filter(wanted, self.incidents), None),
            lambda: f"an incident in {json.dumps(self.status, indent=1)}\n{self.stderr[-3000:]}",
            seconds,
        )
        return found, time.time() - self.onset


@contextmanager
def watched(folder: Path, ranks: int, *flags: str, **variables: str):
    folder.mkdir(parents=True, exist_ok=True)
    run = Watched(folder, "job", [*torchrun(ranks)[:-1], JOB], ("--watch", *flags), "out", **variables)
    try:
        yield run
    finally:
        run.kill()


def is_explained(incident: dict) -> bool:
    return incident.get("announced") is not None and incident.get("capture") in (None, "Done")
