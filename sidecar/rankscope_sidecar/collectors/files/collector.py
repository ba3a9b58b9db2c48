"""What the job's own profiler writes into the shared folder. The files stay the job's: they are only read."""

import asyncio
import os
import time

import msgspec

from rankscope import durations, names
from rankscope.messages import about_collectors
from rankscope.messages.problems import problem_of, warning_fields
from rankscope.messages.text import Text, join
from rankscope.messages.wording import clip, count, some
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import MAX_PROCESSES, CollectorResult, Problem, Trainer
from rankscope.storage.manifest import RankSource
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.files import matching
from rankscope_sidecar.collectors.files.file_types import Inspection, has_writer, inspect
from rankscope_sidecar.files import untrusted
from rankscope_sidecar.pacing import Pace
from rankscope_sidecar.summary.runner import deliver_summaries
from rankscope_sidecar.upload import UploadError
from rankscope_sidecar.upload.object_names import safe_name

_POLL_SECONDS = 0.5


def _some(paths: list[str]) -> str:
    return clip(some((path.encode(errors="replace").decode() for path in sorted(paths)), 3), 300)


class _Delivery:
    def __init__(self, capture: Capture, container: str | None, place: str) -> None:
        self._capture, self._container, self._place = capture, container, place
        self._cut_off: dict[str, untrusted.Version] = {}
        self.handled: set[str] = set()
        self.unreadable: list[str] = []
        self.traces: dict[str, untrusted.SharedFile] = {}
        self.trainers: dict[int, Trainer] = {}

    def _pid(self, seen: Inspection) -> int | None:
        """Of the rank that wrote a trace. Two containers can use one PID, and then only the first is numbered."""
        if not seen.trace or seen.pid is None or len(self.trainers) >= MAX_PROCESSES:
            return None
        rank = seen.trace.rank
        source = None if rank is None else RankSource.TRACE
        trainer = Trainer(self._container or "", seen.pid, False, rank, source, seen.trace.world_size)
        return seen.pid if self.trainers.setdefault(seen.pid, trainer).rank == rank else None

    async def try_to_deliver(self, path: str, version: untrusted.Version, tree: untrusted.Tree) -> None:
        """Raises UploadError."""
        if self._cut_off.get(path) == version:
            return
        try:
            with untrusted.open_regular(self._place, path) as file:
                if untrusted.Version.of(os.fstat(file.fileno())) != version or has_writer(file):
                    return
                # Ascend's viewers want their own traces exactly as they are.
                alone = matching.unit(path) == path
                seen = await asyncio.to_thread(inspect, path, file) if alone else Inspection(whole=True)
                if not seen.whole:
                    self._cut_off[path] = version
                    return
                plain_trace = bool(seen.trace) and path.endswith(".json") and f"{path}.gz" not in tree.files
                gzip = plain_trace and self._capture.options["compress"]
                name = f"files/{safe_name(path)}{'.gz' if gzip else ''}"
                await self._capture.deliver(name, file, gzip=gzip, container=self._container, pid=self._pid(seen))
                changed = untrusted.Version.of(os.fstat(file.fileno())) != version
        except PermissionError:
            self.unreadable.append(path)
        except OSError:
            return  # it was removed or replaced; the next look tells which
        else:
            *earlier, upload = self._capture.uploads
            kept = [item for item in earlier if item.name != name]
            self._capture.uploads[:] = [*kept, msgspec.structs.replace(upload, damaged=changed)]
            if changed:
                return
            if seen.trace:
                self.traces[name] = untrusted.SharedFile(self._place, path)
        self.handled.add(path)


async def _watch(
    capture: Capture, place: str, delivery: _Delivery, pace: Pace
) -> tuple[list[Problem], list[Text | str]]:
    options = capture.options
    settle, since = durations.seconds(options["settle"]), capture.start if options["onlyNew"] else 0
    end = capture.start + capture.plan.timed_seconds
    deadline = end + durations.seconds(options["timeout"])
    chosen: dict[str, None] = {}
    first_seen, skipped = None, 0
    await pace.until_start()
    while True:
        tree = await asyncio.to_thread(untrusted.tree, place)
        now, ending, changes = time.time(), pace.ending, matching.last_changes(tree.files)
        matches = await asyncio.to_thread(matching.wanted, changes, options["globs"], since)
        first_seen = first_seen or (now if matches else None)
        # A profiler on a schedule never stops. So the choice closes with the window, or just after the first files.
        is_open = first_seen is None or now < max(end, first_seen + settle)
        units = set(map(matching.unit, chosen))
        new = [path for path in matches if path not in chosen and (is_open or matching.unit(path) in units)]
        room = options["maxFiles"] - len(chosen)
        chosen |= dict.fromkeys(new[:room])
        skipped = max(skipped, len(new) - room)
        if now >= end:
            pace.close_window()
        for path in chosen:
            if path in tree.files and path not in delivery.handled and (ending or now >= changes[path] + settle):
                await delivery.try_to_deliver(path, tree.files[path], tree)
                await pace.wait(0)
        waiting = [path for path in matches if path in chosen and path not in delivery.handled]
        if ending or now >= deadline or not (is_open or waiting):
            break
        await pace.wait(_POLL_SECONDS)

    problems, warnings = [], list[Text | str]()
    if delivery.unreadable or (tree.closed and not chosen):
        problems.append(Problem(Outcome.UNREADABLE, f"files may not read {_some(delivery.unreadable or tree.closed)}."))
    elif tree.closed:
        warnings.append(f"files may not look into {_some(tree.closed)}. Set runAsUser on the trainer.")
    if waiting:
        detail = f"files left out {_some(waiting)}: still being written, or cut off."
        fix = None if ending else about_collectors.RAISE_FILES_TIMEOUT()
        problems.append(problem_of(Outcome.POD_GONE if ending else Outcome.TIMED_OUT, detail, fix))
    if not chosen and not problems:
        detail = (
            f"files found {count(len(tree.files), 'file')} in {place}, and none to take for {_some(options['globs'])}."
        )
        problems.append(Problem(Outcome.EMPTY, f"{detail} Point the job's profiler at ${names.OUTPUT_DIR_VARIABLE}."))
    if skipped:
        warnings.append(join(f"files left out {count(skipped, 'file')}.", about_collectors.RAISE_MAX_FILES()))
    if tree.cut_short:
        warnings.append(
            f"files did not look at all of {place}, which is too large or too deep. Keep only profiles there."
        )
    return problems, warnings


async def collect(capture: Capture) -> CollectorResult:
    folders = untrusted.listed_in(names.OUTPUT_FOLDERS_VARIABLE)
    if not folders:
        detail = "It has no shared folder for files, as an older webhook admitted it."
        return capture.failed(Outcome.NOT_PREPARED, detail)
    container, place = next(iter(folders.items()))
    delivery, pace = _Delivery(capture, container if len(folders) == 1 else None, place), Pace(capture)
    try:
        problems, warnings = await _watch(capture, place, delivery, pace)
    except UploadError as error:
        detail = f"files could not upload: {clip(str(error), 300)} The job's files stay in {place}."
        problems, warnings = [Problem(Outcome.UPLOAD_FAILED, detail)], []
    pace.close_window()
    warnings += await deliver_summaries(capture, delivery.traces)
    return CollectorResult(
        capture.collector, problems, trainers=list(delivery.trainers.values()), **warning_fields(warnings)
    )
