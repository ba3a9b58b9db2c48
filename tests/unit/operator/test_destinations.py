import json
from base64 import b64encode

import pytest

from rankscope.api.spec import Destination
from rankscope_operator.storage.destinations import DestinationRefused, route, with_secret
from tests.unit.operator.builders import settings

CHART = settings(
    destination={"url": "s3://shared/runs", "endpoint": "https://s3.local", "serverSideEncryption": "AES256"},
    allowedEndpoints=["https://other.local/"],
)
OWN = {"secretRef": {"name": "keys"}}
KEY = {
    "type": "service_account",
    "client_email": "a",
    "private_key": "k",
    "token_uri": "https://oauth2.googleapis.com/token",
}


def routed(requested, chart=CHART):
    return route(Destination.model_validate(requested), "team", chart)


def secret(**data):
    encoded = {key: b64encode(value.encode()).decode() for key, value in data.items()}
    return {"metadata": {"labels": {"rankscope.dev/storage": "true"}}, "data": encoded}


@pytest.mark.parametrize(
    ("requested", "endpoint", "encryption"),
    [
        ({}, "https://s3.local", "AES256"),
        ({"url": "s3://shared/runs/"}, "https://s3.local", "AES256"),
        ({"url": "s3://shared/runs/team/nightly"}, "https://s3.local", "AES256"),
        (OWN | {"url": "s3://mine"}, "https://s3.local", None),
        (OWN | {"url": "s3://mine", "endpoint": "https://other.local"}, "https://other.local", None),
        (OWN | {"url": "gs://mine"}, None, None),
    ],
)
def test_allowed(requested, endpoint, encryption):
    access = routed(requested).access
    assert (access.endpoint, access.server_side_encryption) == (endpoint, encryption)


@pytest.mark.parametrize(
    "requested",
    [
        {"url": "s3://shared"},
        {"url": "s3://shared/runs/team-b"},
        {"url": "s3://shared/runs/team/../team-b"},
        {"url": "gs://shared/runs"},
        {"endpoint": "https://other.local"},
        {"region": "elsewhere"},
        OWN | {"endpoint": "https://other.local.example.com"},
        OWN | {"endpoint": "http://other.local"},
    ],
)
def test_refused(requested):
    with pytest.raises(DestinationRefused):
        routed(requested)


def test_with_no_destination_at_all_both_ways_to_give_one_are_named():
    with pytest.raises(DestinationRefused, match=r"spec\.destination.*destination\.url"):
        routed({}, settings())


def test_a_tenant_s_secret_without_keys_never_falls_back_on_the_operator_s_identity():
    with pytest.raises(DestinationRefused, match="AWS_ACCESS_KEY_ID"):
        with_secret(routed(OWN), secret(**{"ca.crt": "PEM"}), CHART)


def test_keys_that_were_saved_with_a_line_end():
    keys = secret(AWS_ACCESS_KEY_ID="id\r\n", AWS_SECRET_ACCESS_KEY="key\n", AWS_SESSION_TOKEN="token")
    access = with_secret(routed(OWN), keys, CHART)
    assert vars(access.s3_keys) == {"access_key_id": "id", "secret_access_key": "key", "session_token": "token"}
    assert "key'" not in repr(access)


def google_key(name="credentials.json", **changes):
    return with_secret(
        routed(OWN | {"url": "gs://mine"}), secret(**{name: json.dumps(KEY | changes)}), CHART
    ).google_key


def test_only_the_plain_fields_of_a_google_key_are_used():
    assert json.loads(google_key("key.json", trust_boundary={"a": 1})) == KEY | {"private_key_id": ""}


@pytest.mark.parametrize(
    "changes", [{"type": "external_account"}, {"token_uri": "https://unlisted.local"}, {"universe_domain": "a.local"}]
)
def test_a_google_key_cannot_send_the_operator_elsewhere(changes):
    with pytest.raises(DestinationRefused):
        google_key(**changes)
