"""Failed pods that were deleted with a crash that no controller had stored."""

import msgspec

from rankscope import names
from rankscope.cluster.pods import Pod
from rankscope.records.pulses import Ending, LastWords
from rankscope_operator.watches import departed


def pod(name, namespace="ml", has_crashed=True):
    message = msgspec.json.encode(LastWords([Ending(1, "trainer", 7, exit_code=1)] * has_crashed)).decode()
    sidecar = {"name": names.SIDECAR, "state": {"terminated": {"message": message}}}
    metadata = {"name": name, "uid": name, "namespace": namespace}
    body = {"metadata": metadata, "spec": {"containers": []}, "status": {"initContainerStatuses": [sidecar]}}
    return msgspec.convert(body, Pod)


def told(kept, namespace, since, now):
    return [one.metadata.name for one in kept.since(namespace, since, now)]


def test_a_watch_is_told_once_of_its_namespaces_crashes_for_five_minutes():
    kept = departed.DepartedPods()
    for one in pod("crashed"), pod("stored", has_crashed=False), pod("theirs", "other"):
        kept.add(one, 100)
    assert [told(kept, "ml", since, now) for since, now in ((0, 101), (101, 102), (0, 401))] == [["crashed"], [], []]


def test_a_namespace_keeps_its_first_pods_and_takes_no_room_from_another(monkeypatch):
    monkeypatch.setattr(departed, "_MOST_IN_A_NAMESPACE", 2)
    kept = departed.DepartedPods()
    for one in pod("a"), pod("b"), pod("c"), pod("theirs", "other"):
        kept.add(one, 100)
    assert (told(kept, "ml", 0, 101), told(kept, "other", 0, 101)) == (["a", "b"], ["theirs"])
    kept.add(pod("later"), 500)
    assert told(kept, "ml", 0, 501) == ["later"]
