"""A finished run, in a bucket or in a folder."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rankscope import report
from rankscope.analysis.gathering import ranks_of_run
from rankscope.analysis.results import Result, StrPath, step_table
from rankscope.analysis.run import problems_of
from rankscope.client.fetch.folder import fetch_run
from rankscope.client.fetch.remote import RemoteRun
from rankscope.errors import UserError
from rankscope.records.analysis import Analysis
from rankscope.records.base import Record
from rankscope.records.protocol import SUMMARY_COLLECTOR
from rankscope.records.summary import Summary
from rankscope.storage.layout import default_folder
from rankscope.storage.location import ANALYSIS, REPORT, artifact_path
from rankscope.storage.manifest import Manifest
from rankscope.trace.digest import digest

if TYPE_CHECKING:
    import pandas


class _PodSummaries(Record, frozen=True):
    summaries: dict[str, Summary]  # by the name of each trace


class Run(Result):
    """What `rankscope.open_run` returns. Its answer is the stored one, and no trace is read for it."""

    def __init__(self, stored: RemoteRun) -> None:
        self._stored = stored

    @property
    def url(self) -> str:
        return self._stored.location.url

    @property
    def manifest(self) -> Manifest:
        """Every pod's outcome, and every file."""
        return self._stored.manifest

    @cached_property
    def _analysis(self) -> Analysis:
        if any(artifact.path == ANALYSIS for artifact in self.manifest.derived):
            return self._stored.analysis()
        return Analysis(self.manifest.verdict or f"no answer: {self.manifest.message}", [])

    @property
    def analysis(self) -> Analysis:
        return self._analysis

    def download(self, folder: StrPath | None = None) -> Path:
        """As `rankscope get` does, by default to ./NAME-RUN. Returns the folder."""
        target = default_folder(self.manifest) if folder is None else Path(folder)
        fetch_run(self._stored, target)
        return target

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each rank and whole step, from the summaries that the pods stored."""
        summaries = self._summaries()
        ranks = ranks_of_run(self.manifest, {path: digest(summary) for path, summary in summaries.items()})
        return step_table((rank, summaries[rank.file or ""]) for rank in ranks)

    def _summaries(self) -> dict[str, Summary]:
        """By the path of each trace."""
        found: dict[str, Summary] = {}
        for file in self.manifest.derived:
            if file.collector == SUMMARY_COLLECTOR and file.pod:
                try:
                    of_pod = msgspec.json.decode(self._stored.read(file.path) or b"", type=_PodSummaries).summaries
                except (msgspec.DecodeError, RecursionError) as error:
                    raise UserError(f"Could not read {self.url}{file.path}: {error}.") from None
                found |= {artifact_path(file.pod, self.manifest.run, name): summary for name, summary in of_pod.items()}
        return found

    def _report(self, beside: Path) -> str:
        if page := self._stored.read(REPORT):
            return page.decode(errors="replace")
        return report.render(self.url, self.analysis, [], problems=problems_of(self.manifest))
