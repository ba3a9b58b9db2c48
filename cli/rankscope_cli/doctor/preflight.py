"""The links that only the controller can try."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta

from rankscope.api.status import ConditionType, Phase, Reason, Status
from rankscope.client.fetch.remote import run_of
from rankscope.client.kube.checks import ask_for_a_check
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.kube.sessions import TAKE_UP_SECONDS, Session
from rankscope.client.targets.inventory import Entry, Readiness
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages import about_lookups, about_runs, about_storage
from rankscope.messages.problems import advice_on, without_advice
from rankscope.messages.text import Text, join, text_of
from rankscope.messages.wording import count, some
from rankscope.records.outcomes import Outcome
from rankscope_cli.doctor.install import Operator
from rankscope_cli.doctor.model import Check, Result

_START_UP = timedelta(minutes=2)
_NOT_CONNECTED = {Outcome.NOT_INJECTED, Outcome.NOT_RUNNING, Outcome.UNREACHABLE, Outcome.NO_RANK}
_BUCKET_FIXES: dict[Reason, Text | str] = {
    Reason.DESTINATION_REFUSED: about_storage.CORRECT_THE_DESTINATION(),
    Reason.STORAGE_FAILED: "Check the bucket's name, region and endpoint, and the rights in docs/guides/storage.md.",
}


def ask(cluster: Connection, entry: Entry | None, destination: Json | None) -> Session:
    fields: Json = {"destination": destination} if destination else {}
    if entry and entry.tracer not in (None, "torch"):
        fields["collectors"] = {"files": {}}  # any collector but torch, for which processes would have to poll
    return ask_for_a_check(cluster, entry.target if entry else None, fields)


def check_chain(
    cluster: Connection, entry: Entry | None, operator: Operator, destination: Json | None, endpoint: str | None
) -> Iterator[Check]:
    try:
        session = ask(cluster, entry, destination)
    except ApiRefused as error:
        advice = about_storage.CORRECT_OR_UPGRADE()
        if error.status in (403, 404):
            advice = about_lookups.ASK_FOR_EDIT(namespace=cluster.namespace)
        yield Check("controller", Result.FAILED, text_of(error), advice)
        return
    ready = session.status.condition(ConditionType.READY)
    if session.has_ended and ready and ready.reason == Reason.LIMIT_EXCEEDED:
        fix = "Delete some of the namespace's ProfileSessions, or let them end, and check again."
        yield Check(
            "controller",
            Result.FAILED,
            join("It answers, and refuses.", session.message.without(about_runs.TOO_MANY_SESSIONS)),
            fix,
        )
        return
    if not session.has_ended or ready is None or ready.reason not in (Reason.CHECKED, *_BUCKET_FIXES):
        said = session.message if session.is_taken_up else f"It did not take up a check in {TAKE_UP_SECONDS} s."
        yield Check(
            "controller", Result.FAILED, join(said, operator.trouble("controller")), operator.how_to_look("controller")
        )
        return

    yield Check("controller", Result.OK, "It answers.")
    if session.message.has(about_storage.BUCKET_UNAVAILABLE):
        fix = "Check that it is up, and that the controller can reach that address. Then check again."
        yield Check("bucket", Result.FAILED, session.message, fix)
    elif session.phase is Phase.FAILED:
        yield Check("bucket", Result.FAILED, session.message, _BUCKET_FIXES[Reason(ready.reason)])
    else:
        yield Check("bucket", Result.OK, f"The controller wrote and read {session.status.url}")
    if entry and entry.readiness[0] is Readiness.CRASHING:
        yield Check("connection", Result.SKIPPED, "It needs pods that do not crash.")
    elif entry:
        lately = datetime.now(UTC) - _START_UP
        young = {pod.metadata.name for pod in entry.pods if pod.status.start_time and pod.status.start_time > lately}
        yield from judge_pods(session.status, entry.tracer in (None, "torch"), young)
    if session.phase is not Phase.FAILED:
        yield _check_download(cluster, session, endpoint)


def judge_pods(status: Status, polls: bool, young: Collection[str] = ()) -> Iterator[Check]:
    results, pods = status.results or [], status.pods.matched if status.pods else 0

    def trouble(name: str, result: Result, *outcomes: Outcome) -> Check | None:
        if not (found := [item for item in results if item.outcome in outcomes]):
            return None
        outcome = found[0].outcome or outcomes[0]
        cause, advice = without_advice(found[0].text), advice_on(outcome)
        if outcome in (Outcome.UNREACHABLE, Outcome.NO_PROCESS) and all(item.pod in young for item in found):
            advice = join("It has only just started, so first try again in a minute.", advice)
        is_cut = len(results) < pods and results[-1].outcome is not None  # the status lists only so many
        which = f"In at least {len(found)} pods, such as {found[0].pod}" if is_cut else some(item.pod for item in found)
        return Check(name, result, join(f"{which}:", cause), advice)

    connected = pods - sum(item.outcome in _NOT_CONNECTED for item in results)
    if not any(item.outcome not in _NOT_CONNECTED for item in results):
        connected = 0
    yield trouble("connection", Result.FAILED, Outcome.UNREACHABLE) or (
        Check("connection", Result.OK, f"The controller hears from {count(connected, 'sidecar')}.")
        if connected
        else Check("connection", Result.SKIPPED, "No sidecar runs.")
    )
    if not connected:
        return
    if polls:
        yield (
            trouble("polling", Result.FAILED, Outcome.NO_PROCESS, Outcome.CONFLICT, Outcome.NOT_PREPARED, Outcome.ERROR)
            or trouble("polling", Result.WARNING, Outcome.TOO_YOUNG, Outcome.BUSY)
            or Check("polling", Result.OK, f"Processes ask for requests in {count(connected, 'pod')}.")
        )
    tried = status.pods.selected if status.pods else 0
    yield trouble("upload", Result.FAILED, Outcome.UPLOAD_FAILED) or (
        Check("upload", Result.OK, f"Tried from {count(tried, 'pod')}, and it arrived.")
        if tried
        else Check("upload", Result.SKIPPED, "It needs a bucket that works, and a sidecar that is in no run.")
    )


def _check_download(cluster: Connection, session: Session, endpoint: str | None) -> Check:
    try:
        run_of(cluster, session, endpoint)
    except UserError as error:
        text = text_of(error)
        cause = " ".join(str(text.without(*about_storage.READING_ADVICE)).splitlines())
        message = join("You would get verdicts, but no report or trace.", cause)
        return Check("download", Result.WARNING, message, text.only(*about_storage.READING_ADVICE))
    return Check("download", Result.OK, "You can read the bucket from this machine.")
