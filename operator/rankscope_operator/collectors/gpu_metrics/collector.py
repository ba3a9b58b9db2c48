"""The controller's part in gpuMetrics. An exporter shows every tenant's GPUs, so no training pod may read it."""

import asyncio
import time
from collections import defaultdict
from typing import Any

import msgspec

from rankscope.outcomes import Outcome
from rankscope.protocol import Problem
from rankscope.run._decisions.plan import PlannedPod, RunPlan
from rankscope.wording import clip, count
from rankscope_operator.collectors import Contribution, Material, Observation
from rankscope_operator.collectors.gpu_metrics.discovery import Fetcher, NoPage, find_exporters
from rankscope_operator.collectors.gpu_metrics.gpu_report import evidence, overview
from rankscope_operator.collectors.gpu_metrics.network_report import network_sections
from rankscope_operator.collectors.gpu_metrics.parse import Page, read_page
from rankscope_operator.collectors.gpu_metrics.readings import Reading, Scrape, readings
from rankscope_operator.kube.client import ApiError
from rankscope_operator.sessions.context import SessionContext

FILE = "gpu-metrics.json"


class Survey(msgspec.Struct, rename="camel"):
    interval_seconds: float
    readings: list[Reading] = []
    unread: dict[str, str] = {}  # the cause, by pod
    bad_lines: int = 0
    format_version: int = 1


def _why_no_gpu(page: Page) -> str:
    if not page.has_gpus:
        return "shows no GPU. See its log, and check the chart's dcgmExporter.port."
    if not page.names_pods:
        return "names no pod, so this pod's GPUs cannot be told from others'. Set DCGM_EXPORTER_KUBERNETES=true on it."
    return "shows no GPU of this pod. Check that the pod requests one; a new pod shows at the next collection."


async def _scrape_twice(
    fetcher: Fetcher, url: str, namespace: str, members: list[PlannedPod], start: float, end: float
) -> tuple[list[Scrape], int, str]:
    """The looks, the number of bad lines, and the cause for a pod that has no GPU in them."""
    scrapes, bad_lines, cause = [], 0, ""
    for moment in (start, end) if time.time() < end else (end,):
        await asyncio.sleep(moment - time.time())
        try:
            page = read_page(await fetcher.fetch(url), namespace, {member.name: member.uid for member in members})
        except NoPage as error:
            cause = f"{error}. Check its pod, the chart's dcgmExporter.port, and that the controller may reach it."
            continue
        bad_lines, cause = page.bad_lines, _why_no_gpu(page)
        if page.gpus:
            scrapes.append(Scrape(time.time(), page.gpus))
    return scrapes, bad_lines, cause


async def observe(context: SessionContext, plan: RunPlan, seconds: float, options: dict[str, Any]) -> Observation:
    if not options.get("gpus", True):
        return Observation()
    settings, start, end = context.settings.dcgm_exporter, plan.start, plan.start + seconds
    survey = Survey(settings.interval_seconds)
    nodes = defaultdict(list)
    for member in plan.chosen:
        nodes[member.node or ""].append(member)
    absent = f"does not run in namespace {settings.namespace}. Install it, or correct the chart's dcgmExporter values."
    try:
        urls = await find_exporters(context.kube, settings)
    except ApiError as error:
        urls, absent = {}, f"could not be looked for: {clip(str(error), 200).rstrip('.')}."

    async def read(node: str, members: list[PlannedPod]) -> list[Reading]:
        found, cause = [], absent
        if node in urls:
            scrapes, bad, cause = await _scrape_twice(fetcher, urls[node], context.key.namespace, members, start, end)
            found = readings(node, scrapes, start, end, settings.interval_seconds) if scrapes else []
            survey.bad_lines += bad
        seen = {reading.gpu.pod for reading in found}
        for member in members:
            if member.name not in seen and member.place is not None:  # a launcher needs no GPU
                survey.unread[member.name] = f"gpuMetrics: the dcgm-exporter of node {node} {cause}"
        return found

    async with Fetcher() as fetcher:
        for found in await asyncio.gather(*(read(*item) for item in nodes.items())):
            survey.readings += found
    return Observation(survey, {pod: Problem(Outcome.PROFILER_FAILED, cause) for pod, cause in survey.unread.items()})


def contribute(material: Material) -> Contribution:
    survey: Survey | None = material.observed
    network = network_sections(material.plan.chosen, material.data)
    if not survey or not survey.readings:
        return Contribution(sections=network)
    notes = []
    if survey.unread:
        notes.append(f"The overview of GPUs lacks {count(len(survey.unread), 'pod')}; {FILE} says why.")
    if survey.bad_lines:
        notes.append(f"gpuMetrics skipped {count(survey.bad_lines, 'malformed line')} from dcgm-exporter.")
    return Contribution(
        files={FILE: (msgspec.json.encode(survey), "application/json")},
        sections=[overview(survey.readings, survey.interval_seconds, FILE), *network],
        evidence=evidence(survey.readings),
        notes=notes,
    )
