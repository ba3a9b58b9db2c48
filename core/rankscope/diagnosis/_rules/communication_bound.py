"""Even the rank that is last in a step spends much of it in collectives."""

from collections.abc import Iterator

from rankscope.diagnosis import _budget, _slow_links
from rankscope.diagnosis._evidence import Evidence, Statement, Timings
from rankscope.diagnosis._links import bandwidth
from rankscope.diagnosis.model import Cause, Finding, FindingType
from rankscope.diagnosis.phrases import duration, percent
from rankscope.wording import size

COMMUNICATION_SHARE_ON_GPUS = 0.30
COMMUNICATION_SHARE_ON_CPUS = 0.50  # there, waiting for a core looks like waiting for the network


def find(evidence: Evidence) -> Iterator[Statement]:
    if evidence.timings:
        yield from findings(evidence.timings)


def findings(timings: Timings) -> Iterator[Finding]:
    lineup, step = timings.lineup, timings.step_us
    least = (COMMUNICATION_SHARE_ON_CPUS if timings.profile.on_cpus else COMMUNICATION_SHARE_ON_GPUS) * step
    # Any other rank's time in collectives includes waiting for the last.
    pacer = min(timings.ranks, key=lambda rank: timings.means[rank.number].collectives)
    by_turns = float(lineup.waiting.mean(axis=1).min() - lineup.waiting.min(axis=0).mean())
    exposed = timings.means[pacer.number].collectives - by_turns - _budget.claimed_us(pacer.digest).collectives
    if exposed < least or (exposed := exposed - _slow_links.lost_us(timings.slow_links)) < least:
        return
    links = timings.links_by_rank.get(pacer.number, [])
    who = "the rank that is last in a step" if len(timings.ranks) > 1 else f"rank {pacer.number}"
    evidence = f"Of a {duration(step)} step, {who} spends {duration(exposed)} in collectives, with nothing to compute."
    transfers = sum(link.transfer_us for link in links)
    if len(timings.peer_sets) > 1 and timings.is_pipelined and pacer.digest.series and transfers < exposed / 2:
        yield Finding(
            FindingType.COMMUNICATION_BOUND,
            f"the pipeline's stages wait for one another {percent((exposed - transfers) / step)} of each step",
            f"{evidence} Most of that is in sends and receives, as the pipeline fills and drains.",
            "Use more micro-batches, or an interleaved schedule, to shrink the pipeline's bubble.",
            round((exposed - transfers) / step, 3),
            Cause.COMMUNICATION,
        )
        return
    if top := next(iter(pacer.digest.collectives), None):
        evidence += f" The longest is {top.kind}" + (f" of {size(top.bytes)}." if top.bytes else ".")
    if links and links[0].size and links[0].is_whole and links[0].bus_bytes and links[0].transfer_us:
        speed = bandwidth(links[0].bus_bytes, links[0].transfer_us)
        evidence += f" With the waiting taken out, the bus bandwidth of {links[0]} is {speed}."
    caveat = ", unless that is waiting for a rank that was not captured" if timings.some_unseen else ""
    yield Finding(
        FindingType.COMMUNICATION_BOUND,
        f"collectives that computation does not hide take {percent(exposed / step)} of each step{caveat}",
        evidence,
        ("Capture the whole job first. " if timings.some_unseen else "")
        + ("Use more micro-batches, to shrink the pipeline's bubble. " if timings.is_pipelined else "")
        + "Check that the fast network is used (NCCL_DEBUG=INFO), and do more work between collectives: larger "
        "batches, or gradient accumulation under no_sync.",
        round(exposed / step, 3),
        Cause.COMMUNICATION,
    )
