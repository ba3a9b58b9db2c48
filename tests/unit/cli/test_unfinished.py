"""What `rankscope run` says when its command ends before a capture."""

import pytest

from rankscope.api.status import Phase, Reason, Status
from rankscope.messages import about_pods
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions.status import pod_result
from rankscope_cli.standalone import messages
from rankscope_cli.standalone.adapters import TermStatus

NO_PROCESS = about_pods.NO_POLLING_PROCESS(), Outcome.NO_PROCESS
LAUNCHING = about_pods.RANKS_STARTING(started=0, expected=3), Outcome.TOO_YOUNG
TRAINING = about_pods.TRAINER_TOO_YOUNG(), Outcome.TOO_YOUNG


@pytest.mark.parametrize(
    ("moments", "told"),
    [
        ([NO_PROCESS], "No process in it"),
        ([NO_PROCESS, LAUNCHING, NO_PROCESS], "0 of its 3 ranks"),
        ([NO_PROCESS, LAUNCHING, TRAINING, LAUNCHING, NO_PROCESS], "--delay"),
    ],
)
def test_ranks_that_have_crashed_are_not_said_never_to_have_started(capsys, moments, told):
    sink = TermStatus(None, None, Status())
    for text, outcome in moments:
        sink.set_phase(Phase.PENDING, Reason.WAITING_FOR_PODS, "", {"results": [pod_result("a", "a", text, outcome)]})
    messages.tell_unfinished(sink.furthest)
    assert told in capsys.readouterr().err
