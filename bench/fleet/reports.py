"""What a simulated pod delivers: after a capture, in a hang and in a crash."""

import asyncio
import random
import signal
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import msgspec

from bench.fleet import trainers
from rankscope.records import hang_state
from rankscope.records.frame import Frame, Place
from rankscope.records.hang_state import Call, GroupState, RankState
from rankscope.records.protocol import SUMMARY_COLLECTOR, CollectorResult, Plan, PodReport, Trainer, Upload, trace_name
from rankscope.records.pulses import Ending
from rankscope.storage.location import POD_SUMMARIES

_BODY, _SHA256 = bytes(1024), "0" * 64
_LIBRARY = "/opt/conda/lib/python3.11/site-packages"
_OUTER = [Frame(f"call_{depth}", f"{_LIBRARY}/framework/engine/layer_{depth}.py", 100 + depth) for depth in range(27)]
_IN_THE_STEP = Frame("train_step", "/app/train.py", 184)
WAITS = [*_OUTER, _IN_THE_STEP, Frame("all_reduce", f"{_LIBRARY}/torch/distributed/distributed_c10d.py", 2811)]
READS = [*_OUTER, _IN_THE_STEP, Frame("read_shard", "/app/data.py", 54)]


class Bucket:
    """Two cores cannot upload so many files. One is uploaded, and the others are copies of it in MinIO's own folder."""

    def __init__(self, folder: Path) -> None:
        self.pods = 0  # that the latest run has asked
        self._folder = folder
        self._stored: bytes | None = None
        self._first = asyncio.Lock()

    async def store(self, plan: Plan, report: PodReport) -> None:
        grant = plan.grants[plan.report_name]
        own = (self._folder / urlsplit(grant.url).path.lstrip("/")).parent
        async with self._first:
            if self._stored is None:
                async with aiohttp.request("PUT", grant.url, data=_BODY, headers=grant.headers, raise_for_status=True):
                    self._stored = (own / plan.report_name / "xl.meta").read_bytes()
        for name in (plan.report_name, *(upload.name for upload in report.uploads)):
            (own / name).mkdir(parents=True, exist_ok=True)
            (own / name / "xl.meta").write_bytes(self._stored)


def _upload(name: str, collector: str, **about) -> Upload:
    return Upload(name, collector, len(_BODY), _SHA256, **about)


def _trainers(ranks: range, size: int) -> list[Trainer]:
    return [Trainer("trainer", pid, False, rank, "environment", size) for pid, rank in enumerate(ranks, 2)]


def of_traces(plan: Plan, ranks: range, size: int, slow_rank: int) -> PodReport:
    uploads = [_upload(POD_SUMMARIES, SUMMARY_COLLECTOR)]
    for pid, rank in enumerate(ranks, 2):
        _, digest = trainers.summary_and_digest(rank % trainers.VARIANTS, rank == slow_rank)
        uploads.append(_upload(trace_name("trainer", pid), "torch", container="trainer", pid=pid, digest=digest))
    return PodReport(plan.run, [CollectorResult("torch", trainers=_trainers(ranks, size))], uploads)


def _state(rank: int, ranks: range, size: int, stuck_rank: int, seconds: float) -> RankState:
    """Its pod is a tensor-parallel group, in which the stuck rank's peers wait. All others wait for theirs in turn."""
    is_stuck, is_held = rank == stuck_rank, stuck_rank in ranks

    tensor, data = f"tp{ranks.start}", f"dp{rank % len(ranks)}"
    groups = [
        GroupState("0", "default_pg", [(0, size, 1)], 12),
        GroupState(
            tensor, "tp", [(ranks.start, ranks.stop, 1)], 900 - is_stuck, 900 if is_held and not is_stuck else None
        ),
        GroupState(data, "dp", [(rank % len(ranks), size, len(ranks))], 400 - is_held, None if is_held else 400),
    ]
    call = Call(tensor, "all_reduce", 900 - is_stuck, not is_stuck) if is_held else Call(data, "all_reduce", 400)
    stack = READS if is_stuck else WAITS
    line = stack[-1] if is_stuck else _IN_THE_STEP
    place = Place(line.function, line.file, line.line, "other", 1)
    about = {"step": 1000, "still_seconds": seconds, "step_seconds": 0.5}
    return RankState(rank, size, True, groups, call, stack, place, is_waiting=not is_stuck, **about)


def of_a_hang(plan: Plan, ranks: range, size: int, stuck_rank: int, seconds: float) -> PodReport:
    data = msgspec.json.encode([_state(rank, ranks, size, stuck_rank, seconds) for rank in ranks]).decode()
    pids = range(2, len(ranks) + 2)
    uploads = [_upload(f"trainer-{pid}.stacks.json", hang_state.KEY, container="trainer", pid=pid) for pid in pids]
    return PodReport(plan.run, [CollectorResult(hang_state.KEY, trainers=_trainers(ranks, size), data=data)], uploads)


def endings(ranks: range, killed_rank: int, born: float, at: float) -> list[Ending]:
    """One rank is killed, and all others die of it."""
    error = {"exception": "DistBackendError", "message": "NCCL error: remote process exited", "stack": WAITS}
    return [
        Ending(at, "trainer", pid, rank, was_killed=True, exit_code=-signal.SIGKILL, born=born)
        if rank == killed_rank
        else Ending(at + random.uniform(0.1, 1), "trainer", pid, rank, exit_code=1, born=born, **error)
        for pid, rank in enumerate(ranks, 2)
    ]
