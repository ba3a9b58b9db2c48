"""How findings speak of causes and amounts."""

from rankscope.messages.wording import some
from rankscope.records.analysis import Cause
from rankscope.records.gpu import GpuId
from rankscope.records.summary import ASCEND, NSYS, XLA, Phases

_SMALLEST_PART = 0.02  # of a step, that its breakdown names

IN_CAUSE = {
    Cause.DATA_LOADING: "in data loading",
    Cause.COMPUTE: "in forward and backward computation",
    Cause.OPTIMIZER: "in the optimizer",
    Cause.HOST: "outside any operator",
    Cause.COMMUNICATION: "in collectives",
    Cause.UNKNOWN: "in no single phase",
}

PREFETCH_IN_JAX = (
    "Prepare batches ahead in other threads or processes, and put the next on the device while this one trains."
)

# For a straggler: the first thing to do, and what follows.
ADVICE = {
    Cause.DATA_LOADING: (
        "Check its share of the data, its path to storage, and the CPUs that its loader workers get.",
        "",
    ),
    Cause.COMPUTE: (
        "Compare its batch and sequence sizes with the others'.",
        "If they match, check its device for throttling or errors.",
    ),
    Cause.OPTIMIZER: (
        "Check whether it holds more optimizer state than the others, or offloads it to slower memory.",
        "",
    ),
    Cause.HOST: (
        "Look for Python that only this rank runs, such as logging or checkpoints, and for a starved CPU.",
        "Its stacks will show which.",
    ),
    Cause.UNKNOWN: (
        "It is slower throughout, as on a throttled or crowded node.",
        "Open its trace beside a healthy rank's.",
    ),
}


def on_its_device(cause: Cause, gpu: GpuId | None) -> str:
    """Why a rank is late, by the marks on its device."""
    return {
        Cause.DATA_LOADING: "its GPU idles while it waits for batches",
        Cause.HOST: "its GPU idles while its host works",
        Cause.OPTIMIZER: "its optimizer takes longer",
    }.get(cause, f"its {gpu or 'GPU'} takes longer over its kernels")


def by_cause(phases: Phases) -> dict[Cause, float]:
    return {
        Cause.DATA_LOADING: phases.data_loading,
        Cause.COMPUTE: phases.forward + phases.backward,
        Cause.OPTIMIZER: phases.optimizer,
        Cause.HOST: phases.host,
        Cause.COMMUNICATION: phases.collectives,
    }


def breakdown(phases: Phases, has_phases: bool = True) -> str:
    """Where a step goes, the largest part first."""
    names = IN_CAUSE | {Cause.COMPUTE: "computing"} | ({} if has_phases else {Cause.HOST: "idle"})
    parts = sorted(((us / (phases.total or 1), names[cause]) for cause, us in by_cause(phases).items()), reverse=True)
    told = ", ".join(f"{percent(share)} {name}" for share, name in parts if share >= _SMALLEST_PART)
    return f"a step takes {duration(phases.total)}: {told}"


def duration(us: float) -> str:
    """For a sentence, so with as few digits as tell the story. Tables use report.units."""
    if us >= 1e6:
        return f"{us / 1e6:.2f} s"
    return f"{us / 1000:.{0 if us >= 20_000 else 1}f} ms" if us >= 1000 else f"{us:.0f} us"


def ranks_named(numbers: list[int], more: int = 0) -> str:
    return f"{'rank' if len(numbers) + more == 1 else 'ranks'} {some(numbers, more=more)}"


def whereabouts(rank: int | None, pod: str | None, node: str | None, place: str = "") -> str:
    about = ", ".join(filter(None, [place, pod and f"pod {pod}", node and f"node {node}"]))
    return ("a trainer" if rank is None else f"rank {rank}") + (f" ({about})" if about else "")


def lasting(seconds: float) -> str:
    """For a part of a job's life."""
    for limit, size, unit in ((120, 1, "s"), (7200, 60, "min"), (48 * 3600, 3600, "h")):
        if seconds < limit:
            return f"{seconds / size:.{int(seconds / size < 9.95)}f} {unit}"
    return f"{seconds / 86400:.1f} days"


def percent(share: float, decimals: int = 0) -> str:
    return f"{share:.{decimals}%}"


def as_stored(share: float) -> float:
    """Three decimals, which give the same percentage as the finding's message has."""
    near = round(share, 3)
    return near if percent(near) == percent(share) else round(near + (0.001 if share > near else -0.001), 3)


def profiler_named(profiler: str) -> str:
    names = {"": "PyTorch's profiler", XLA: "XLA's profiler", NSYS: "Nsight Systems", ASCEND: "Ascend's profiler"}
    return names.get(profiler, profiler)
