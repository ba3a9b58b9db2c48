"""The controller's part in a collector, for the few that have one. A module here may define either of:

    async def observe(context: Context, plan: RunPlan, seconds: float, options: dict) -> Observation
    def contribute(material: Material) -> Contribution

`observe` runs beside the window, and again if the controller restarts. `contribute` is pure.
"""

import importlib
import importlib.util
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from rankscope.diagnosis.model import Finding
from rankscope.names import module_name
from rankscope.protocol import Problem
from rankscope.report import Section
from rankscope.run._decisions.plan import RunPlan


@dataclass(frozen=True)
class Observation:
    value: Any = None
    problems: dict[str, Problem] = field(default_factory=dict)  # by the pod's name


@dataclass(frozen=True)
class Material:
    plan: RunPlan
    options: dict[str, Any]
    data: dict[str, str]  # each pod's CollectorResult.data, by the pod's name; a pod can put anything there
    observed: Any = None  # the Observation's value


@dataclass(frozen=True)
class Contribution:
    files: dict[str, tuple[bytes, str]] = field(default_factory=dict)  # body and content type, by path in the run
    sections: list[Section] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # they go first, and the first is the verdict
    verdict: str | None = None  # for a run that has no finding and no torch trace to speak of
    evidence: dict[str, str] = field(default_factory=dict)  # added to a straggler's finding, by its pod's name
    notes: list[str] = field(default_factory=list)


def find(collector: str) -> ModuleType | None:
    name = f"{__name__}.{module_name(collector)}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None
