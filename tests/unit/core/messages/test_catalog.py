import ast
import re
from pathlib import Path

import msgspec
import pytest

from rankscope.api.crd import RESOURCES, structural_schema
from rankscope.messages import advice
from rankscope.messages.catalog import SUBJECTS, TEMPLATES, read, read_each
from rankscope.messages.text import Template, join, render
from rankscope.messages.voices import COMMAND_LINE, DOCTOR, PAGE, READER, RESOURCE, STANDALONE, VOICES
from rankscope.records.message import Message
from rankscope.records.outcomes import Outcome
from rankscope_cli.capture.flags import FLAGS

ROOT = Path(__file__).parents[4]
DECLARED = [
    (subject.__name__.rpartition(".")[2], name, value)
    for subject in SUBJECTS
    for name, value in vars(subject).items()
    if isinstance(value, Template)
]


def sources():
    return (file for folder in ("core", "cli", "operator", "sidecar") for file in (ROOT / folder).rglob("*.py"))


def filled(template):
    return template(**dict.fromkeys(template.fields, 7))


def said_in(voice):
    return {code: render(filled(template), voice) for code, template in TEMPLATES.items()}


@pytest.mark.parametrize("voice", VOICES, ids=lambda voice: voice.name)
def test_every_code_is_worded_in_every_voice(voice):
    for code, text in said_in(voice).items():
        assert not re.search(r"[{}$]|  ", text), code
        assert voice is RESOURCE or "spec." not in text, code


def test_every_code_has_a_text_to_store_but_those_that_only_the_page_says():
    assert [code for code, text in said_in(RESOURCE).items() if not text] == ["RestartThePage"]


def test_every_wording_is_reached_by_some_voice():
    for code, template in TEMPLATES.items():
        text = template(**{name: number for number, name in enumerate(template.fields)})
        assert len({render(text, voice) for voice in VOICES}) >= len(template.wordings), code


def test_every_code_is_read_back_from_json():
    for template in TEMPLATES.values():
        text = join("First.", filled(template), advice.UNKNOWN_OUTCOME())
        messages = msgspec.json.decode(msgspec.json.encode(text.messages), type=list[Message])
        assert read(str(text), messages) == text


def test_no_two_templates_share_a_code():
    assert len(TEMPLATES) == len(DECLARED) + len(advice.ADVICE) + 1


def test_every_code_is_used():
    source = "".join(file.read_text() for file in sources() if file.name != "catalog.py")
    unused = [
        name
        for subject, name, _ in DECLARED
        if not re.search(rf"\b{name}\)\(" if subject == "advice" else rf"\b{subject}\.{name}\(", source)
    ]
    assert unused == []
    assert advice.ADVICE.keys() == set(Outcome) - {Outcome.CAPTURED}


def test_every_call_gives_the_fields_of_its_template():
    templates = {(subject, name): template for subject, name, template in DECLARED}
    for file in sources():
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Call(ast.Attribute(ast.Name(subject), name)) if (subject, name) in templates:
                    assert {given.arg for given in node.keywords} == templates[subject, name].fields.keys(), name


def test_only_a_template_names_a_setting():
    setting = re.compile(r"\bspec\.(runId|target|window|collectors|destination|baseline|cooldown|capturesPerDay)")
    for file in (file for file in sources() if file.parent.name != "messages"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        texts = (str(node.value) for node in nodes if isinstance(node, ast.Constant) and id(node) not in docstrings)
        assert file.name == "reference.py" or not list(filter(setting.search, texts)), file


def test_every_setting_that_is_named_is_a_field():
    specs = [structural_schema(resource.model)["properties"]["spec"] for resource in RESOURCES]
    for setting in re.findall(r"\bspec\.([\w.]*\w)", " ".join(said_in(RESOURCE).values())):
        schemas = specs
        for key in setting.split("."):
            schemas = [schema["properties"][key] for schema in schemas if key in schema.get("properties", ())]
        assert schemas, setting


@pytest.mark.parametrize(
    ("voice", "parts"),
    [(COMMAND_LINE, {"window", "target", "collectors"}), (STANDALONE, {"window", "collectors"}), (DOCTOR, set())],
    ids=["capture", "run", "doctor"],
)
def test_a_command_is_told_only_of_flags_that_it_has(voice, parts):
    named = set(re.findall(r"--[-a-z]+", " ".join(said_in(voice).values()))) - {"--pyspy"}
    lacking = {flag.name for flag in FLAGS if flag.path[0] not in parts}
    assert named and not named & lacking


def test_the_page_names_no_flag_but_its_own():
    assert set(re.findall(r" (--?[a-z]+)", " ".join(said_in(PAGE).values()))) <= {"--endpoint", "-c", "-x"}


def test_with_no_cluster_no_outcome_speaks_of_one():
    for template in advice.ADVICE.values():
        assert not re.search(r"\b([Pp]ods?|sidecar|controller|bucket|kubectl)\b", render(template(), STANDALONE))


def test_a_setting_is_a_field_a_flag_or_nothing():
    text = read("", [Message("PodTooYoung")])
    assert [render(text, voice) for voice in (RESOURCE, COMMAND_LINE, READER)] == [
        "It is younger than spec.window.delay.",
        "It is younger than --delay.",
        "It has only just started.",
    ]


@pytest.mark.parametrize(
    "messages",
    [
        None,
        [],
        [Message("FromALaterRelease")],
        [Message("PodTooYoung"), Message("FromALaterRelease", {"pods": 2})],
        [Message("Capturing")],
        *([Message("Capturing", {"pods": wrong})] for wrong in ("2", 2.5, True, None, [2], {"number": 2})),
        *([Message("XlaLate", {"port": 1, "seconds": wrong})] for wrong in ("soon", 10**400)),
    ],
)
@pytest.mark.parametrize("voice", VOICES, ids=lambda voice: voice.name)
def test_text_that_this_release_cannot_word_is_shown_unchanged(messages, voice):
    text = "The pod is younger than spec.window.delay, by {seconds} and $pod."
    assert render(read(text, messages), voice) == text


def test_a_field_from_a_later_release_is_dropped():
    text = read("", [Message("Capturing", {"pods": 2, "racks": "x" * 10_000})])
    assert render(text, STANDALONE) == "Capturing 2 nodes."
    assert text.messages == [Message("Capturing", {"pods": 2})]


def test_a_list_of_texts_may_have_fewer_messages():
    texts = read_each(["Old.", "Plain.", "Added."], [[Message("PodReady")], []])
    assert list(map(str, texts)) == ["Ready.", "Plain.", "Added."]
