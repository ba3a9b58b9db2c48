"""The job's merged flame graph, its stacks by likeness, and the finding of a hang."""

from collections import Counter
from contextlib import suppress

import msgspec

from rankscope.report import Section
from rankscope.stacks import formats, hang
from rankscope.stacks.model import PodStacks, Stack
from rankscope.storage.location import FLAME_GRAPH
from rankscope.wording import count, some
from rankscope_operator.collectors import Contribution, Material

_GROUPS_SHOWN = 12


def contribute(material: Material) -> Contribution:
    processes, merged = [], Counter[Stack]()
    for member in material.plan.members:
        with suppress(KeyError, msgspec.DecodeError):
            stacks = msgspec.json.decode(material.data[member.name], type=PodStacks)
            processes += [
                hang.Process(member.name, member.node, item, item.rank, stacks.seconds) for item in stacks.processes
            ]
            for stack, samples in stacks.folded:
                merged[tuple(stack)] += samples
    if not (groups := hang.by_likeness(processes)):
        return Contribution()

    findings = hang.find_hangs(groups)
    shown = groups if len(groups) <= _GROUPS_SHOWN else groups[: _GROUPS_SHOWN // 2] + groups[-_GROUPS_SHOWN // 2 :]
    blocks = [
        (f"{count(len(group), 'process')}: {some(group, 8)}", "\n".join(group[0].sitting.stack)) for group in shown
    ]
    intro = f"Where each main thread was most often, the innermost call last. {FLAME_GRAPH} merges all their samples."
    return Contribution(
        files={
            FLAME_GRAPH: (formats.flame_graph(f"All of {count(len(processes), 'process')}", merged), "image/svg+xml")
        },
        sections=[Section("Python stacks", intro, blocks=blocks, urgent=bool(findings))],
        findings=findings,
        verdict=f"no hang among {count(len(processes), 'process')}; the commonest place is {groups[0][0].place}",
    )
