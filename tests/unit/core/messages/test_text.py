import msgspec
import pytest

from rankscope.errors import UserError
from rankscope.messages import about_lookups, about_pods
from rankscope.messages.catalog import read
from rankscope.messages.text import MAX_FIELD_CHARACTERS, MAX_PARTS, join, render, text_of
from rankscope.messages.voices import PAGE, VOICES


@pytest.mark.parametrize("voice", VOICES, ids=lambda voice: voice.name)
def test_a_users_words_stay_text(voice):
    error = "ValueError: spec.window of the pod is {error.__class__}, ${again} and %s; pass --steps or -n 4"
    assert render(about_pods.POD_UPLOADS_FAILING(error=error), voice) == f"Its uploads are failing: {error}"
    assert render(join(error, about_pods.POD_READY()), voice) == f"{error} Ready."


def test_parts_are_one_space_apart_unless_one_is_empty_or_ends_a_line():
    text = join("One.", None, "", about_lookups.LIST_THE_SESSIONS(), "Two.\n", "Three.")
    assert render(text, PAGE) == "One. Two.\nThree."


def test_text_with_no_code_stores_no_message():
    assert join("One.", "Two.").messages == []


def test_neither_the_text_nor_a_field_keeps_a_credential():
    url = "https://bucket.example/run?X-Amz-Signature=abcdef"
    text = join(f"See {url}", about_pods.POD_UPLOADS_FAILING(error=url)).bounded(600)
    assert text.has(about_pods.POD_UPLOADS_FAILING)
    assert "abcdef" not in str(text) + msgspec.json.encode(text.messages).decode()


def test_a_long_field_is_clipped_and_keeps_its_code():
    [message] = about_pods.POD_UPLOADS_FAILING(error="x" * 10_000).bounded(600).messages
    assert len(message.fields["error"]) == MAX_FIELD_CHARACTERS


@pytest.mark.parametrize("limit", [10, 11, 12, 50, 600, 10_000])
def test_a_bounded_text_and_its_messages_agree_and_are_small(limit):
    text = join(*[about_pods.POD_READY(), "word " * 5] * 100).bounded(limit)
    assert len(str(text)) <= limit and len(text.messages) <= MAX_PARTS
    assert str(read(str(text), text.messages)) == str(text)
    assert str(text).startswith("Ready.")


def test_an_error_keeps_its_codes():
    error = UserError(join("No answer.", about_lookups.CHECK_THE_CONTEXT()))
    assert str(error) == "No answer. Check --context."
    assert render(text_of(error), PAGE) == "No answer. Check this machine's connection to it."
    assert render(text_of(UserError("Check --context.")), PAGE) == "Check --context."
