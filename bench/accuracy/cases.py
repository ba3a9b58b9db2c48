"""A case is a folder: the ranks' traces, the probes' evidence, and the truth about them."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from rankscope.trace.scan import XSPACE

NSYS_EXPORT = "ranks.sqlite"


class Answer(msgspec.Struct, frozen=True):
    """What the first finding must say."""

    type: str
    rank: int | None = None  # None if no one rank is at fault; the finding may then name any guilty one
    causes: tuple[str | None, ...] = (None,)  # any one of these
    reason: str | None = None
    function: str | None = None  # None if the fault is in no one function; then it is not judged
    guilty: tuple[int, ...] = ()  # the ranks that findings may name
    node: str | None = None  # None if no one node is at fault; then it is not judged
    may_lack_function: bool = False  # No stack shows whose kernels a GPU runs. Another function is still wrong.


class Truth(msgspec.Struct, frozen=True):
    workload: str
    fault: str = "healthy"
    size: float = 0  # as planted, as a share of the healthy step
    answer: Answer | None = None  # None for a healthy job
    seconds_with: float | None = None  # the mean step with the fault; for a healthy job, with a fault that does nothing
    seconds_without: float | None = None
    ranks_per_node: int | None = None
    control: str | None = None  # of a synthetic job: the folder, beside this one, of the same with no noise or fault

    @property
    def gain(self) -> float | None:
        return 1 - self.seconds_without / self.seconds_with if self.seconds_with and self.seconds_without else None


def node_name(number: int) -> str:
    return f"node-{number}"


def store_traces(folder: Path, traces: Iterable[bytes]) -> None:
    """They are in the order of the ranks. Kineto's are gzipped."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for rank, trace in enumerate(traces):
        (folder / f"rank-{rank}{'.xplane.pb' if XSPACE.match(trace) else '.json.gz'}").write_bytes(trace)


def store(folder: Path, truth: Truth, traces: Iterable[bytes], others: Mapping[str, bytes]) -> None:
    """The truth comes last, and marks the case as complete."""
    store_traces(folder, traces)
    for name, content in others.items():
        (folder / name).write_bytes(content)
    (folder / "truth.tmp").write_bytes(msgspec.json.format(msgspec.json.encode(truth)))
    (folder / "truth.tmp").replace(folder / "truth.json")


def is_stored(folder: Path) -> bool:
    return (folder / "truth.json").exists()


def stored_in(root: Path) -> list[Path]:
    return sorted(path.parent for path in root.rglob("truth.json"))


def truth_of(folder: Path) -> Truth:
    return msgspec.json.decode((folder / "truth.json").read_bytes(), type=Truth)


def traces_of(folder: Path) -> list[Path]:
    found = [*folder.glob("rank-*.json.gz"), *folder.glob("rank-*.xplane.pb")]
    return sorted(found, key=lambda path: int(path.name.partition(".")[0].removeprefix("rank-")))
