import asyncio
import contextvars

import pytest

from rankscope_operator.kube.known_objects import KnownObjects


def version(uid, number, name="a"):
    return {"metadata": {"namespace": "ml", "name": name, "uid": uid, "resourceVersion": str(number)}, "spec": {}}


@pytest.fixture
def told():
    return []


@pytest.fixture
def known(told):
    return KnownObjects(lambda body, deleted: told.append((body["metadata"]["uid"], "gone" if deleted else "here")))


def test_a_second_list_repeats_only_what_has_changed(known, told):
    for body in version("x", 1), version("y", 2, "b"), version("x", 1), version("y", 3, "b"):
        known.changed(body)
    assert told == [("x", "here"), ("y", "here"), ("y", "here")]


def test_an_object_is_gone_before_another_takes_its_name_whatever_the_order_of_the_events(known, told):
    known.changed(version("old", 1))
    known.changed(version("new", 4))
    known.changed(version("old", 2))
    known.deleted(version("old", 3)["metadata"])
    assert (told, known.uids) == ([("old", "here"), ("old", "gone"), ("new", "here")], {"new"})


def test_a_sweep_spares_what_took_the_name_during_its_list(known, told):
    known.changed(version("old", 1))
    missing = known.uids
    known.changed(version("new", 3))
    known.sweep(missing)
    assert known.uids == {"new"} and ("new", "gone") not in told


def test_a_watch_that_lags_behind_a_sweep_brings_nothing_back(known, told):
    known.changed(version("x", 1))
    known.sweep({"x"})
    known.sweep(set())
    known.changed(version("x", 2))
    known.deleted(version("x", 3)["metadata"])
    assert told == [("x", "here"), ("x", "gone")]


def test_an_object_that_trips_the_observer_does_not_stop_a_sweep(caplog):
    known = KnownObjects(lambda body, deleted: body["status"])
    known.changed(version("x", 1))
    known.changed(version("y", 2, "b"))
    known.sweep(known.uids)
    assert not known.uids and "ml/b" in caplog.text


def test_a_task_that_the_observer_starts_does_not_hold_the_handler_s_context():
    cause, tasks = contextvars.ContextVar("cause"), []

    async def read():
        return cause.get(None)

    async def handle():
        cause.set("the whole object")
        KnownObjects(lambda body, deleted: tasks.append(asyncio.create_task(read()))).changed(version("x", 1))
        return await asyncio.gather(*tasks)

    assert asyncio.run(handle()) == [None]
