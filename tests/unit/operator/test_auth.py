from rankscope_operator.agents.ephemeral import issue_pass, read_pass


def test_a_pass_is_good_for_its_own_pod_and_its_own_operator_only():
    token = issue_pass("team", "pod", "uid", b"secret")
    assert read_pass(token, b"secret") == ("team", "pod", "uid")
    assert read_pass(token, b"other") is None
    assert [read_pass(bad, b"secret") for bad in (token.replace("uid", "other"), token[:-1], token + "é", "")] == [
        None
    ] * 4
