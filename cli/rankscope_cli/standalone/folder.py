"""The folder of --out. A run lies in it as `rankscope get` leaves one, and the launchers meet in a hidden part."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from rankscope.api.job_report import JOB
from rankscope.api.watch import WHOLE_WATCH
from rankscope.errors import UserError
from rankscope.records.job_history import HISTORY
from rankscope.run.decisions.ids import AgentKind
from rankscope.storage.layout import BUCKET, EARLIER, MERGED, OWN
from rankscope.storage.location import MANIFEST, PLAN, REPORT, is_safe_name

_RANK_TRACES = "rank-*.json.gz"


class _OfARun(msgspec.Struct, rename="camel"):
    """What a plan and a manifest have in common."""

    run: str
    format_version: int


class _OfAJob(msgspec.Struct, rename="camel"):
    time_since: datetime
    format_version: int


@dataclass(frozen=True)
class OutFolder:
    root: Path  # absolute, since the command may change its directory

    @property
    def bucket(self) -> Path:
        return self.root / BUCKET

    @property
    def launchers(self) -> Path:
        return self.root / OWN / "launchers"

    @property
    def terms(self) -> Path:
        return self.root / OWN / "leaders"

    def description(self, launcher: str) -> Path:
        return self.launchers / launcher / "launcher.json"

    def mailbox(self, launcher: str, kind: AgentKind) -> Path:
        return self.launchers / launcher / kind.name.lower()

    def log(self, launcher: str) -> Path:
        return self.root / OWN / "logs" / f"{launcher}.log"

    def exit_code(self, launcher: str) -> Path:
        """Of its command."""
        return self.log(launcher).with_suffix(".exit")

    def stopped(self, launcher: str) -> Path:
        """It exists once its command has been told to stop, so that what follows is no crash."""
        return self.log(launcher).with_suffix(".stopped")

    @property
    def watch_status(self) -> Path:
        return self.root / WHOLE_WATCH

    @property
    def incidents(self) -> Path:
        return self.root / "incidents"

    def incident(self, name: str) -> Path:
        return self.incidents / name

    def capture(self, incident: str) -> Path:
        return self.incident(incident) / "capture"

    def output(self, launcher: str) -> Path:
        """For the job's own profiler."""
        return self.root / "output" / launcher

    def refuse_others_files(self, is_watched: bool) -> None:
        """Raises UserError if a run would write over something that is not an earlier run's."""
        of_a_run = [*self._report_of_a_run(), *self.root.glob(_RANK_TRACES)]
        of_a_run += (path for path in self.bucket.glob("*") if path.suffix != ".part")
        in_the_way = of_a_run if self._earlier_run() is None else []
        if is_watched and self._earlier_job() is None:
            in_the_way += [*self.root.glob(JOB), *self.root.glob(HISTORY)]
        if in_the_way and in_the_way[0].exists():
            raise UserError(f"{in_the_way[0]} is not from Rankscope, and would be written over. Name another --out.")

    def _report_of_a_run(self) -> list[Path]:
        """Beside a job.json, it is the job's."""
        return [] if self._earlier_job() else list(self.root.glob(REPORT))

    def _earlier_job(self) -> str | None:
        with suppress(OSError, msgspec.DecodeError):
            return (
                f"job-{msgspec.json.decode((self.root / JOB).read_bytes(), type=_OfAJob).time_since:%Y%m%d-%H%M%S-%f}"
            )
        return None

    def set_aside_earlier_job(self) -> Path | None:
        """Returns where it is now."""
        if (job := self._earlier_job()) is None:
            return None
        (target := self.root / EARLIER / job).mkdir(parents=True, exist_ok=True)
        for path in (*self.root.glob(REPORT), *self.root.glob(HISTORY), self.root / JOB):
            path.rename(target / path.name)
        return target

    def set_aside_earlier_run(self, target: Path | None = None) -> Path | None:
        """Returns where it is now. `bucket` goes last, since it is what shows that the other files are a run's."""
        if (run := self._earlier_run()) is None:
            return None
        names = (f"{run}-{number}" if number > 1 else run for number in itertools.count(1))
        target = target or next(path for name in names if not ((path := self.root / EARLIER / name) / BUCKET).exists())
        target.mkdir(parents=True, exist_ok=True)
        patterns = _RANK_TRACES, f"{MERGED}/ranks-*.json.gz", BUCKET
        for path in [*self._report_of_a_run(), *(path for pattern in patterns for path in self.root.glob(pattern))]:
            (moved := target / path.relative_to(self.root)).parent.mkdir(exist_ok=True)
            path.rename(moved)
        return target

    def _earlier_run(self) -> str | None:
        for name in MANIFEST, PLAN:
            with suppress(OSError, msgspec.DecodeError):
                if is_safe_name(run := msgspec.json.decode((self.bucket / name).read_bytes(), type=_OfARun).run):
                    return run
        return None
