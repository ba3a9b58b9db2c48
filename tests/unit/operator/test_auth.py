from rankscope_operator.agents.auth import issue_token, read_token


def test_a_token_is_good_for_its_own_pod_and_its_own_operator_only():
    token = issue_token("team", "pod", "uid", b"secret")
    assert read_token(token, b"secret") == ("team", "pod", "uid")
    assert read_token(token, b"other") is None
    assert [read_token(bad, b"secret") for bad in (token.replace("uid", "other"), token[:-1], token + "é", "")] == [
        None
    ] * 4
