"""The tables about one rank: its breakdown, copies, matrix products, bandwidths and annotations."""

from collections.abc import Iterator

from rankscope.messages.wording import size
from rankscope.records.analysis import Rank
from rankscope.records.summary import Bandwidth, Collective, StepBreakdown
from rankscope.report.section import Section
from rankscope.report.units import duration, share
from rankscope.trace.collectives import bus_bytes

_WHY_IDLE = (  # in the order of Idle's fields
    "Idle: the host is outside any operator",
    "Idle: the host runs Python between operators",
    "Idle: the host is inside an operator, and the queue is empty",
    "Idle: the host loads data",
    "Idle: in and after a synchronisation",
    "Idle: in and after a copy of pageable memory",
    "Idle: in and after the allocator's calls",
    "Idle: short gaps between queued kernels",
    "Idle: waiting for an event, or for work that the trace lacks",
)
_DIRECTIONS = {"HtoD": "Host to GPU", "DtoH": "GPU to host", "DtoD": "GPU to GPU", "PtoP": "GPU to another GPU"}


def device_sections(rank: Rank) -> list[Section]:
    """The breakdown comes first. A table for which the trace has nothing is left out."""
    breakdown = rank.digest.breakdown
    has_steps = breakdown.steps if breakdown else rank.digest.steps
    whose = f"Rank {rank.number}, {'in a mean step' if has_steps else 'over its whole window'}."
    sections = [*(_of_breakdown(breakdown, whose) if breakdown else ()), _bandwidths(rank), _annotations(rank, whose)]
    return [section for section in sections if section.rows]


def _speed(moved: float, us: float) -> str:
    if not moved or not us:
        return "-"
    speed = moved / us / 1000
    return f"{speed:,.1f} GB/s" if speed >= 1 else f"{speed * 1000:,.1f} MB/s"


def _of_breakdown(breakdown: StepBreakdown, whose: str) -> Iterator[Section]:
    step = breakdown.step_us
    parts = [
        ("Kernels", breakdown.kernels_us),
        ("Copies that no kernel hides", breakdown.copies_us),
        ("Collectives that neither hides", breakdown.collectives_us),
        *sorted(zip(_WHY_IDLE, breakdown.idle.values, strict=True), key=lambda part: -part[1]),
        ("In all", step),
    ]
    yield Section(
        "The GPU's time",
        f"{whose} Each moment counts once. The GPU idles {share(breakdown.idle.total, step)} of the time.",
        ("Part", "Time", "Share"),
        [[name, duration(us, step), share(us, step)] for name, us in parts if us],
    )
    yield Section(
        "Copies",
        f"{whose} The time includes what kernels hide.",
        ("Direction", "Host memory", "Copies", "Size", "Time", "Speed"),
        [
            [
                _DIRECTIONS.get(one.direction, one.direction),
                one.memory or "-",
                f"{one.count:,g}",
                size(one.bytes) if one.bytes else "-",
                duration(one.us),
                _speed(one.bytes, one.us),
            ]
            for one in breakdown.copies
        ],
    )
    known = any(one.peak_tflops for one in breakdown.products)
    peak = f"The peak is the dense one of an {breakdown.gpu}." if known else "The peak of this GPU is not known."
    yield Section(
        "Matrix products",
        f"{whose} Those of aten::mm and its kin, over the time of their kernels. {peak}",
        ("Precision", "Time", "TFLOP/s", "Peak", "Share of the peak"),
        [
            [
                one.precision,
                duration(one.us),
                f"{(tflops := one.flop / one.us / 1e6):,.{1 if tflops >= 1 else 3}f}",
                f"{one.peak_tflops:,g}" if one.peak_tflops else "-",
                share(tflops, one.peak_tflops or 0),
            ]
            for one in breakdown.products
            if one.us
        ],
    )


def _bandwidth(one: Bandwidth) -> list[str]:
    whole = one.bytes * one.group_size if one.kind == "all_gather" else one.bytes
    needs_members = one.kind in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
    on_the_bus = bus_bytes(Collective(one.kind, "", "", one.group_size, one.bytes, 1, one.us))
    return [
        one.kind,
        f"{one.group_size:,}" if one.group_size else "-",
        size(one.bytes),
        duration(one.us),
        _speed(whole, one.us),
        _speed(on_the_bus, one.us) if one.group_size or not needs_members else "-",
    ]


def _bandwidths(rank: Rank) -> Section:
    return Section(
        "Bus bandwidth",
        f"Rank {rank.number}'s quickest call of each kind and size, which waited least for other ranks. The two "
        "bandwidths are those of nccl-tests, and the second needs the size of the group.",
        ("Kind", "Members", "Size", "Time", "Algorithm bandwidth", "Bus bandwidth"),
        list(map(_bandwidth, rank.digest.bandwidths)),
    )


def _annotations(rank: Rank, whose: str) -> Section:
    on_gpu = rank.digest.device is not None
    return Section(
        "Your annotations",
        f"{whose} The longest ranges of record_function, each with all that is inside it.",
        ("Name", "Calls", "On the host", *(["Launched on the GPU"] if on_gpu else [])),
        [
            [one.name, f"{one.count:,g}", duration(one.host_us), *([duration(one.device_us)] if on_gpu else [])]
            for one in rank.digest.annotations
        ],
    )
