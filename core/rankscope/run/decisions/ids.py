"""A pod has up to two agents: its sidecar, and an ephemeral agent for py-spy."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from rankscope import names
from rankscope.api.collectors import MODELS
from rankscope.storage.location import POD_REPORT


class AgentKind(StrEnum):
    SIDECAR = ""  # each value is what follows the pod's UID in plan.json
    EPHEMERAL = "/visitor"


class AgentId(NamedTuple):
    pod_uid: str
    kind: AgentKind = AgentKind.SIDECAR

    @classmethod
    def parse(cls, text: str) -> "AgentId":
        kind = AgentKind.EPHEMERAL if text.endswith(AgentKind.EPHEMERAL) else AgentKind.SIDECAR
        return cls(text.removesuffix(kind), kind)

    def __str__(self) -> str:
        return self.pod_uid + self.kind

    @property
    def folder(self) -> str:
        """Where it may write, below its pod's folder."""
        return names.EPHEMERAL_FOLDER if self.kind is AgentKind.EPHEMERAL else ""

    @property
    def report_name(self) -> str:
        return self.folder + POD_REPORT

    def share_of(self, collectors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: options for name, options in collectors.items() if kind_for(name) is self.kind}


def kind_for(collector: str) -> AgentKind:
    return AgentKind.EPHEMERAL if MODELS[collector].is_ephemeral else AgentKind.SIDECAR
