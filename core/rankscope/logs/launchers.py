"""What launchers, Slurm and NCCL's watchdog write of the ends of ranks."""

import re
import signal
from dataclasses import dataclass, field
from datetime import datetime

# These words rule out nearly every line at once.
_OF_INTEREST = re.compile(
    r"  : |error: |Root Cause|terminated|atchdog|mpirun|prterun|CANCELLED|oom.kill|Process name|Exit code|launch\.py:"
)
_OF_TORCHRUN = re.compile(r"\b(time|host|rank|exitcode) +: (\S+)(?: \(local_rank: (\d{1,6})\))?")
_OF_SRUN = re.compile(r"srun: error: (\S+): tasks? ([\d,-]{1,200}): (.+)")
_OF_MPIRUN = re.compile(
    r"process rank (?P<rank>\d{1,6}) with PID \d+ on node (?P<node>\S+) exited on signal (?P<signal>\d+)"
)
_OF_MPIRUN_S_EXIT = re.compile(r"Process name: +\[.*,(?P<rank>\d{1,6})\]|Exit code: +(?P<code>\d{1,3})")
_OF_LIGHTNING = re.compile(
    r"\[rank: (?P<rank>\d{1,6})\] Child process with PID \d+ terminated with code (?P<code>-?\d{1,3})"
)
_OF_SPAWN = re.compile(
    r"process (?P<rank>\d{1,6}) terminated with (?:signal (?P<name>SIG\w+)|exit code (?P<code>\d{1,3}))"
)
_OF_DEEPSPEED = re.compile(r"\] dist_world_size=(?P<size>\d{1,5})$|\] exits with return code = (?P<code>-?\d{1,3})$")
_OF_THE_WATCHDOG = re.compile(
    r"(?:\[rank(\d{1,6})\]:|\[Rank (\d{1,6})\]).*?"
    r"(Watchdog caught collective operation timeout.*|(?<=watchdog thread terminated with exception: ).*)"
)
_CANCELLED = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON (\S+) CANCELLED AT \S+(?: DUE TO (.+?))? \*\*\*", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"Detected \d+ oom.kill event")
_BY_DESCRIPTION = {signal.strsignal(number): -number for number in signal.Signals} | {"Out Of Memory": -signal.SIGKILL}
_MAX_TASKS = 1 << 16


@dataclass
class Exit:
    rank: int
    code: int  # or minus the number of a signal
    line: int
    node: str | None = None
    local_rank: int | None = None
    is_first: bool = False  # on its node, by its launcher's word


@dataclass(frozen=True)
class Abort:
    """NCCL's watchdog ends a rank from a thread of its own, so there is no traceback."""

    rank: int
    message: str
    line: int


@dataclass
class LauncherWords:
    """Give it each line in turn."""

    exits: list[Exit] = field(default_factory=list)
    tasks: list[Exit] = field(default_factory=list)  # srun's, which are ranks unless they are launchers
    world_size: int = 0
    # DeepSpeed's code, with its line. The command beside it is always the last rank's, whichever has failed.
    unnamed_exit: tuple[int, int] | None = None
    aborts: dict[int, Abort] = field(default_factory=dict)
    cancelled: tuple[str, str] | None = None  # on which node, and why
    is_out_of_memory: bool = False
    failed_at: float | None = None
    _entry: dict[str, str] = field(default_factory=dict)
    _is_root_cause: bool = False

    def read(self, text: str, number: int) -> None:
        if not _OF_INTEREST.search(text):
            return
        self._is_root_cause |= "Root Cause (first observed failure)" in text
        self.is_out_of_memory |= bool(_OUT_OF_MEMORY.search(text))
        if found := _OF_TORCHRUN.search(text):
            self._add_to_the_entry(found, number)
        elif found := _OF_SRUN.search(text):
            self._add_tasks(found, number)
        elif found := _OF_MPIRUN.search(text) or _OF_LIGHTNING.search(text) or _OF_SPAWN.search(text):
            said = found.groupdict()
            code = int(said.get("code") or 0) or -int(said.get("signal") or getattr(signal, said.get("name") or "", 0))
            self.exits.append(Exit(int(said["rank"]), code, number, said.get("node"), is_first=True))
        elif found := _OF_MPIRUN_S_EXIT.search(text):
            if found["code"] and (process := self._entry.pop("process", None)):
                self.exits.append(Exit(int(process), int(found["code"]), number, is_first=True))
            elif found["rank"]:
                self._entry["process"] = found["rank"]
        elif found := _OF_DEEPSPEED.search(text):
            if found["size"]:
                self.world_size = int(found["size"])
            else:
                self.unnamed_exit = self.unnamed_exit or (int(found["code"]), number)
        elif found := _OF_THE_WATCHDOG.search(text):
            rank = int(found[1] or found[2])  # the second is its number in that group
            if found[1] or not self.aborts or ("[rank" not in text and "what():" not in text):
                self.aborts.setdefault(rank, Abort(rank, found[3], number))
        elif (found := _CANCELLED.search(text)) and not (self.cancelled and self.cancelled[1]):
            self.cancelled = found[1], found[2] or ""

    def _add_to_the_entry(self, found: re.Match[str], number: int) -> None:
        """torchrun's summary has a line for each field of a failed rank."""
        entry = self._entry
        entry[found[1]] = found[2]
        if found[3]:
            entry["local_rank"] = found[3]
        if found[1] != "exitcode":
            return
        try:
            at = datetime.strptime(entry["time"], "%Y-%m-%d_%H:%M:%S").timestamp()
            rank, code, local_rank = int(entry["rank"]), int(found[2]), int(entry["local_rank"])
        except (KeyError, ValueError):  # another program's lines, or two launchers' at once
            return
        finally:
            self._entry = {}
        self.exits.append(Exit(rank, code, number, entry.get("host"), local_rank, self._is_root_cause))
        self.failed_at, self._is_root_cause = min(at, self.failed_at or at), False

    def _add_tasks(self, found: re.Match[str], number: int) -> None:
        how = found[3].removesuffix(" (core dumped)").strip()
        self.is_out_of_memory |= how == "Out Of Memory"
        exited = re.fullmatch(r"Exited with exit code (\d{1,3})", how)
        if code := int(exited[1]) if exited else _BY_DESCRIPTION.get(how):
            for first, last in re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", found[2]):
                tasks = range(int(first), int(last or first) + 1)[: _MAX_TASKS - len(self.tasks)]
                self.tasks += (Exit(task, code, number, found[1]) for task in tasks)
