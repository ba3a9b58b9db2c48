"""A download as the user sees it: a progress bar, a sentence, and the report in a browser."""

from pathlib import Path

from rich import progress

from rankscope.client.fetch.folder import fetch_run
from rankscope.client.fetch.remote import RemoteRun
from rankscope.messages.wording import count, size
from rankscope.storage.location import REPORT
from rankscope.storage.manifest import Manifest
from rankscope_cli.output.browser import open_page
from rankscope_cli.output.terminal import console, tell


def _sizes(manifest: Manifest) -> list[int]:
    return [artifact.bytes for artifact in manifest.files]


def fetch_with_progress(run: RemoteRun, folder: Path) -> list[str]:
    """Returns `fetch_run`'s notes."""
    screen = console(stderr=True)
    columns = progress.BarColumn(), progress.DownloadColumn(binary_units=True), progress.TimeRemainingColumn()
    with progress.Progress("{task.description}", *columns, console=screen, disable=not screen.is_terminal) as bar:
        task = bar.add_task("Downloading", total=sum(_sizes(run.manifest)))
        return fetch_run(run, folder, lambda amount: bar.advance(task, amount))


def describe_download(manifest: Manifest, folder: Path) -> str:
    sizes = _sizes(manifest)
    return f"{count(len(sizes), 'file')} ({size(sum(sizes))}) in {folder}, checked against the manifest."


def open_report(folder: Path) -> None:
    if (report := folder / REPORT).is_file():
        open_page(report.resolve().as_uri())
    else:
        tell("The run has no report to open.")
