from rankscope_operator.fairness import SPEC_BYTES, Quota, session_quota


def resource(name, spec=""):
    return {"metadata": {"namespace": "ml", "name": name}, "spec": spec}


def filled(quota, names):
    """Those that were refused."""
    return [name for name in names if quota.claim(resource(name))]


def test_each_deletion_makes_room_for_another_though_none_has_claimed_it_yet():
    quota = Quota(2, "ProfileWatches", "limits.watches")
    assert filled(quota, "abcde") == list("cde")
    assert [quota.release("ml", name) for name in "ab"] == ["c", "d"]
    assert filled(quota, "edc") == ["e"]


def test_room_is_passed_on_when_the_one_it_was_kept_for_is_deleted():
    quota = Quota(1, "ProfileWatches", "limits.watches")
    assert filled(quota, "abc") == list("bc")
    assert [quota.release("ml", name) for name in "abc"] == ["b", "c", None]


def test_one_that_is_too_large_does_not_hold_up_the_rest():
    quota = Quota(1, "ProfileWatches", "limits.watches")
    assert quota.claim(resource("huge", "x" * SPEC_BYTES))
    assert filled(quota, "ab") == ["b"]
    assert quota.release("ml", "a") == "b"


def test_no_room_is_kept_for_a_refused_session():
    quota = session_quota(1)
    assert filled(quota, "ab") == ["b"]
    quota.release("ml", "a")
    assert filled(quota, "c") == []
