"""A job's whole life in words and tables, and the sums over several jobs. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Self

from rankscope import report
from rankscope.api.job_report import Cost, JobReport, Loss, Price
from rankscope.api.watch import JobState
from rankscope.messages.extras import require
from rankscope.messages.labels import label
from rankscope.messages.phrases import duration, lasting, percent
from rankscope.messages.wording import count, sentence
from rankscope.records.analysis import Analysis
from rankscope.records.phases import PARTS, TRAINING
from rankscope.report import Section
from rankscope.report.documents import as_markdown, as_text

if TYPE_CHECKING:
    import pandas

_SHOWN = 20  # restarts and incidents


def _clock(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _hours(hours: float | None) -> str:
    return f"{hours or 0:,.{0 if (hours or 0) >= 100 else 2}f}"


def _table(title: str, intro: str, rows: Sequence[dict[str, str]]) -> Iterator[Section]:
    """A column that is empty throughout is left out, and so is a table with no rows."""
    if rows:
        columns = [name for name in rows[0] if any(row[name] for row in rows)]
        yield Section(title, intro, columns, [[row[name] for name in columns] for row in rows])


class Job(JobReport):
    """What `rankscope.open_job` returns: the fields of job.json, and the ways to show them."""

    def at_price(self, price: Price) -> Self:
        def money(cost: Cost) -> dict[str, float | None]:
            return {"money": round(cost.gpu_hours * price.gpu_hour, 2) if cost.gpu_hours else None}

        lists = {
            name: [cost.model_copy(update=money(cost)) for cost in getattr(self, name)]
            for name in ("losses", "restarts")
        }
        return self.model_copy(update={"price": price, **lists})

    @property
    def title(self) -> str:
        return f"{self.workload.kind} {f'{self.namespace}/' if self.namespace else ''}{self.workload.name}"

    @property
    def verdict(self) -> str:
        time = self.time or {}
        kept = f"{lasting(time.get(TRAINING, 0))} of its {lasting(sum(time.values()))} went to steps that were kept"
        largest = (
            f" The largest loss is {percent(loss.share)}: {self.what(loss)}."
            if (loss := next(iter(self.losses), None))
            else ""
        )
        return f"Goodput {percent(self.goodput or 0)}: {kept}.{largest}"

    def to_text(self) -> str:
        return as_text(self.title, self.verdict, self._notes(), self._sections())

    def to_markdown(self) -> str:
        return as_markdown(self.title, self.verdict, self._notes(), self._sections())

    def to_html(self) -> str:
        """One page, with no script."""
        analysis = Analysis(self.verdict, [], notes=self._notes())
        return report.render(self.title, analysis, [], sections=self._sections(), job_time=self._in_order())

    _repr_html_ = to_html

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each part of its time."""
        require("pandas", "pandas")
        import pandas

        rows = [(part, seconds, (self.gpu_hours or {}).get(part, 0)) for part, seconds in self._in_order().items()]
        return pandas.DataFrame(rows, columns=["part", "seconds", "gpu_hours"])

    def _in_order(self) -> dict[str, int]:
        time = self.time or {}
        return {part: time[part] for part in (*PARTS, *time) if part in time}

    def _notes(self) -> list[str]:
        since = _clock(self.time_since or self.time_until)
        when = "" if self.state in (JobState.ENDED, JobState.CRASHED) else " when this was written"
        notes = [f"{self.state}{when}. It covers {since} to {_clock(self.time_until)} UTC."]
        if self.gpu_hours:
            hours = sum(self.gpu_hours.values())
            money = f", or {self._money(hours * self.price.gpu_hour)}" if self.price else ""
            notes.append(f"It has held up to {count(self.gpus or 0, 'GPU')}: {_hours(hours)} GPU-hours{money}.")
        if self.step_micros:
            speed = (
                f" Its latest half minute, with any pauses, trained on {self.throughput}." if self.throughput else ""
            )
            notes.append(f"A step takes {duration(self.step_micros)}.{speed}")
        return [*notes, *filter(None, [self.note])]

    def _money(self, money: float | None) -> str:
        return f"{money:,.2f} {self.price.currency}" if money is not None and self.price else ""

    def _costs(self, cost: Cost) -> dict[str, str]:
        hours = _hours(cost.gpu_hours) if self.gpu_hours else ""
        return {"Time": lasting(cost.seconds), "GPU-hours": hours, "Money": self._money(cost.money)}

    def what(self, loss: Loss) -> str:
        is_named = loss.where is None or str(loss.where.where) in loss.message
        return (
            loss.message
            + ("" if loss.rank is None or "rank " + str(loss.rank) in loss.message else f" (rank {loss.rank})")
            + ("" if is_named or not loss.where else f", at {loss.where.where}")
        )

    def _roles(self) -> Iterator[Section]:
        rows = [
            {
                "Role": role.name,
                "Kind": role.kind,
                "Ranks": f"{role.ranks:,}",
                "Idle": "" if role.idle_share is None else percent(role.idle_share),
                "Works most at": str(role.where.where) if role.where else "",
                "Mesh": ", ".join(f"{axis} {size}" for axis, size in (role.axes or {}).items()),
            }
            for role in self.roles or ()
        ]
        return _table(
            "Roles", "Idle is the share of its latest minutes spent waiting for another role or a service.", rows
        )

    def _iteration(self) -> Iterator[Section]:
        if split := self.iteration:
            shares = {
                "Generation": split.generation,
                "Training": split.training,
                "Weight sync": split.weight_sync,
                "Other": split.other,
            }
            rows = [
                {"Part": part, "Time": duration(share * split.seconds * 1e6), "Share": percent(share)}
                for part, share in shares.items()
                if share
            ]
            intro = (
                f"An iteration takes {duration(split.seconds * 1e6)}. Generation includes the trainers' wait for it."
            )
            yield from _table("Where an iteration goes", intro, rows)

    def _sections(self) -> list[Section]:
        time, hours = self._in_order(), self.gpu_hours or {}
        parts = [
            {
                "Part": part,
                "Time": lasting(seconds),
                "Share": percent(seconds / (sum(time.values()) or 1), 1),
                "GPU-hours": _hours(hours.get(part)) if hours else "",
                "Line": str(self.lines[part].where) if part in self.lines else "",
            }
            for part, seconds in time.items()
        ]
        losses = [
            {"Share": percent(loss.share, 1), **self._costs(loss), "Loss": self.what(loss), "What to do": loss.advice}
            for loss in self.losses
        ]
        restarts = [
            {
                "When": _clock(restart.time),
                **self._costs(restart),
                "Made up of": ", ".join(f"{part} {lasting(seconds)}" for part, seconds in restart.parts.items()),
                "Incident": restart.incident or "",
            }
            for restart in self.restarts[::-1][:_SHOWN]
        ]
        incidents = [
            {"When": _clock(incident.start), "Type": label(incident.type), "Verdict": sentence(incident.verdict)}
            for incident in self.incidents[:_SHOWN]
        ]
        return [
            *_table("What it lost", "Inside and outside the step, the largest first. No second counts twice.", losses),
            *_table("Where its time went", "Other is what was not observed, or showed no known phase.", parts),
            *self._roles(),
            *self._iteration(),
            *_table("Restarts", f"{self.restart_count:,} in all, the latest first.", restarts),
            *_table("Incidents", "The latest first.", incidents),
        ]


