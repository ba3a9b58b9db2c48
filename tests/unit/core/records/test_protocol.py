import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope.messages.wording import redact
from rankscope.records import protocol
from rankscope.storage.location import Location, is_safe_name

# What a sidecar of protocol version 1 sends. These stay readable for good.
VERSION_1 = [
    {"type": "Hello", "version": "0.1.0"},
    {"type": "Ping", "sent": 1.5},
    {
        "type": "State",
        "processes": [{"container": "t", "pid": 7, "isChild": True, "pollSeconds": 5.0}],
        "trainerAge": 3,
    },
    {"type": "Progress", "run": "r"},
    {"type": "Sign", "id": 1, "run": "r", "name": "a"},
    {"type": "BeginParts", "id": 1, "run": "r", "name": "a"},
    {"type": "SignPart", "id": 1, "run": "r", "name": "a", "uploadId": "u", "number": 1},
    {"type": "FinishParts", "id": 1, "run": "r", "name": "a", "uploadId": "u", "etags": ["e"]},
    {
        "type": "Report",
        "run": "r",
        "results": [
            {"collector": "torch", "problems": [{"outcome": "Busy"}], "trainers": [{"container": "t", "pid": 7}]}
        ],
        "uploads": [{"name": "a", "collector": "torch", "bytes": 1, "sha256": "0" * 64}],
        "clockOffset": -1.5,
    },
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("message", VERSION_1, ids=lambda message: message["type"])
def test_version_1_is_read_and_fields_of_the_future_are_ignored(message):
    decoded = protocol.decode_from_sidecar(json.dumps(message | {"future": 1}).encode())
    assert json.loads(protocol.encode(decoded)) == message


def test_a_kind_of_the_future_is_ignored():
    assert protocol.decode_from_controller(b'{"type": "Cancel", "run": "r"}') is None


@given(st.data())
def test_a_malformed_message_is_refused_or_is_valid(data):
    message = dict(data.draw(st.sampled_from(VERSION_1)))
    message[data.draw(st.sampled_from(sorted(message)))] = data.draw(JSON)
    text = json.dumps(message).encode()
    cut = data.draw(st.integers(0, len(text)))
    for candidate in (text, text[:cut] + data.draw(st.binary(max_size=3)) + text[cut + 1 :]):
        with contextlib.suppress(protocol.ProtocolError):
            decoded = protocol.decode_from_sidecar(candidate)
            assert decoded is None or protocol.decode_from_sidecar(protocol.encode(decoded)) == decoded


def test_deep_nesting_is_refused():
    with pytest.raises(protocol.ProtocolError):
        protocol.decode_from_sidecar(b'{"type": "Hello", "x": ' + b"[" * 100_000)


@pytest.mark.parametrize("name", ["", "..", "../a", "a/../../b", "/a", "a//b", "a/", "a\\b", "a\nb", "a\n", "%2e%2e/a"])
def test_unsafe_names(name):
    assert not is_safe_name(name)


def test_locations():
    assert Location.parse("s3://bucket/a/b/").join("ns", "run").url == "s3://bucket/a/b/ns/run/"
    assert Location.parse("gs://bucket").key("x") == "x"
    assert not Location.parse("s3://bucket/team").contains(Location.parse("s3://bucket/team-b"))
    with pytest.raises(ValueError, match="s3://bucket/prefix"):
        Location.parse("bucket/prefix")


@pytest.mark.parametrize(
    "text",
    [
        "PUT https://b.s3.amazonaws.com/k?X-Amz-Credential=secret&X-Amz-Signature=secret failed",
        "url=URL('https://storage.googleapis.com/upload/b/o?upload_id=secret')",
        "Max retries exceeded with url: /upload/b/o?upload_id=secret (Caused by",
    ],
)
def test_signed_urls_are_stripped(text):
    assert "secret" not in redact(text)
