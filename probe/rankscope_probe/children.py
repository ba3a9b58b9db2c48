"""The memory of the processes below a rank, such as its loader's workers.

A forked child's resident size counts every page that it shares with its parent, and does not change when it copies
one. Only a walk of its page tables tells those apart, and that takes milliseconds. So a child is taken to hold what it
had to itself at the last walk, plus what its resident size has gained since.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from time import thread_time

from . import headroom, usage

_MAX_CHILDREN = 64
_SHARE_OF_A_CORE = 5e-3  # for the walks, which hold no GIL, and soon become rare unless they find copies
_SAVED_SECONDS = 10.0  # of that budget
_COPIED_BYTES = 2 << 20
_REST_SECONDS, _LONGEST_REST_SECONDS = 2.0, 600.0
_PRIVATE = re.compile(r"^Private_Dirty:\s+(\d+)", re.MULTILINE)
_RANK = re.compile(r"(?:^|\0)(LOCAL_RANK|RANK)=(\d+)")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class _Child:
    def __init__(self, pid: int) -> None:
        # Lightning's rank 0 starts the other ranks, which tell of themselves.
        ranks = _RANK.findall(usage.read(f"{pid}/environ"))
        self.is_a_rank = any(os.environ.get(name, "0") != number for name, number in ranks)
        self.resident = self.shared = headroom.private_bytes(pid)
        self.walked_at = self.rest_seconds = 0.0
        self._faults = 0

    def walk(self, pid: int, now: float) -> None:
        """Each page that it copies is a fault, so without those there is nothing to find."""
        earlier, faults = self.shared, _page_faults(pid)
        if (faults - self._faults) * _PAGE_BYTES >= _COPIED_BYTES:
            self._faults = faults
            if private := _PRIVATE.search(usage.read(f"{pid}/smaps_rollup")):
                self.shared = max(0, headroom.private_bytes(pid) - (int(private[1]) << 10))
        has_copied = earlier - self.shared >= _COPIED_BYTES
        self.walked_at = now
        self.rest_seconds = 0 if has_copied else min(max(2 * self.rest_seconds, _REST_SECONDS), _LONGEST_REST_SECONDS)


class Children:
    def __init__(self) -> None:
        self._known: dict[int, _Child] = {}
        self._walk_after = 0.0

    def read(self, training_thread_id: int) -> tuple[int, int]:
        """The bytes that they hold between them, and the open files of the one that has most."""
        own, earlier, self._known = os.getpid(), self._known, {}
        pids = [pid for thread in {own, training_thread_id} for pid in usage.children_of(own, thread)]
        held = files = 0
        for pid in pids:
            if len(self._known) >= _MAX_CHILDREN:
                break
            child = self._known[pid] = earlier.get(pid) or _Child(pid)
            if not child.is_a_rank:
                child.resident = headroom.private_bytes(pid)
                held, files = held + max(0, child.resident - child.shared), max(files, open_files(pid))
                pids += usage.children_of(pid, pid)  # a fork server's
        return held, files

    def count_private_pages(self, now: float) -> None:
        """Of those that may have copied many, as far as the budget allows."""
        self._walk_after = max(self._walk_after, now - _SAVED_SECONDS)
        for pid, child in sorted(self._known.items(), key=lambda known: known[1].walked_at):
            if self._walk_after <= now and not child.is_a_rank and now >= child.walked_at + child.rest_seconds:
                began = thread_time()
                child.walk(pid, now)
                self._walk_after += (thread_time() - began) / _SHARE_OF_A_CORE


def _page_faults(pid: int) -> int:
    return sum(map(int, usage.read(f"{pid}/stat").rpartition(")")[2].split()[7:8]))


def open_files(pid: int) -> int:
    """From Linux 6.2 the folder's size is their number."""
    with suppress(OSError):
        return os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))
    return 0
