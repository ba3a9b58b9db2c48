"""A hang among many ranks, from the pods' reports to the report's groups."""

import msgspec

from rankscope.analysis.collected import Collected, Stored
from rankscope.analysis.gathering import evidence_of_run
from rankscope.analysis.sections import where_ranks_are
from rankscope.records import hang_state
from rankscope.records.frame import Frame, Place
from rankscope.records.hang_state import Call, GroupState, RankState
from rankscope.records.protocol import CollectorResult, PodReport
from rankscope.run.decisions import outcomes, reports
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope.storage.manifest import Manifest

PODS, STUCK = 500, 2345
WAITS = [Frame("train", "/app/train.py", 9), Frame("all_reduce", "/lib/torch/distributed/distributed_c10d.py", 20)]
READS = [Frame("train", "/app/train.py", 7), Frame("read_shard", "/app/data.py", 54)]


def state(rank):
    """Each pod is a group, and its ranks wait in that."""
    first, is_stuck = rank // 8 * 8, rank == STUCK
    group = GroupState(f"tp{first}", "tp", [(first, first + 8, 1)], 6 - is_stuck, None if is_stuck else 6)
    call, stack = Call(group.name, "all_reduce", 6 - is_stuck, not is_stuck), READS if is_stuck else WAITS
    place = Place(stack[-1].function, stack[-1].file, stack[-1].line, "other", 1)
    about = {"is_waiting": not is_stuck, "still_seconds": 60, "step_seconds": 0.5}
    return RankState(rank, 8 * PODS, True, [group], call, stack, place, **about)


def test_equal_stacks_are_kept_once_and_shown_as_one_group():
    pods = [PlannedPod(f"pod-{at}", f"uid-{at}", place=at) for at in range(PODS)]
    plan = RunPlan("run", {"collectors": {"torch": {}}}, 0, pods)
    sent = (msgspec.json.encode([state(8 * at + local) for local in range(8)]).decode() for at in range(PODS))
    endings = {
        pod.uid: reports.packed(PodReport("run", [CollectorResult(hang_state.KEY, data=data)]))
        for pod, data in zip(pods, sent, strict=True)
    }
    data, result = reports.collector_data(plan, endings), outcomes.conclude(plan, endings)
    assert msgspec.json.encode(data).count(b"/app/train.py") == 2
    about = {"phase": result.phase, "message": "", "spec": {}, "window": {}, "versions": {}, "artifacts": []}
    manifest = Manifest(namespace="ml", name="hang", run="run", pods=result.pods, **about)
    evidence = evidence_of_run(manifest, [], Collected(Stored(data)))
    assert [(found.rank, found.pod, found.where.function) for found in evidence.hangs] == [
        (STUCK, "pod-293", "read_shard")
    ]
    [(odd, own), (usual, shared)] = where_ranks_are(evidence.still_ranks)[0].blocks
    assert (odd, usual) == (f"Rank {STUCK}", "Ranks 0, 1, 2, 3 and 3,995 more")
    assert "data.py:54" in own and shared.endswith("all_reduce #6 of 500 groups")
