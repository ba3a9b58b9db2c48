"""The controller's part in gpuMetrics. An exporter shows every tenant's GPUs, so no training pod may read it."""

import asyncio
import time
from collections import defaultdict
from typing import Any

import msgspec

from rankscope.devices.readings import FILE, Reading, Scrape, Survey, readings
from rankscope.messages.wording import clip
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope_operator.collectors import CollectorContext, Observation
from rankscope_operator.collectors.gpu_metrics.discovery import Fetcher, NoPage, find_exporters
from rankscope_operator.collectors.gpu_metrics.parse import Page, read_page
from rankscope_operator.kube.client import ApiError


def _why_no_gpu(page: Page) -> str:
    if not page.has_gpus:
        return "shows no GPU. See its log, and check the chart's dcgmExporter.port."
    if not page.names_pods:
        return "names no pod, so this pod's GPUs cannot be told from others'. Set DCGM_EXPORTER_KUBERNETES=true on it."
    return "shows no GPU of this pod. Check that the pod requests one; a new pod shows at the next collection."


async def _scrape_twice(
    fetcher: Fetcher, url: str, namespace: str, members: list[PlannedPod], start: float, end: float
) -> tuple[list[Scrape], int, str]:
    """The scrapes, the number of bad lines, and the cause for a pod that has no GPU in them."""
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


async def observe(context: CollectorContext, plan: RunPlan, seconds: float, options: dict[str, Any]) -> Observation:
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
    problems = {pod: Problem(Outcome.PROFILER_FAILED, cause) for pod, cause in survey.unread.items()}
    files = {FILE: (msgspec.json.encode(survey), "application/json")} if survey.readings else {}
    return Observation(survey, problems, files)
