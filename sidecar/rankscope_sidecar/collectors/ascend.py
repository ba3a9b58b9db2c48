"""torch_npu's dynamic profile: a newer profiler_config.json makes every rank write a folder, by steps."""

import asyncio
import json
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rankscope import durations, names
from rankscope.messages import about_collectors
from rankscope.messages.problems import problem_of, warning_fields
from rankscope.messages.text import Text, join
from rankscope.messages.wording import clip, count, some
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import MAX_PROCESSES, RANK_SUMMARY, CollectorResult, Plan, Problem, Trainer
from rankscope.storage.manifest import RankSource
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.files.disk_space import Disk
from rankscope_sidecar.pacing import Pace
from rankscope_sidecar.summary.runner import Summarised, attach, summaries_of
from rankscope_sidecar.upload import UploadError
from rankscope_sidecar.upload.object_names import safe_name

_CONFIG = "profiler_config.json"
_PARSED = "ASCEND_PROFILER_OUTPUT/analyse.done"
# The first of the timelines is summarised, with the small files. If it is too large, the next one is.
_TIMELINES = ("trace_view.json", r"ascend_pytorch_profiler(_\d{1,7})?\.db", "step_trace_time.csv", "analysis.db")
_SMALL = re.compile(
    r"profiler_(info(_\d{1,7})?|metadata)\.json|ASCEND_PROFILER_OUTPUT/(communication(_matrix)?\.json|analysis\.db)"
)
_MAX_SMALL = _MAX_WARNINGS = 8
_RANK_FOLDER = re.compile(r".*_((\d{1,10})_\d{17}_ascend_pt)", re.ASCII)
_INFO = re.compile(r"profiler_info(?:_(\d{1,7}))?\.json", re.ASCII)
_POLL_SECONDS = 0.5
_QUIET_SECONDS = 3.0  # for the files that follow the last sign, and for a rank that is a little behind
_BYTES_PER_STEP = 100e6  # a guess, for a pod
_MAX_FILES = 2000  # so that the report fits in one message


def configuration(plan: Plan, options: dict[str, Any], output: str) -> dict[str, Any]:
    return {
        "activities": ["CPU", "NPU"],
        "prof_dir": output,
        "start_step": options.get("startStep") or -1,
        "active": plan.steps,
        "warmup": 1 if plan.warmup else 0,
        "analyse": options["parse"],
        "async_mode": options["parse"],  # or parsing would hold the step up
        "record_shapes": options["shapes"],
        "profile_memory": options["memory"],
        "with_stack": options["stacks"],
        "with_flops": options["flops"],
        "with_modules": options["modules"],
        "experimental_config": {
            "profiler_level": options["level"],
            "aic_metrics": options["aicMetrics"],
            "export_type": [options["exportType"]],
        },
    }


@dataclass
class _Rank:
    container: str
    place: str
    path: str  # of its folder, below the place
    name: str  # the folder's, without the host
    pid: int
    files: dict[str, untrusted.Version] = field(default_factory=dict)
    number: int | None = None
    collected: bool = False

    @property
    def parsed(self) -> bool:
        return _PARSED in self.files

    def __str__(self) -> str:
        return f"process {self.container}/{self.pid}" if self.number is None else f"rank {self.number}"


def _survey(folders: dict[str, str], run: str) -> tuple[list[_Rank], list[str]]:
    """The ranks that have begun, and the folders that cannot be read."""
    ranks: dict[tuple[str, str], _Rank] = {}
    closed = []
    for container, place in folders.items():
        tree = untrusted.tree(place, run)
        closed += tree.closed
        tops: list[str] = []
        with suppress(OSError), untrusted.opened(place, [run]) as descriptor:
            tops = os.listdir(descriptor)
        for top in tops:
            if found := _RANK_FOLDER.fullmatch(top):
                ranks[container, top] = _Rank(container, place, f"{run}/{top}", found[1], int(found[2]))
        for path, version in tree.files.items():
            top, _, name = path.removeprefix(f"{run}/").partition("/")
            if rank := ranks.get((container, top)):
                rank.files[name] = version
                if info := _INFO.fullmatch(name):
                    with suppress(ValueError, RecursionError):
                        json.loads(untrusted.read_text(place, path) or "")
                        rank.collected, rank.number = True, int(info[1]) if info[1] else None
    return [ranks[key] for key in sorted(ranks)], closed


def _trigger(place: str, config: dict[str, Any]) -> None:
    """Only an mtime in a later whole second than the last, and than the rank's start, is noticed."""
    last = time.time()
    with suppress(OSError):
        last = max(last, os.lstat(f"{place}/{_CONFIG}").st_mtime)
    untrusted.put(place, _CONFIG, json.dumps(config), mtime=int(last) + 1)


