"""Even the rank that is last in a step spends much of it in collectives."""

from collections.abc import Iterator

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis import lines
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import Owner, Part, StepLedger
from rankscope.diagnosis.lines import Line
from rankscope.diagnosis.links import bandwidth
from rankscope.diagnosis.timings import Timings
from rankscope.messages.phrases import duration
from rankscope.messages.wording import size
from rankscope.records.analysis import Cause, Finding, FindingType, Rank

_OWNER = Owner(FindingType.COMMUNICATION_BOUND, Cause.COMMUNICATION)


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if timings := evidence.timings:
        yield from list(_at_a_line(evidence, timings, ledger)) or _of_all_collectives(timings, ledger)


def _sampled_call(timings: Timings) -> tuple[Line, float] | None:
    """With the most that it can take of a step."""
    samples = timings.samples_of(timings.ranks)
    shared = lines.shared(samples, Cause.COMMUNICATION, thresholds.COMMUNICATION_AT_A_LINE)
    if not (line := next((line for line in shared if not line.has_a_reason), None)):
        return None
    return line, min(line.place.share, thresholds.WAIT_SLACK * min(lines.shares_at(samples, line)))


def _queued_call(evidence: Evidence, timings: Timings) -> tuple[Line, float] | None:
    """On a GPU the probe knows each call's line and size, and the trace how long the kernels of that size take."""
    digest, figures = timings.pacer.digest, evidence.probes.get(timings.pacer.number)
    if not (figures and figures.device and figures.device.own_collectives):
        return None
    shares = {
        place: sum(call.us for call in digest.collectives if call.bytes == size)
        / max(1, digest.steps)
        / timings.step_us
        for size, place in figures.device.own_collectives.items()
    }
    place = max(shares, key=shares.__getitem__)
    return Line(replace(place, share=min(1.0, shares[place]))), shares[place]


def _at_a_line(evidence: Evidence, timings: Timings, ledger: StepLedger) -> Iterator[Finding]:
    """A blocking collective that the job calls itself, and that is slow even for the rank that comes last."""
    if timings.some_unseen or not (call := _queued_call(evidence, timings) or _sampled_call(timings)):
        return
    exposed, step = ledger.free_us(Part.COMMUNICATION), timings.step_us
    line, share = call[0], min(exposed / step, call[1])
    is_worth_it = share >= max(thresholds.COMMUNICATION_AT_A_LINE, exposed / step / 3)
    if is_worth_it and (cost := ledger.claim(_OWNER, {Part.COMMUNICATION: share * step})):
        finding = Finding(
            FindingType.COMMUNICATION_BOUND,
            f"a blocking collective takes {cost} of each step",
            f"Even the rank that is last in a step spends {duration(exposed)} of it in collectives.",
            "Send less or less often, merge small calls into one, or pass async_op=True and wait for the result later.",
            cost.share,
            Cause.COMMUNICATION,
        )
        yield lines.explained(finding, line)


def _least_share(pacer: Rank) -> float:
    if pacer.digest.device is None:
        return thresholds.COMMUNICATION_ON_CPUS
    breakdown = pacer.digest.breakdown
    computes_little = breakdown and breakdown.kernels_us < thresholds.COMPUTES_LITTLE * breakdown.step_us
    return thresholds.COMMUNICATION_ON_GPUS / (2 if computes_little else 1)


def _of_all_collectives(timings: Timings, ledger: StepLedger) -> Iterator[Finding]:
    pacer, exposed, step = timings.pacer, ledger.free_us(Part.COMMUNICATION), timings.step_us
    if exposed < _least_share(pacer) * step:
        return
    links = timings.links_by_rank.get(pacer.number, [])
    who = "the rank that is last in a step" if len(timings.ranks) > 1 else f"rank {pacer.number}"
    evidence = f"Of a {duration(step)} step, {who} spends {duration(exposed)} in collectives, with nothing to compute."
    transfers = sum(link.transfer_us for link in links)
    is_a_bubble = (
        len(timings.peer_sets) > 1 and timings.is_pipelined and pacer.digest.series and transfers < exposed / 2
    )
    if not (cost := ledger.claim(_OWNER, {Part.COMMUNICATION: exposed - transfers if is_a_bubble else exposed})):
        return
    if is_a_bubble:
        yield Finding(
            FindingType.COMMUNICATION_BOUND,
            f"the pipeline's stages wait for one another {cost} of each step",
            f"{evidence} Most of that is in sends and receives, as the pipeline fills and drains.",
            "Use more micro-batches, or an interleaved schedule, to shrink the pipeline's bubble.",
            cost.share,
            Cause.COMMUNICATION,
        )
        return
    if calls := pacer.digest.collectives:
        kind = max(
            (collective.kind for collective in calls),
            key=lambda kind: sum(collective.us for collective in calls if collective.kind == kind),
        )
        most = max(collective.bytes for collective in calls if collective.kind == kind)
        up_to = "up to " if sum(collective.kind == kind for collective in calls) > 1 else ""
        evidence += f" The longest is {kind}" + (f" of {up_to}{size(most)}." if most else ".")
    if links and links[0].size and links[0].is_whole and links[0].bus_bytes and links[0].transfer_us:
        speed = bandwidth(links[0].bus_bytes, links[0].transfer_us)
        evidence += f" With the waiting taken out, the bus bandwidth of {links[0]} is {speed}."
    caveat = ", unless that is waiting for a rank that was not captured" if timings.some_unseen else ""
    how = " (NCCL_DEBUG=INFO)" if pacer.digest.device_word == "GPU" else ""
    less = "a sharding that moves less" if pacer.digest.is_of_xla else "gradient accumulation under no_sync"
    advice = [
        *(["Capture the whole job, to see whom it waits for."] if timings.some_unseen else ()),
        *(["Use more micro-batches, to shrink the pipeline's bubble."] if timings.is_pipelined else ()),
        f"Check that the fast network is used{how}, and do more work between collectives: larger batches, or {less}.",
    ]
    yield Finding(
        FindingType.COMMUNICATION_BOUND,
        f"collectives that computation does not hide take {cost} of each step{caveat}",
        evidence,
        advice[0],
        cost.share,
        Cause.COMMUNICATION,
        further=" ".join(advice[1:]),
    )
