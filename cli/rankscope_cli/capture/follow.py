"""Create a ProfileSession, follow it and fetch its run. However this is cut short, it says what goes on."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

from rankscope.api.status import Phase
from rankscope.client.fetch.keys import NotInBucket
from rankscope.client.fetch.remote import run_of
from rankscope.client.kube.connection import ApiRefused, Connection, Unreachable
from rankscope.client.kube.sessions import Session, create_session, delete_session, follow
from rankscope.client.targets.lookup import look_up
from rankscope.cluster import Json
from rankscope.errors import INTERRUPTED, UserError
from rankscope.messages import about_lookups
from rankscope.storage.layout import default_folder
from rankscope.storage.location import REPORT
from rankscope_cli.capture import progress, result_text
from rankscope_cli.doctor.install import find_operator
from rankscope_cli.interrupts import interrupt_once
from rankscope_cli.output.terminal import tell

_LOOK_SECONDS = 3.0


def _interrupted(message: str) -> NoReturn:
    for line in f"\nInterrupted. {message}".split("\n"):
        tell(line)
    raise typer.Exit(INTERRUPTED)


def create(cluster: Connection, manifest: Json, dry_run: bool = False) -> Session:
    name, flags = manifest["metadata"]["name"], cluster.options.flags
    unsure = f"The ProfileSession may have been created. See with: kubectl get prof/{name}{flags}"
    try:
        return create_session(cluster, manifest, dry_run)
    except KeyboardInterrupt:
        _interrupted(unsure)
    except Unreachable as error:
        raise UserError(f"{error}\n{unsure}") from None
    except ApiRefused as error:
        advice = ""
        if error.status == 409:
            advice = f"\nChoose another --name, or follow that one with: rankscope capture prof/{name}{flags}"
        elif "ephemeralcontainers" in error.said:
            advice = (
                "\nAsk an administrator for it: docs/concepts/security.md has the two commands, under Users' roles."
            )
        elif error.status == 403 and "cannot create" in error.said:
            advice = f"\n{about_lookups.ASK_FOR_EDIT(namespace=cluster.namespace)}"
        raise UserError(f"{error}{advice}") from None


def _give_up_if_gone(cluster: Connection, session: Session) -> None:
    """The controller would wait for the workload to come back, which someone who is watching does not want."""
    entry = look_up(cluster, session.target)
    if entry.has_ended or (session.target.workload and not entry.exists):
        delete_session(cluster, session.name)
        ended = entry.ending if entry.has_ended else "was deleted"
        raise UserError(f"{session.target} {ended} before it could be captured, so {session.name} was deleted too.")


def _about_the_controller(cluster: Connection, session: Session) -> str:
    with suppress(Unreachable):
        operator = find_operator(cluster)
        if operator.trouble("controller") or not session.is_taken_up:
            return operator.why_silent()
    return f"Is the controller running? See with: rankscope doctor{cluster.options.flags}"


def wait(cluster: Connection, session: Session, was_there: bool) -> Session:
    """`was_there` says that this command made the session, for a target that it saw."""
    told: set[str] = set()

    def tell_once(text: str) -> None:
        if text not in told:
            told.add(text)
            tell(text)

    last, changed, looked = session, time.monotonic(), 0.0
    try:
        interrupt_once()
        with progress.showing() as show:
            for session in follow(cluster, session, lambda error: tell_once(f"{error} Trying again.")):  # noqa: B020
                show(session)
                if session != last:
                    last, changed = session, time.monotonic()
                if (silence := result_text.overdue(session, time.monotonic() - changed)) and silence not in told:
                    told.add(silence)
                    tell(f"{silence} {_about_the_controller(cluster, session)}")
                has_no_pods = session.phase is Phase.PENDING and session.status.pods and not session.status.pods.matched
                if was_there and has_no_pods and time.monotonic() - looked > _LOOK_SECONDS:
                    looked = time.monotonic()
                    with suppress(Unreachable, ApiRefused):
                        _give_up_if_gone(cluster, session)
    except KeyboardInterrupt:
        _interrupted(result_text.left_running(session, cluster.options))
    except (Unreachable, ApiRefused) as error:
        raise UserError(f"{error}\n{result_text.left_running(session, cluster.options)}") from None
    return session


def download(cluster: Connection, session: Session, out: Path | None, opened: bool, endpoint: str | None) -> None:
    from rankscope_cli.output.download import describe_download, fetch_with_progress, open_report

    try:
        run = run_of(cluster, session, endpoint)
        folder = out or default_folder(run.manifest)
        notes = fetch_with_progress(run, folder)
    except KeyboardInterrupt:
        _interrupted(result_text.left_running(session, cluster.options))
    except NotInBucket:
        raise
    except UserError as error:
        again = f"rankscope get {session.name}{cluster.options.flags}"
        raise UserError(f"\n{error}\nThe run is safe in the bucket. Fetch it later with: {again}") from None
    for line in "", describe_download(run.manifest, folder), *(f"Warning: {note}" for note in notes):
        tell(line)
    tell(f"Report: {folder / REPORT}")
    if opened:
        open_report(folder)
