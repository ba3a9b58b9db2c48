"""rankscope get"""

from pathlib import Path
from typing import Annotated

import typer

from rankscope.client.fetch.remote import find_run
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.sessions import NoSuchSession
from rankscope.errors import UsageError, UserError
from rankscope.messages.text import render
from rankscope.messages.voices import READER
from rankscope.messages.wording import plain
from rankscope.storage.location import REPORT
from rankscope_cli import completion
from rankscope_cli.options import Context, Endpoint, Kubeconfig, Namespace
from rankscope_cli.output.terminal import console, tell

_NAME = "A ProfileSession, or a run's s3:// or gs:// URL."


def get(
    name: Annotated[str, typer.Argument(metavar="NAME", help=_NAME, autocompletion=completion.sessions)],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="DIR", help="The default is ./NAME-RUN.")] = None,
    opened: Annotated[bool, typer.Option("--open", help="Open the report in a browser.")] = False,
    merged: Annotated[bool, typer.Option("--merge", help="Also write one time-aligned trace for Perfetto.")] = False,
    ranks: Annotated[str | None, typer.Option(metavar="0,3-5", help="The ranks to merge. The default is all.")] = None,
    endpoint: Endpoint = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Download a finished run, check its sums, and lay it out for HTA, Perfetto and a browser."""
    from rankscope.client.fetch.merge import choose_tracks, merge, merged_path, parse_ranks
    from rankscope.storage.layout import default_folder
    from rankscope_cli.output.download import describe_download, fetch_with_progress, open_report

    if str(out) in ("json", "yaml") and not Path(str(out)).is_dir():
        raise UsageError(f"-o names a folder here. For the ProfileSession, run: kubectl get prof/NAME -o {out}")
    if ranks is not None and not merged:
        raise UserError("--ranks chooses the ranks to merge. Add --merge.")
    spans = None if ranks is None else parse_ranks(ranks)
    try:
        run = find_run(name, KubeOptions(namespace, context, kubeconfig), endpoint)
    except NoSuchSession as error:
        raise UserError(
            f"{error}\nA deleted one's run stays in the bucket: name its URL, or see rankscope ui."
        ) from None
    folder = out or default_folder(run.manifest)
    tracks = choose_tracks(run.manifest, folder, spans) if merged else []

    notes = fetch_with_progress(run, folder)
    print(plain(describe_download(run.manifest, folder)))
    if run.manifest.phase != "Succeeded":
        notes.append(f"The run's phase is {run.manifest.phase}. {render(run.manifest.text, READER)}")
    if tracks:
        with console(stderr=True).status("Merging"):
            notes += merge(tracks, target := merged_path(folder, tracks))
        print(plain(f"Merged:  {target}"))
    if (folder / REPORT).is_file():
        print(plain(f"Report:  {folder / REPORT}"))
    if run.manifest.verdict:
        print(plain(f"Verdict: {run.manifest.verdict}"))
    for note in notes:
        tell(f"Warning: {note}")
    if opened:
        open_report(folder)
