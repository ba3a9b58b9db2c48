from datetime import UTC, datetime

from rankscope.api.conditions import MAX_MESSAGE_CHARACTERS, Condition, set_condition
from rankscope.messages import about_runs


def at(second):
    return datetime(2027, 1, 1, 0, 0, second, 500, UTC)


def test_the_time_of_a_condition_moves_only_when_its_truth_does():
    conditions, times = None, []
    for second, holds in enumerate([True, True, False, None, None]):
        conditions = set_condition(Condition, conditions, "Ready", holds, f"Reason{second}", "", second, at(second))
        times += [
            (one.status, one.observed_generation, one.last_transition_time.isoformat()[17:]) for one in conditions
        ]
    assert times == [
        ("True", 0, "00+00:00"),
        ("True", 1, "00+00:00"),
        ("False", 2, "02+00:00"),
        ("Unknown", 3, "03+00:00"),
        ("Unknown", 4, "03+00:00"),
    ]


def test_the_other_conditions_stay_and_a_message_is_bounded_or_coded():
    stalled = set_condition(Condition, None, "Stalled", True, "Any", "x" * 5000, 1, at(0))
    ready, kept = set_condition(Condition, stalled, "Ready", False, "Any", about_runs.CAPTURING(pods=2), 1, at(1))
    assert [kept] == stalled and len(kept.message) == MAX_MESSAGE_CHARACTERS and kept.message_parts is None
    assert ready.message == "Capturing 2 pods."
    assert ready.as_json()["messageParts"] == [{"code": "Capturing", "fields": {"pods": 2}}]
