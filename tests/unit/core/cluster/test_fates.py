from datetime import datetime

import msgspec

from rankscope.cluster.fates import fate_of
from rankscope.cluster.pods import Pod


def test_an_evicted_pods_container_has_an_exit_though_the_kubelet_gives_it_no_time():
    unknown = {"exitCode": 137, "finishedAt": None, "reason": "ContainerStatusUnknown", "startedAt": None}
    status = {
        "phase": "Failed",
        "reason": "Evicted",
        "message": "Pod ephemeral local storage usage exceeds the total limit of containers 150Mi. ",
        "conditions": [{"lastTransitionTime": f"2026-12-31T20:{minute}:00Z"} for minute in (14, 12)],
        "containerStatuses": [
            {"name": "trainer", "state": {"terminated": unknown}},
            {"name": "prepare", "state": {"terminated": {"exitCode": 0, "finishedAt": "2026-12-31T20:12:30Z"}}},
        ],
    }
    body = {"metadata": {"name": "p", "uid": "u"}, "spec": {"containers": [{"name": "trainer"}]}, "status": status}
    pod = msgspec.convert(body, Pod)
    exit = fate_of(pod).exits["trainer"]
    assert exit.at == datetime.fromisoformat("2026-12-31T20:14:00Z").timestamp()
    assert (exit.eviction.reason, exit.eviction.message) == ("Evicted", status["message"])
    assert fate_of(pod).exits["prepare"].eviction is None


def test_kueues_condition_counts_with_the_time_that_the_api_gives_it():
    def is_stopped(status):
        condition = {"type": "TerminationTarget", "status": status, "lastTransitionTime": "2026-12-31T20:14:00Z"}
        body = {"metadata": {"name": "p", "uid": "u"}, "spec": {"containers": []}}
        return msgspec.convert(body | {"status": {"conditions": [condition]}}, Pod).is_stopped_by_its_queue

    assert is_stopped("True") and not is_stopped("False")
