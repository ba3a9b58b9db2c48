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
_DIRECTIONS = {"HtoD": "Host to {0}", "DtoH": "{0} to host", "DtoD": "{0} to {0}", "PtoP": "{0} to another {0}"}


def device_sections(rank: Rank) -> list[Section]:
    """The breakdown comes first. A table for which the trace has nothing is left out."""
    breakdown = rank.digest.breakdown
    has_steps = breakdown.steps if breakdown else rank.digest.steps
    device = f"'s {platform.busiest}" if (platform := rank.digest.platform) and platform.busiest else ""
    whose = f"Rank {rank.number}{device}, {'in a mean step' if has_steps else 'over its whole window'}."
    sections = [
        *(_of_breakdown(breakdown, whose, rank.digest.device_word) if breakdown else ()),
        _bandwidths(rank),
        _annotations(rank, whose),
    ]
    return [section for section in sections if section.rows]


def _speed(moved: float, us: float) -> str:
    if not moved or not us:
        return "-"
    speed = moved / us / 1000
    return f"{speed:,.1f} GB/s" if speed >= 1 else f"{speed * 1000:,.1f} MB/s"


def _of_breakdown(breakdown: StepBreakdown, whose: str, device: str) -> Iterator[Section]:
    step = breakdown.step_us
    parts = [
        ("Kernels", breakdown.kernels_us),
        ("Copies that no kernel hides", breakdown.copies_us),
        ("Collectives that neither hides", breakdown.collectives_us),
        *sorted(zip(_WHY_IDLE, breakdown.idle.values, strict=True), key=lambda part: -part[1]),
        ("In all", step),
    ]
    yield Section(
        f"The {device}'s time",
        f"{whose} Each moment counts once. The {device} idles {share(breakdown.idle.total, step)} of the time.",
        ("Part", "Time", "Share"),
        [[name, duration(us, step), share(us, step)] for name, us in parts if us],
    )
    yield Section(
        "Copies",
        f"{whose} The time includes what kernels hide.",
        ("Direction", "Host memory", "Copies", "Size", "Time", "Speed"),
        [
            [
                _DIRECTIONS.get(copies.direction, "{1}").format(device, copies.direction),
                copies.memory or "-",
                f"{copies.count:,g}",
                size(copies.bytes) if copies.bytes else "-",
                duration(copies.us),
                _speed(copies.bytes, copies.us),
            ]
            for copies in breakdown.copies
        ],
    )
    known = any(products.peak_tflops for products in breakdown.products)
    peak = f"The peak is the dense one of an {breakdown.gpu}." if known else "The peak of this GPU is not known."
    yield Section(
        "Matrix products",
        f"{whose} Those of aten::mm and its kin, over the time of their kernels. {peak}",
        ("Precision", "Time", "TFLOP/s", "Peak", "Share of the peak"),
        [
            [
                products.precision,
                duration(products.us),
                f"{(tflops := products.flop / products.us / 1e6):,.{1 if tflops >= 1 else 3}f}",
                f"{products.peak_tflops:,g}" if products.peak_tflops else "-",
                share(tflops, products.peak_tflops or 0),
            ]
            for products in breakdown.products
            if products.us
        ],
    )


def _bandwidth(bandwidth: Bandwidth) -> list[str]:
    whole = bandwidth.bytes * bandwidth.group_size if bandwidth.kind == "all_gather" else bandwidth.bytes
    needs_members = bandwidth.kind in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
    on_the_bus = bus_bytes(Collective(bandwidth.kind, "", "", bandwidth.group_size, bandwidth.bytes, 1, bandwidth.us))
    return [
        bandwidth.kind,
        f"{bandwidth.group_size:,}" if bandwidth.group_size else "-",
        size(bandwidth.bytes),
        duration(bandwidth.us),
        _speed(whole, bandwidth.us),
        _speed(on_the_bus, bandwidth.us) if bandwidth.group_size or not needs_members else "-",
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
    on_gpu = any(annotation.device_us for annotation in rank.digest.annotations)
    return Section(
        "Your annotations",
        f"{whose} The longest ranges that the job has named, each with all that is inside it.",
        ("Name", "Calls", "On the host", *([f"Launched on the {rank.digest.device_word}"] if on_gpu else [])),
        [
            [
                annotation.name,
                f"{annotation.count:,g}",
                duration(annotation.host_us),
                *([duration(annotation.device_us)] if on_gpu else []),
            ]
            for annotation in rank.digest.annotations
        ],
    )
