"""Whether a crash is a new one, the same one again, or only the late end of an earlier one. No I/O."""

import hashlib
import re
from collections.abc import Sequence

from rankscope.cluster.fates import OUTLIVES_SECONDS
from rankscope.watch.episode import Crash

# Sizes, addresses, step numbers and temporary names differ from one attempt to the next.
_VARYING = re.compile(r"\w*\d[\w.]*(?: ?[KMGT]i?B| bytes)?|/tmp/\S+")
_COMPARED_CHARACTERS = 120  # fewer than a sidecar's termination message keeps


def signature(crash: Crash) -> str:
    """The same for crashes that one fix would end. Any rank may be the first to raise an error that all have."""
    finding = crash.finding
    ranks = (rank if rank.ending.exception else rank.with_what_it_caught for rank in crash.ended)
    blamed = (rank.ending for rank in ranks if (rank.ending.rank, rank.pod) == (finding.rank, finding.pod))
    ending = next(blamed, None)
    traits: Sequence[object] = [finding.rank]
    if finding.gpu and not finding.where:  # each broken GPU needs its own fix
        traits = finding.node, str(finding.gpu)
    elif ending and ending.exception:
        traits = ending.exception, _VARYING.sub("", ending.message)[:_COMPARED_CHARACTERS]
    elif ending:
        traits = finding.rank, ending.exit_code or None  # a 0 may be told only after the verdict
    return hashlib.sha256(repr([str(finding.reason), str(finding.where), *traits]).encode()).hexdigest()[:8]


def is_an_echo(crash: Crash, last_crash_end: float, last_step_end: float) -> bool:
    """Ranks wait for a failed one until their timeout, and their containers end later still."""
    if any(rank.has_failed_itself and rank.ending.exception for rank in crash.ended):
        return False
    is_of_that_attempt = all(rank.ending.born < last_crash_end for rank in crash.ended)
    is_its_container = all(
        rank.is_a_container and rank.ending.at - last_crash_end < OUTLIVES_SECONDS for rank in crash.ended
    )
    return is_of_that_attempt and (is_its_container or last_step_end <= last_crash_end)
