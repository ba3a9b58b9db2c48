"""The controller's part in a collector, for the few that have one. A module here may define either of:

    async def observe(context: CollectorContext, plan: RunPlan, seconds: float, options: dict) -> Observation
    def contribute(material: Material) -> Contribution

`observe` runs beside the window, and again if the controller restarts. `contribute` is pure, and what it returns is
stored with the run, so `rankscope analyze` says it too.
"""

import asyncio
import importlib
import importlib.util
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from rankscope.analysis.collected import Contribution
from rankscope.api.spec import Spec
from rankscope.names import module_name
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem
from rankscope.run.decisions.plan import RunPlan
from rankscope.run.decisions.window import window_at
from rankscope.run.states.events import Observation
from rankscope_operator.kube.client import Kube
from rankscope_operator.kube.keys import Key
from rankscope_operator.settings import Settings

__all__ = ["CollectorContext", "Contribution", "ControllerCollectors", "Material", "Observation", "RunPlan", "find"]

log = logging.getLogger(__name__)

_OBSERVE_TIMEOUT_SECONDS = 120.0  # beyond the window


@dataclass(frozen=True)
class CollectorContext:
    kube: Kube
    settings: Settings
    key: Key  # of the ProfileSession


@dataclass(frozen=True)
class Material:
    plan: RunPlan
    options: dict[str, Any]
    data: dict[str, str]  # each pod's CollectorResult.data, by the pod's name; a pod can put anything there
    observed: Any = None  # the Observation's value


def find(collector: str) -> ModuleType | None:
    name = f"{__name__}.{module_name(collector)}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


class ControllerCollectors:
    """Runs those parts. One that fails costs the others nothing."""

    def __init__(self, context: CollectorContext) -> None:
        self._context = context

    async def observe(self, plan: RunPlan, spec: Spec) -> dict[str, Observation]:
        seconds = window_at(plan.start, spec.window).timed_seconds

        async def observed(name: str, observe: Any, options: dict[str, Any]) -> Observation:
            try:
                async with asyncio.timeout(max(plan.start - time.time(), 0) + seconds + _OBSERVE_TIMEOUT_SECONDS):
                    observation: Observation = await observe(self._context, plan, seconds, options)
                    return observation
            except Exception as error:
                log.exception("The %s collector failed", name)
                problem = Problem(Outcome.ERROR, f"The controller's part of {name} failed with {type(error).__name__}.")
                return Observation(problems={pod.name: problem for pod in plan.chosen})

        running = {
            name: observed(name, observe, options)
            for name, options in spec.collectors.chosen().items()
            if (observe := getattr(find(name), "observe", None))
        }
        return dict(zip(running, await asyncio.gather(*running.values()), strict=True))

    def contribute(
        self, plan: RunPlan, spec: Spec, data: Mapping[str, dict[str, str]], observed: Mapping[str, Observation]
    ) -> list[Contribution]:
        parts = []
        for name, options in spec.collectors.chosen().items():
            if contribute := getattr(find(name), "contribute", None):
                material = Material(plan, options, data.get(name, {}), observed.get(name, Observation()).value)
                try:
                    parts.append(contribute(material))
                except Exception as error:
                    log.exception("The analysis of %s failed", name)
                    parts.append(Contribution(notes=[f"The analysis of {name} failed with {type(error).__name__}."]))
        return parts