@dataclass
class Sum:
    """Of the jobs of one namespace in one week."""

    namespace: str
    week: str
    jobs: int = 0
    time: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    gpu_hours: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    money_lost: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by currency

    @property
    def goodput(self) -> float | None:
        """By GPU-hours, so that a large job counts for more. Where there are none, by time."""
        parts = self.gpu_hours if any(self.gpu_hours.values()) else self.time
        return round(parts.get(TRAINING, 0) / whole, 3) if (whole := sum(parts.values())) else None

    def as_json(self) -> dict[str, object]:
        sums = {"time": self.time, "gpuHours": self.gpu_hours, "moneyLost": self.money_lost}
        rounded = {name: {key: round(amount, 4) for key, amount in parts.items()} for name, parts in sums.items()}
        return {"namespace": self.namespace, "week": self.week, "jobs": self.jobs, "goodput": self.goodput, **rounded}


def sum_jobs(jobs: Iterable[JobReport]) -> list[Sum]:
    """By namespace and by week, the latest week first. A job counts in each week for its time in that."""
    sums: dict[tuple[str, str], Sum] = {}
    for job in jobs:
        for name, week in job.weeks.items():
            total = sums.setdefault((name, job.namespace or ""), Sum(job.namespace or "", name))
            total.jobs += 1
            for part, seconds in week.time.items():
                total.time[part] += seconds
                total.gpu_hours[part] += (hours := week.gpu_hours.get(part, 0))
                if job.price and part != TRAINING:
                    total.money_lost[job.price.currency] += hours * job.price.gpu_hour
    return sorted(sorted(sums.values(), key=lambda total: total.namespace), key=lambda total: total.week, reverse=True)


def sections_of(sums: Sequence[Sum], jobs: Sequence[Job]) -> list[Section]:
    def largest(parts: dict[str, float]) -> str:
        lost = Counter({part: amount for part, amount in parts.items() if part != TRAINING and amount}).most_common(3)
        return ", ".join(f"{part} {percent(amount / sum(parts.values()))}" for part, amount in lost)

    weeks = [
        {
            "Week": total.week,
            "Namespace": total.namespace,
            "Jobs": str(total.jobs),
            "Time": lasting(sum(total.time.values())),
            "GPU-hours": _hours(hours) if (hours := sum(total.gpu_hours.values())) else "",
            "Goodput": percent(total.goodput or 0),
            "Money lost": ", ".join(f"{money:,.2f} {currency}" for currency, money in total.money_lost.items()),
            "Lost to": largest(total.gpu_hours if hours else total.time),
        }
        for total in sums
    ]

    def lost(job: Job) -> tuple[float, float]:
        return sum(loss.gpu_hours or 0 for loss in job.losses), sum(loss.seconds for loss in job.losses)

    worst = [
        {
            "Job": job.title,
            "Created": _clock(job.time_since or job.time_until),
            "Time": lasting(sum((job.time or {}).values())),
            "Goodput": percent(job.goodput or 0),
            "GPU-hours lost": _hours(lost(job)[0]) if job.gpu_hours else "",
            "Largest loss": job.losses[0].message if job.losses else "",
        }
        for job in sorted(jobs, key=lost, reverse=True)[:_SHOWN]
    ]
    return [
        *_table("By week", "Weeks begin on Monday, in UTC. Losses inside the step are not counted here.", weeks),
        *_table("The jobs that lost most", "Over their whole lives, inside and outside the step.", worst),
    ]
