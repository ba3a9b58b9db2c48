"""Workloads and their pods, as rows with buttons."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from rankscope.api.target import WorkloadKind
from rankscope.client.targets.inventory import Entry, Readiness
from rankscope.client.targets.naming import workload_target
from rankscope.cluster.pods import Pod
from rankscope.cluster.roles import in_rank_order
from rankscope.messages.wording import count
from rankscope_cli.ui.views.badges import Badge, Tone
from rankscope_cli.ui.views.buttons import Button, Rights, buttons

_MARKS = {
    Readiness.READY: Badge("Ready", Tone.GOOD),
    Readiness.PARTLY: Badge("Partly ready", Tone.WARNING),
    Readiness.NOT_PREPARED: Badge("Not prepared", Tone.WARNING),
    Readiness.NOT_RUNNING: Badge("Not running", Tone.QUIET),
    Readiness.ENDED: Badge("Ended", Tone.QUIET),
    Readiness.FAILED: Badge("Failed", Tone.BAD),
    Readiness.CRASHING: Badge("Crashing", Tone.BAD),
    Readiness.SUSPENDED: Badge("Suspended", Tone.QUIET),
}


@dataclass(frozen=True)
class Remark:
    about: str  # a button's label, or nothing if it holds for both
    text: str
    tone: Tone


@dataclass(frozen=True)
class WorkloadRow:
    entry: Entry
    kind: str
    name: str
    size: str
    mark: Badge
    buttons: list[Button]
    remarks: list[Remark]
    is_broken: bool  # it has failed, or crashes


def workload_row(entry: Entry, rights: Rights, said: Collection[str] = ()) -> WorkloadRow:
    """`said` is what the page says elsewhere, and the row need not repeat."""
    assert entry.target.workload
    readiness, why = entry.readiness
    cpu, gpu = both = buttons(entry, rights)
    remarks = [Remark("", why, Tone.QUIET)] if readiness is Readiness.PARTLY else []
    is_broken = readiness in (Readiness.FAILED, Readiness.CRASHING)
    if is_broken and not cpu.obstacle.startswith(why):
        remarks.append(Remark("", why, Tone.QUIET))
    if cpu.obstacle == gpu.obstacle:
        remarks.append(Remark("", cpu.obstacle, Tone.QUIET))
    else:
        remarks += [Remark(f"No {button.label}", button.obstacle, Tone.QUIET) for button in both]
    remarks += [Remark(button.label, button.caution, Tone.WARNING) for button in both]
    remarks = [remark for remark in remarks if remark.text and remark.text not in (rights.no_runs, *said)]
    workload = entry.target.workload
    size = count(len(entry.pods), "pod") if entry.pods and workload.kind is not WorkloadKind.POD else ""
    return WorkloadRow(entry, workload.exact_kind, workload.name, size, _MARKS[readiness], both, remarks, is_broken)


def listed(entries: Iterable[Entry], everything: bool) -> list[Entry]:
    """In an order that a change of readiness does not alter, so that no button moves from under the pointer."""
    chosen = (entry for entry in entries if not entry.is_part and (everything or entry.looks_like_training))
    return sorted(chosen, key=lambda entry: (entry.has_ended, entry.reference.partition("/")[::-1]))


def pods_of(entry: Entry) -> list[Pod]:
    return [pod for pod, _ in in_rank_order(entry.pods)] + [pod for pod in entry.all_pods if pod.is_leaving]


def pod_rows(pods: Iterable[Pod], whole: WorkloadRow, rights: Rights) -> list[WorkloadRow]:
    said = [remark.text for remark in whole.remarks]
    entries = (Entry(workload_target(WorkloadKind.POD, pod.metadata.name), [pod], None, 1) for pod in pods)
    return [workload_row(entry, rights, said) for entry in entries]


def workload_text(entry: Entry) -> str:
    return f"{entry.reference} {_MARKS[entry.readiness[0]].text}"


def pod_text(pod: Pod) -> str:
    return f"{pod.metadata.name} {pod.spec.node_name or ''} {pod.status.phase}"
