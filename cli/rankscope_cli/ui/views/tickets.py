"""An incident's facts, and the same as Markdown for a ticket."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from rankscope.api.watch import Resolution
from rankscope.messages.findings import Found, next_step
from rankscope.messages.labels import label
from rankscope.messages.phrases import duration, lasting
from rankscope.messages.text import render
from rankscope.messages.voices import PAGE
from rankscope.messages.wording import capitalised, sentence
from rankscope.report import Section
from rankscope.report.documents import as_markdown
from rankscope.storage.location import REPORT
from rankscope_cli.ui.views.fleet import hours
from rankscope_cli.ui.views.incidents import IncidentRow
from rankscope_cli.ui.views.nodes import reading_text


def command_for(incident: str, arguments: Sequence[str]) -> str:
    """It opens the incident's page for as long as its files are kept, whatever the page's address is by then."""
    return shlex.join(["rankscope", "ui", *arguments, "--incident", incident])


def facts_of(row: IncidentRow, gpus: int, now: datetime) -> dict[str, str]:
    """Those that its headline does not have. `gpus` are the job's, or 0 if they are not known."""
    incident, lost = row.incident, row.lost_seconds(now)
    in_hours = f", or {hours(lost * gpus / 3600)} GPU-hours" if gpus else ""
    retry = {True: "; a retry may help", False: "; a retry alone will not help", None: ""}[incident.retry_may_help]
    before, during = incident.before_micros, incident.during_micros
    facts = {
        "Cost": lost >= 1 and f"About {lasting(lost)} of the job's time{in_hours}{', so far' if row.is_open else ''}",
        "GPU": incident.gpu and str(incident.gpu.id),
        "Its readings": incident.readings and reading_text(incident.readings),
        "Fault": incident.resolution is not Resolution.WITHDRAWN
        and incident.fault
        and f"{label(incident.fault)}{retry}",
        "Step": before and during and f"{duration(before)} before, {duration(during)} when it was noticed",
    }
    return {name: text for name, text in facts.items() if text}


def _clock(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def ticket(
    row: IncidentRow, more_facts: Mapping[str, str], findings: Sequence[Found], command: str, has_a_namespace: bool
) -> str:
    incident = row.incident
    facts = {
        "Began": _clock(incident.start),
        "State": row.mark.text + (f", {_clock(incident.end)}" if incident.end else ""),
        "Namespace": has_a_namespace and row.namespace,
        "Node": incident.node,
        "Line": incident.where and str(incident.where.where),
        **more_facts,
        "Note": render(incident.note_text, PAGE),
        "Report": incident.url and f"{incident.url}{REPORT}",
    }
    sections = [Section("Facts", "", ("", ""), [(name, text) for name, text in facts.items() if text])]
    told = [f"{sentence(capitalised(finding.message))} {next_step(finding, PAGE)}" for finding in findings]
    page = as_markdown(
        f"{label(incident.type)} in {row.job}",
        row.headline,
        told or [sentence(capitalised(incident.verdict))],
        sections,
    )
    return f"{page}\n\nTo open it:\n\n    {' '.join(command.splitlines())}\n"
