"""A pod has up to two agents: its sidecar, and a visitor for py-spy. Each has a seat in a run, and a name for it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rankscope.protocol import CollectorResult, Problem, Report
from rankscope.run._decisions.deadlines import Watch

_VISITOR = "/visitor"
VISITOR_COLLECTOR = "pyspy"


def visitor_seat(uid: str) -> str:
    return uid + _VISITOR


def is_visitor(seat: str) -> bool:
    return seat.endswith(_VISITOR)


def uid_of(seat: str) -> str:
    return seat.removesuffix(_VISITOR)


def share_of(seat: str, collectors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options for name, options in collectors.items() if (name == VISITOR_COLLECTOR) == is_visitor(seat)}


def by_pod(watches: Mapping[str, Watch], more: Mapping[str, list[Problem]]) -> dict[str, Watch]:
    """One watch for each pod, by its UID. `more` has problems that no agent reported."""
    seated: dict[str, list[Watch]] = {}
    for seat in sorted(watches):
        seated.setdefault(uid_of(seat), []).append(watches[seat])
    merged = {}
    for uid, found in seated.items():
        reports = [watch.report for watch in found if watch.report]
        problems = [watch.loss for watch in found if watch.loss and not watch.report] + more.get(uid, [])
        if not reports or (len(found) == 1 and not problems):
            merged[uid] = found[0]
            continue
        report: Report = msgspec.structs.replace(
            reports[0],
            results=[*(result for report in reports for result in report.results), CollectorResult("", problems)],
            uploads=[upload for report in reports for upload in report.uploads],
        )
        merged[uid] = Watch(found[0].last_heard, report=report)
    return merged
