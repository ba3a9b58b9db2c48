import codecs
import contextlib
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope.trace.digest import digest
from rankscope.trace.readers import chrome_json
from rankscope.trace.readers.chrome_json import TraceReader
from rankscope.trace.readers.format import TraceError
from rankscope.trace.summarise import summarise
from tests.shared import TRACES, needs_traces
from tests.unit.core.trace.timelines import cpu_steps, event

EVENTS = [event("cpu_op", f"aten::é{index}", index, 1) for index in range(60)]
EVENTS[20]["args"] = {"nested": [{"name": "a"}, {"name": "b"}], "text": '},{"ph": "X"}]'}
TRACE = {
    "schemaVersion": 1,
    "traceEvents": EVENTS,
    "distributedInfo": {"rank": 3, "groups": [{"name": 1}, {"name": 2}]},
}
TEXT = json.dumps(TRACE, ensure_ascii=False).encode()


@pytest.fixture(params=[1 << 19, 304], ids=["whole", "in small chunks"], autouse=True)
def chunk_size(request, monkeypatch):
    monkeypatch.setattr(chrome_json, "_CHUNK", request.param)


def read(data):
    source = TraceReader(io.BytesIO(data))
    return [item for batch in source.batches(dict) for item in batch], source


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        json.dumps(TRACE, indent=2).replace("\n", "\r\n").encode(),
        json.dumps(TRACE, separators=(",", ":"), sort_keys=True).encode() + b"\n\n",
        codecs.BOM_UTF8 + TEXT,
        TEXT.decode().encode("utf-16"),
        gzip.compress(codecs.BOM_UTF8 + TEXT),
        gzip.compress(TEXT[:1000]) + gzip.compress(TEXT[1000:]) + b"\0" * 8,
    ],
    ids=["one line", "many lines", "sorted keys", "BOM", "UTF-16", "gzip", "two gzip members"],
)
def test_forms_of_one_trace(data):
    events, source = read(data)
    assert (events, source.damage) == (EVENTS, [])
    assert source.metadata == {key: TRACE[key] for key in ("schemaVersion", "distributedInfo")}


def test_a_bare_array():
    events, source = read(json.dumps(EVENTS).encode())
    assert (events, source.damage, source.metadata) == (EVENTS, [], {})


@pytest.mark.parametrize(
    "bad", [b"\xff\xfe", b"\x01\n", b"C:\\data\\x", b'", "value": nan, "more": "', b'", "x": NaN, "y": "']
)
def test_bad_text_costs_no_event_and_is_marked(bad):
    events, source = read(TEXT.replace("é30".encode(), bad))
    assert (len(events), events[31], source.damage) == (60, EVENTS[31], [chrome_json.BAD_TEXT])
    assert source.metadata["distributedInfo"]["rank"] == 3


def test_an_event_beyond_repair_costs_only_itself():
    events, source = read(TEXT.replace("é30".encode(), b'" oops {'))
    assert (events, source.damage) == (EVENTS[:30] + EVENTS[31:], ["1 of its events could not be read"])


def test_a_file_that_is_cut_off_is_read_as_far_as_it_goes():
    for cut in range(TEXT.index(b"[") + 1, len(TEXT) - 1, 37):
        events, source = read(TEXT[:cut])
        whole = [item for item in EVENTS if json.dumps(item, ensure_ascii=False).encode() in TEXT[:cut]]
        assert ([item for item in events if "ph" in item], chrome_json.CUT_OFF in source.damage) == (whole, True)


def test_a_gzip_stream_that_is_cut_off_or_fails_its_checksum():
    packed = gzip.compress(TEXT)
    events, source = read(packed[:-150])
    assert (0 < len(events) < 60, source.damage[0]) == (True, chrome_json.CUT_OFF)
    with contextlib.suppress(TraceError):  # a small file may be lost whole with its one block
        assert "corrupt" in read(packed[:-8] + b"\0" * 8)[1].damage[0]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"rank,step\n0,1\n", "not JSON"),
        (b'{"formatVersion": 1, "pods": []}', "no list named traceEvents"),
        (b'{"schema": "1.0.1", "nodes": []}', "execution trace"),
        (b'[{"name": "a"}, {"name": "b"}]', "no trace events"),
        (b"[1, 2, 3]", "no trace events"),
        (b"PK\x03\x04", "zip"),
        (b'[{"ph": "X", "args": {"a": ' + b"[" * 5000 + b"]" * 5000 + b"}}]", "nested"),
    ],
)
def test_refusals_name_the_cause(data, words):
    with pytest.raises(TraceError, match=words):
        summarise(io.BytesIO(data))


@pytest.mark.parametrize(
    ("limit", "data"), [("MAX_BYTES", gzip.compress(TEXT)), ("MAX_EVENT_BYTES", b'[{"name": "' + b"a" * 9000)]
)
def test_limits_of_size(monkeypatch, limit, data):
    monkeypatch.setattr(chrome_json, limit, 2000)
    with pytest.raises(TraceError, match="larger than the limit"):
        read(data)


def test_no_damage_gives_anything_but_a_summary_or_a_refusal():
    text = json.dumps(
        {"traceEvents": [*cpu_steps(), event("kernel", "nccl", 1, 1)], "distributedInfo": {"rank": 1}}
    ).encode()
    splices = st.sampled_from([b"-", b"1e308", b"null", b"[", b'"', b"\\", b"}", b"9" * 30, b"\\ud800"]) | st.binary(
        max_size=4
    )

    @given(st.lists(st.tuples(st.integers(0, len(text)), st.integers(0, 12), splices), min_size=1, max_size=4))
    def survives(edits):
        data = text
        for at, length, splice in edits:
            data = data[:at] + splice + data[at + length :]
        with contextlib.suppress(TraceError):
            assert digest(summarise(io.BytesIO(data))).steps <= 5

    survives()


@needs_traces
def test_a_real_execution_trace_is_refused_by_name():
    with (TRACES / "not-a-timeline.json.gz").open("rb") as file, pytest.raises(TraceError, match="execution trace"):
        summarise(file)
