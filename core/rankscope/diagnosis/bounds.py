"""What holds back the whole job: three of the rules, for a caller that has worked out the ranks' steps itself."""

from collections.abc import Iterator

from rankscope.diagnosis._evidence import Timings
from rankscope.diagnosis._input import INPUT_SHARE
from rankscope.diagnosis._rules import communication_bound, input_bound, launch_bound
from rankscope.diagnosis._rules.communication_bound import COMMUNICATION_SHARE_ON_CPUS, COMMUNICATION_SHARE_ON_GPUS
from rankscope.diagnosis._rules.launch_bound import LAUNCH_SHARE
from rankscope.diagnosis.model import Finding, Rank
from rankscope.summary import Phases

__all__ = ["COMMUNICATION_SHARE_ON_CPUS", "COMMUNICATION_SHARE_ON_GPUS", "INPUT_SHARE", "LAUNCH_SHARE", "find"]


def find(
    ranks: list[Rank], means: dict[int, Phases], peer_sets: list[list[Rank]], some_unseen: bool
) -> Iterator[Finding]:
    for rule in input_bound, communication_bound, launch_bound:
        yield from rule.findings(Timings(ranks, means, peer_sets, len(ranks) + some_unseen, some_unseen))
