"""Files that stand in for a container's memory cgroup, and follow the resident memory of real processes."""

import re
import threading
import time
from contextlib import suppress
from pathlib import Path

MIB = 1 << 20
# For the job to run. Only the place where the probe looks for the cgroup is changed.
LOOK_THERE = "sys.modules['_rankscope_probe.headroom'].measure.__defaults__ = ('/proc', {!r})"


def status_bytes(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


class Cgroup:
    def __init__(self, folder, pids, headroom_mib, version=2, settling_seconds=0):
        """The headroom is above the peak of the first `settling_seconds`."""
        self.folder, self._pids = folder, pids
        files = folder if version == 2 else folder / "memory"
        files.mkdir(parents=True)
        limit, usage = ("max", "current") if version == 2 else ("limit_in_bytes", "usage_in_bytes")
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets the peak so far
        time.sleep(settling_seconds)
        self.usual, self._usage = self.peak, files / f"memory.{usage}"
        self.limit = self.usual + headroom_mib * MIB
        (files / f"memory.{limit}").write_text(f"{self.limit}\n")
        self._write()
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._follow)

    @property
    def resident(self):
        return sum(status_bytes(pid, "VmRSS") for pid in self._pids)

    @property
    def peak(self):
        """As if all processes had been at their peak at once."""
        return sum(status_bytes(pid, "VmHWM") for pid in self._pids)

    def _write(self):
        (draft := self._usage.with_suffix(".new")).write_text(f"{self.resident}\n")
        draft.replace(self._usage)

    def _follow(self):
        with suppress(OSError, TypeError):  # the job has ended
            while not self._is_over.wait(0.05):
                self._write()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._thread.join()
