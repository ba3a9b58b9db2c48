from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope_operator.agents.auth import Identity, issue_ticket, issue_token, read_ticket, read_token


def test_a_token_is_good_for_its_own_pod_and_its_own_operator_only():
    token = issue_token("team", "pod", "uid", b"secret")
    assert read_token(token, b"secret") == ("team", "pod", "uid")
    assert read_token(token, b"other") is None
    assert [read_token(bad, b"secret") for bad in (token.replace("uid", "other"), token[:-1], token + "é", "")] == [
        None
    ] * 4


def test_a_ticket_is_good_for_ten_minutes_and_is_no_token():
    who = Identity("team", "pod", AgentId("uid"))
    ticket = issue_ticket(who, 4096, 1000, b"secret")
    assert read_ticket(ticket, 1599, b"secret") == (who, 4096)
    assert read_ticket(ticket, 1600, b"secret") is read_ticket(ticket, 1000, b"other") is None
    assert read_token(ticket, b"secret") is None
    for bad in (ticket.replace("uid", "other"), ticket + "é", "", issue_token("team", "pod", "uid:1:1000", b"secret")):
        assert read_ticket(bad, 1000, b"secret") is None


def test_an_ephemeral_agent_gets_no_ticket_with_which_to_pass_for_its_sidecar():
    assert issue_ticket(Identity("team", "pod", AgentId("uid", AgentKind.EPHEMERAL)), 1, 1000, b"secret") == ""
