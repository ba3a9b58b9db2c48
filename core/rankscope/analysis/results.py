"""What the Python API returns: a verdict and its findings, as a table and as a report."""

import html
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rankscope import report
from rankscope.analysis.job import Job
from rankscope.errors import UserError
from rankscope.messages.extras import require
from rankscope.records.analysis import Analysis, Change, Comparison, Contribution, Explanation, Finding, Rank
from rankscope.records.summary import Phases, Summary

if TYPE_CHECKING:
    import pandas

StrPath = str | os.PathLike[str]

_STEP_COLUMNS = {"rank": "int64", "step": "int64", "pod": "object", "node": "object", "start": "float64"} | {
    f"{name}_us": "float64" for name in ("step", *Phases.__struct_fields__)
}


def in_a_frame(page: str) -> str:
    """In a notebook, a report keeps its own styles and can run no script."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width:100%;height:720px;border:0"></iframe>'


def step_table(ranks: Iterable[tuple[Rank, Summary]]) -> "pandas.DataFrame":
    require("pandas", "pandas")
    import pandas

    rows = [
        (rank.number, number, rank.pod, rank.node, step.start, step.phases.total, *step.phases.values)
        for rank, summary in ranks
        for number, step in enumerate(summary.steps)
    ]
    table = pandas.DataFrame(rows, columns=list(_STEP_COLUMNS)).astype(_STEP_COLUMNS)
    table["start"] = pandas.to_datetime(table["start"].round().astype("int64"), unit="us", utc=True)
    return table


class Result(ABC):
    """An answer. A notebook shows it as its report."""

    @property
    @abstractmethod
    def analysis(self) -> Analysis:
        """All of the answer, as analysis.json has it."""

    @property
    def verdict(self) -> str:
        """The answer, in a sentence."""
        return self.analysis.verdict

    @property
    def findings(self) -> list[Finding]:
        """The gravest first."""
        return self.analysis.findings

    @property
    def notes(self) -> list[str]:
        """What limits the answer."""
        return self.analysis.notes

    @property
    def lost_share(self) -> float | None:
        """What the job gains with every finding fixed, from 0 to 1. None if that was not measured."""
        return self.analysis.known_lost_share

    @property
    def comparison(self) -> Comparison | None:
        """The change from the baseline, if there is one."""
        return self.analysis.comparison

    @abstractmethod
    def to_pandas(self) -> "pandas.DataFrame":
        """It needs the extra `pandas`."""

    def to_html(self) -> str:
        """The report: one page, with no script."""
        return self._report(Path())

    def save_report(self, path: StrPath) -> Path:
        target = Path(path)
        if target.name.lower().endswith((".json", ".gz")):
            raise UserError(f"The report would write HTML over {target}. Give it a name such as report.html.")
        page = self._report(target.parent)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(page, "utf-8")
        except OSError as error:
            raise UserError(f"Cannot write the report to {target}: {error.strerror}.") from None
        return target

    @abstractmethod
    def _report(self, beside: Path) -> str: ...

    def _repr_html_(self) -> str:
        return in_a_frame(self.to_html())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.verdict}>"


class Diagnosis(Result):
    """What `rankscope.analyze` returns."""

    def __init__(self, job: Job, analysis: Analysis) -> None:
        self._job = job
        self._analysis = analysis

    @property
    def analysis(self) -> Analysis:
        return self._analysis

    @property
    def ranks(self) -> list[Rank]:
        """The ranks that were diagnosed, in order."""
        return list(self._job.evidence.ranks)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each rank and whole step, with the step's time by phase."""
        return step_table(zip(self.ranks, (trace.summary for trace in self._job.chosen), strict=True))

    def _report(self, beside: Path) -> str:
        return self._job.report(self._analysis, beside)


class Difference(Result):
    """What `rankscope.compare` returns."""

    def __init__(self, title: str, analysis: Analysis) -> None:
        self._title = title
        self._analysis = analysis

    @property
    def analysis(self) -> Analysis:
        return self._analysis

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for the step, and for each phase, operator, kernel and line. Those of a kind add up to the step's."""
        require("pandas", "pandas")
        import pandas

        changes = self.comparison
        assert changes
        found = changes.explanation or Explanation([], [], [])
        by_kind: dict[str, Sequence[Change | Contribution]] = {
            "step": [changes.step],
            "phase": changes.phases,
            "operator": found.operators,
            "kernel": found.kernels if found.kernels or found.operators else changes.kernels,
            "line": found.lines,
        }
        rows = [
            (kind, change.name, change.before_us, change.after_us, change.change_us)
            for kind, some in by_kind.items()
            for change in some
        ]
        return pandas.DataFrame(rows, columns=["kind", "name", "before_us", "after_us", "change_us"])

    def _report(self, beside: Path) -> str:
        return report.render(self._title, self._analysis, [])
