"""torch_npu's profiler. A rank is a folder, whose richest file is read with the small ones beside it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from rankscope.records.summary import Summary
from rankscope.trace.readers import compression
from rankscope.trace.readers.ascend import communication, database, layout, step_times, trace_view
from rankscope.trace.readers.ascend.identity import identity_of
from rankscope.trace.readers.ascend.small_files import as_text
from rankscope.trace.readers.format import ALONE, Beside, MergedTrace, RankEvents, TraceError, TraceFormat
from rankscope.trace.readers.sqlite import MAGIC, opened

_TABLES = re.compile(rb"COMPUTE_TASK_INFO|PYTORCH_API|NPU_INFO|StepTraceTime|CommAnalyzerTime")
# torch_npu writes times as strings, and an operator's category after them. Without the host, CANN's events come first.
_TRACE_VIEW = re.compile(
    r'"ts":\s*"[\d.]+",\s*"dur":[^,]+,\s*"cat":\s*"(cpu_op|enqueue|dequeue|python_function)"'
    r'|"dur":[^,]+,\s*"cat":\s*"cpu_op",\s*"args":\s*\{\s*"Sequence number"'
    r'|"cat":\s*"cpu_op",[^{}]*"ts":\s*"\d'
    r'|"name":\s*"(Ascend Hardware|CANN|Overlap Analysis)"'
)
_OF_CANN = re.compile(r"msprof_.*\.db")  # the same tables, without torch's
_STEP_TIMES = re.compile(r"Communication[\W_]{1,2}Not[ _]Overlapped", re.IGNORECASE)
_COMMUNICATION = re.compile(r'\{\s*"step\d*":\s*\{\s*"(p2p|collective)"')
_INFO = re.compile(r'\{\s*"config":\s*\{\s*"common_config"')


class Ascend(TraceFormat):
    suffixes: tuple[str, ...] = ()

    def is_named(self, name: str) -> bool:
        return layout.part_of(name) is not None or bool(_OF_CANN.fullmatch(name))

    def stands_for(self, path: Path) -> Iterable[Path]:
        return layout.stood_for(path)

    def files_beside(self, path: Path) -> Iterable[Path]:
        return layout.read_with(path)

    def matches(self, head: bytes) -> bool:
        if head.startswith(MAGIC):
            return bool(_TABLES.search(head))
        text = as_text(head).lstrip()
        if '"schemaVersion"' in text:  # Kineto's, even if another tool has saved it in torch_npu's style
            return False
        if text.startswith(("[", "{")):
            return bool(_TRACE_VIEW.search(text) or _COMMUNICATION.match(text) or _INFO.match(text))
        return bool(_STEP_TIMES.search(text))

    def read(self, file: BinaryIO) -> Iterator[RankEvents]:
        return (rank for rank in self.read_with(file, ALONE) if isinstance(rank, RankEvents))

    def read_with(self, file: BinaryIO, beside: Beside) -> Iterator[RankEvents | Summary]:
        head, damage = compression.head_of(file), list[str]()
        text, identity = as_text(head).lstrip(), identity_of(beside, damage)
        if _INFO.match(text):
            raise TraceError(
                "is of an Ascend profile that has not been parsed. Run torch_npu.profiler.profiler.analyse on its "
                "folder where CANN is installed."
            )
        if _COMMUNICATION.match(text):
            if '"Total Op Info@' in text:
                raise MergedTrace("is merged from several ranks. Name the ranks' own folders.")
            raise TraceError("has an Ascend rank's collectives, but no steps. Put its step_trace_time.csv beside it.")
        traffic = communication.beside(beside, damage)
        if head.startswith(MAGIC):
            with opened(file) as tables:
                if step_times.TABLE in tables:
                    rows, traffic = step_times.in_database(tables), communication.in_database(tables)
                    yield step_times.summary(rows, traffic, identity, damage)
                else:
                    yield database.read(tables, traffic, identity, damage)
        elif text.startswith(("[", "{")):
            yield trace_view.read(file, traffic, identity, damage)
        else:
            yield step_times.summary(step_times.in_csv(file), traffic, identity, damage)