def _ask(capture: Capture, place: str, run: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(f"{place}/{run}")
    # torch_npu's files are closed to others. Under a set-group-ID folder they get the sidecar's group.
    with untrusted.opened(place, [run]) as descriptor:
        os.fchmod(descriptor, 0o2777)
    _trigger(place, configuration(capture.plan, capture.options, f"{place}/{run}"))


def _shortage(plan: Plan, folders: dict[str, str]) -> str | None:
    usage = min(map(shutil.disk_usage, folders.values()), key=lambda usage: usage.free)
    kept = sum(version.size for place in folders.values() for version in untrusted.tree(place).files.values())
    return Disk(usage.free, usage.total, kept, plan.storage_limit).shortage((plan.steps or 1) * _BYTES_PER_STEP)


async def _watched(folders: dict[str, str], pace: Pace, deadline: float) -> dict[str, str]:
    """The folders in which torch_npu has shown itself, by writing its default file. Earlier requests are lost."""
    while True:
        found = {container: place for container, place in folders.items() if os.path.lexists(f"{place}/{_CONFIG}")}
        if found or pace.ending or time.time() > deadline:
            return found
        await pace.wait(_POLL_SECONDS)


async def _follow(capture: Capture, folders: dict[str, str], run: str, pace: Pace) -> tuple[list[_Rank], list[str]]:
    options, end = capture.options, capture.start + capture.plan.seconds
    first_by = end if options.get("startStep") else min(end, capture.notes["asked"] + capture.plan.seconds / 5)
    parsed_by = None
    while True:
        ranks, closed = await asyncio.to_thread(_survey, folders, run)
        now = time.time()
        if pace.ending or closed or (not ranks and now > first_by):
            return ranks, closed
        everywhere = len({rank.container for rank in ranks}) == len(folders) or now > first_by
        if ranks and (now > end or (everywhere and all(rank.collected for rank in ranks))):
            pace.close_window()
            parsed_by = parsed_by or now + durations.seconds(options["parseTimeout"])
            done = [rank for rank in ranks if rank.collected]
            changed = max((version.changed for rank in done for version in rank.files.values()), default=0)
            parsed = not options["parse"] or all(rank.parsed for rank in done)
            if (parsed and now > changed + _QUIET_SECONDS) or now > parsed_by + _QUIET_SECONDS:
                return ranks, closed
        await pace.wait(_POLL_SECONDS)


async def _deliver(capture: Capture, ranks: list[_Rank], pace: Pace) -> list[Problem]:
    # What the viewers read goes first, for all ranks: the pod may be ending.
    files = [(rank, name) for rank in ranks for name in sorted(rank.files)]
    files.sort(key=lambda item: item[1].startswith(("PROF_", "FRAMEWORK/")))
    unreadable = []
    for rank, name in files[:_MAX_FILES]:
        try:
            with untrusted.open_regular(rank.place, f"{rank.path}/{name}") as file:
                stored = f"@ascend/{rank.name}/{safe_name(name)}"
                await capture.deliver(stored, file, container=rank.container, pid=rank.pid)
        except FileNotFoundError:
            continue  # parsing removes raw data that it has used
        except OSError:
            unreadable.append(name)
        except UploadError as error:
            detail = f"The ascend folder of {rank} was not uploaded: {clip(str(error), 300)}"
            return [Problem(Outcome.UPLOAD_FAILED, f"{detail} It stays at {rank.place}/{rank.path}.")]
        await pace.wait(0)
    problems = [_unreadable(unreadable)] if unreadable else []
    if len(files) > _MAX_FILES:
        detail = f"ascend left out {count(len(files) - _MAX_FILES, 'raw file')}, over a pod's {_MAX_FILES:,}."
        problems.append(Problem(Outcome.INCOMPLETE, f"{detail} Profile fewer steps."))
    return problems


async def _summary_of(capture: Capture, rank: _Rank) -> tuple[Summarised | None, str]:
    """Also why a richer file gave none, if one did not."""
    files = {name: untrusted.SharedFile(rank.place, f"{rank.path}/{name}") for name in sorted(rank.files)}
    small = {name.rpartition("/")[2]: files[name] for name in list(filter(_SMALL.fullmatch, files))[:_MAX_SMALL]}
    failure = ""
    for pattern in _TIMELINES:
        for name in [name for name in files if re.fullmatch(f"ASCEND_PROFILER_OUTPUT/{pattern}", name)][:1]:
            async with capture.heavy:
                found = await summaries_of(capture, partial(untrusted.open_regular, *files[name]), beside=small)
            if not isinstance(found, str) and len(found) == 1:
                return found[0], failure
            failure = (
                failure or f"{name.rpartition('/')[2]}: {found if isinstance(found, str) else 'it is not of one rank.'}"
            )
    return None, failure or "torch_npu left no timeline."


async def _deliver_summaries(capture: Capture, ranks: list[_Rank]) -> list[str]:
    """A file for each rank, by which the run is diagnosed again. Returns warnings."""
    made, warnings = {}, []
    for rank in ranks:
        found, failure = await _summary_of(capture, rank)
        if failure:
            warnings.append(f"The verdict {'uses a poorer file of' if found else 'lacks'} {rank}. {failure}")
        if found:
            name = f"{rank.container}-{rank.pid}{RANK_SUMMARY}"
            try:
                await capture.deliver_bytes(name, found.summary, container=rank.container, pid=rank.pid)
            except UploadError as error:
                return [f"The summaries of ascend's profile were not uploaded: {clip(str(error), 300)}"]
            made[name] = found
    return warnings[:_MAX_WARNINGS] + await attach(capture, made)


def _unreadable(paths: list[str]) -> Problem:
    detail = about_collectors.SIDECAR_MAY_NOT_READ(paths=clip(some(paths, 2), 300))
    return problem_of(Outcome.UNREADABLE, detail)


def _clear(folders: dict[str, str], run: str) -> list[str]:
    for place in folders.values():
        shutil.rmtree(f"{place}/{run}", ignore_errors=True)
    if kept := [place for place in folders.values() if os.path.lexists(f"{place}/{run}")]:
        return [
            f"ascend's files stay in {kept[0]}/{run}. Set runAsUser on the trainer, so the sidecar can delete them."
        ]
    return []


async def collect(capture: Capture) -> CollectorResult:
    plan, pace = capture.plan, Pace(capture)
    run = cleanup.stem(plan.run)
    if not (prepared := untrusted.listed_in(names.ASCEND_FOLDERS_VARIABLE)):
        cause = untrusted.why_unprepared(names.ASCEND_ANNOTATION)
        return capture.failed(Outcome.NOT_PREPARED, f"It is not set up for ascend. {cause}")
    await pace.until_start()
    if not (folders := await _watched(prepared, pace, capture.start + plan.seconds / 5)):
        detail = "ascend found no process that has imported torch_npu with PROF_CONFIG_PATH set."
        return capture.failed(Outcome.EMPTY, detail, about_collectors.RAISE_THE_DELAY())
    if "asked" not in capture.notes:
        if shortage := _shortage(plan, folders):
            return capture.failed(Outcome.NO_SPACE, f"ascend was not started. {shortage}")
        capture.notes["asked"] = time.time()
        capture.save()
        for place in folders.values():
            _ask(capture, place, run)

    ranks, closed = await _follow(capture, folders, run, pace)
    pace.close_window()
    if not ranks:
        for place in folders.values():
            _trigger(place, {"start_step": 0})  # or a job that steps later would profile itself for nobody
        _clear(folders, run)
        if pace.ending:
            return capture.failed(Outcome.POD_GONE, about_collectors.ENDED_BEFORE(event="ascend's first step"))
        detail = "No rank began ascend's profile: there was no optimizer step, or startStep has passed"
        return capture.failed(Outcome.EMPTY, f"{detail}, or torch_npu is as old as 2.5.1 and needs startStep.")

    whole = [rank for rank in ranks if rank.collected][:MAX_PROCESSES]
    problems = ([_unreadable(closed)] if closed else []) + await _deliver(capture, whole, pace)
    if (late := [rank for rank in ranks if not rank.collected]) and not closed:
        detail = f"ascend's {count(plan.steps or 1, 'step')} did not end in {some(late)}."
        fix = None if pace.ending else about_collectors.ASK_FOR_FEWER_STEPS()
        problems.append(problem_of(Outcome.POD_GONE if pace.ending else Outcome.TIMED_OUT, detail, fix))
    warnings: list[Text | str] = [*await _deliver_summaries(capture, [rank for rank in whole if rank.parsed])]
    unparsed = [rank for rank in whole if capture.options["parse"] and not rank.parsed]
    if unparsed:
        warnings.append(
            join(f"ascend's data of {some(unparsed)} is not parsed.", about_collectors.RAISE_PARSE_TIMEOUT())
        )
    if not problems and not unparsed:  # otherwise torch_npu may still be writing there
        warnings += await asyncio.to_thread(_clear, folders, run)
    trainers = [
        Trainer(rank.container, rank.pid, False, rank.number, None if rank.number is None else RankSource.TRACE)
        for rank in whole
    ]
    return CollectorResult(capture.collector, problems, trainers=trainers, **warning_fields(warnings))
