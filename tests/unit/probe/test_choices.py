"""The pure decisions about steps and trainers, in the probe, the sidecar and the controller."""

import pytest

from rankscope.api.spec import Window
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.probe_evidence import Load, ProcessEvidence, StepEnd
from rankscope.records.protocol import Process, State
from rankscope.run.decisions import steps as planning
from rankscope.stacks.places import figures_of
from rankscope_probe import orders, steps
from rankscope_sidecar.probes.status import ProbeStatus, to_ask


def chosen(events, has_an_optimizer=True, seconds=0.1):
    """Capitals are optimizers and small letters loaders, one event each `seconds`."""
    sources = {}
    for at, name in enumerate(events):
        kind = steps.OPTIMIZER if name.isupper() else steps.LOADER
        source = sources.setdefault(name, steps.Source(kind, len(sources), at * seconds))
        source.calls += 1
        source.times.append(at * seconds)
    source = steps.choose(sources.values(), has_an_optimizer)
    return next((name for name in sources if sources[name] is source), None)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("aDG" * 9, "G"),
        ("aDG" * 9 + "aD", "G"),
        ("aDGaD", "G"),
        ("aDaDaDaDaDG" * 9, "G"),
        ("aaaaO" * 9 + "aaa", "O"),
        ("aaa", None),
        ("a" * 600, "a"),
        ("aA" * 50 + "aB" * 5, "B"),
        ("X" + "aO" * 50, "O"),
        (("aO" * 100 + "X") * 3, "O"),
        ("aO" * 50 + "v" * 100, "O"),
        ("aO" * 50 + "v" * 400, "v"),
    ],
)
def test_what_a_step_is(events, expected):
    assert chosen(events) == expected


@pytest.mark.parametrize(
    ("calls", "expected"),
    [("a" * 9, 1), ("xy" + "aaaab" * 9, 5), ("xxxx" + "ab" * 30, 2), (("ABCd" * 10 + "e") * 5, 4), ("abc", None)],
)
def test_how_many_collectives_make_a_step(calls, expected):
    assert steps.collectives_in_a_step([(ord(call), call.isupper()) for call in calls]) == expected


@pytest.mark.parametrize(
    ("edges", "step_seconds", "last_sign", "now", "is_over"),
    [
        ([1, 2, 3], 1, 3, 4.9, False),
        ([1, 2, 3], 1, 3, 5, True),
        ([10, 30], 20, 30, 49, False),
        ([10, 30, 50], 20, 50, 50, True),
        ([10], 20, 10, 71, True),
        ([], None, 40, 99, False),
        ([], None, 40, 101, True),
        ([], None, -1000, 5, True),
        ([500], 400, 590, 600, True),
    ],
)
def test_when_a_window_that_may_stretch_is_over(edges, step_seconds, last_sign, now, is_over):
    order = orders.Order("rankscope-x", start=0, seconds=5, stretch_seconds=600)
    assert orders.is_over(order, edges, step_seconds, last_sign, now) is is_over


def ranks(*counts, seconds=0.5):
    return [State([Process("c", 1, has_probe=True, step=step, step_age=0.2, step_seconds=seconds)]) for step in counts]


def test_the_ranks_get_one_first_step_only_if_they_count_alike():
    by_steps = Window(steps=6)
    assert planning.first_step(by_steps, ranks(100, 101, 99), 2) == 106
    assert planning.first_step(by_steps, ranks(100, 900), 2) is None
    assert planning.first_step(by_steps, ranks(3, seconds=20), 2) == 4
    assert planning.first_step(Window(), ranks(100), 2) is None


def test_only_a_window_of_our_choosing_stretches():
    slow = ranks(3, seconds=20)
    assert planning.stretch_seconds(Window(), slow) and not planning.stretch_seconds(Window(), ranks(100))
    assert not planning.stretch_seconds(Window(duration="5s"), slow)
    assert planning.stretch_seconds(Window(), ranks(100, seconds=1.36))  # it may grow under the profiler
    assert not planning.memory_bytes(Window(steps=2), True) and not planning.memory_bytes(Window(duration="9s"), False)
    assert planning.memory_bytes(Window(duration="9s"), True)


def test_only_processes_that_train_are_asked():
    def asked(*processes):
        return [
            one.pid for one in to_ask([ProbeStatus(1, pid, ancestors=above, **said) for pid, above, said in processes])
        ]

    launcher, check = (1, (), {"is_launcher": True}), (9, (), {})
    worker, evaluation = (
        (4, (3, 2, 1), {"is_worker": True}),
        (5, (3, 2, 1), {"step_source": "loader", "has_optimizer": True}),
    )
    assert asked(launcher, (3, (2, 1), {}), worker, evaluation, check) == [3]
    assert asked((1, (), {"has_optimizer": True}), (2, (1,), {"group_rank": (0, 2)}), check) == [2]
    assert asked((1, (), {"step_source": "loader"}), check) == [1]
    assert asked(launcher, check) == [9]


def test_the_probe_s_evidence_alone_gives_an_answer():
    ends = [StepEnd(number, 100 + 20 * number) for number in range(3)]
    figures = figures_of(ProcessEvidence(rank=1, steps=ends, loads=[Load(90, 104), Load(120, 124)]))
    verdict = conclude(Evidence(by_probes=[figures])).verdict
    assert verdict.startswith("the job waits for its input 20% of each step; a step takes 20.00 s")


def after_a_minute(ends):
    """The probe's thread looks once a second."""
    source = steps.Source(steps.OPTIMIZER, 0, 0)
    for second in range(1, 61):
        for end in (end for end in ends if second - 1 < end <= second):
            source.calls += 1
            source.times.append(end)
        source.look_for_bursts()
    return source


@pytest.mark.parametrize("burst", [10, 20, 50, 150])
def test_steps_that_are_queued_in_bursts_take_the_device_s_time(burst):
    source = after_a_minute([0.5 + step // burst * burst * 0.1 + step % burst * 1e-4 for step in range(600)])
    assert source.usual_seconds == source.queued_seconds == pytest.approx(0.1, rel=0.05)


def test_one_long_pause_among_steady_steps_is_no_burst():
    source = after_a_minute([0.5 + step * 0.1 + 40 * (step > 170) for step in range(600)])
    assert (source.queued_seconds, source.usual_seconds) == (0, pytest.approx(0.1))


def test_a_queued_step_counts_once_the_device_has_had_the_time_for_it():
    edges = [10 + step * 1e-4 for step in range(20)]
    assert [len(orders.ended(edges, 0.1, now)) for now in (10.01, 10.65, 20)] == [0, 6, 20]
    assert orders.ended(edges, 0, 10.01) == edges


def test_a_window_over_bursts_has_the_devices_step_time():
    steps = [StepEnd(step, 100 + step // 30 * 1.8 + step % 30 * 1e-4) for step in range(90)]
    assert figures_of(ProcessEvidence(steps=steps, queued_seconds=0.06)).step_us == 60_000
