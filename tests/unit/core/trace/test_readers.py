"""A format is one class and one line in a list. Then `analyze` finds its files, and every rule serves it."""

import csv
import io
from itertools import groupby

import pytest

import rankscope
from rankscope.trace import readers
from rankscope.trace.events import Span
from rankscope.trace.gathering import Gathered
from rankscope.trace.readers.format import RankEvents, TraceError, TraceFormat
from rankscope.trace.summarise import summarise

HEADER = "rank,category,name,start,length"


class Table(TraceFormat):
    """All ranks' events in one file."""

    suffixes = (".csv",)

    def matches(self, head):
        return head.startswith(HEADER.encode())

    def read(self, file):
        rows = csv.DictReader(io.StringIO(file.read().decode()))
        for rank, own in groupby(rows, key=lambda row: int(row["rank"])):
            events = Gathered()
            events.read(
                [Span(row["category"], row["name"], 1, 1, float(row["start"]), float(row["length"])) for row in own]
            )
            yield RankEvents(events, rank=rank, world_size=2)


def table(slow_rank):
    lines = [HEADER]
    for rank in range(2):
        loading = 50_000 if rank == slow_rank else 1000
        for start in range(100_000, 1_300_000, 100_000):
            lines += [
                f"{rank},user_annotation,enumerate(DataLoader),{start},{loading}",
                f"{rank},cpu_op,aten::mm,{start + loading},40000",
                f"{rank},user_annotation,gloo:all_reduce,{start + loading + 40_000},{55_000 - loading}",
                f"{rank},user_annotation,Optimizer.step#SGD.step,{start + 95_000},5000",
            ]
    return "\n".join(lines)


@pytest.fixture
def with_tables(monkeypatch):
    monkeypatch.setattr(readers, "FORMATS", [Table(), *readers.FORMATS])


def test_a_new_format_gets_a_verdict_and_a_report(with_tables, tmp_path):
    (tmp_path / "job.csv").write_text(table(slow_rank=1))
    result = rankscope.analyze(tmp_path)
    assert [(finding.type, finding.rank, finding.cause) for finding in result.findings] == [
        ("Straggler", 1, "DataLoading")
    ]
    assert result.findings[0].share == pytest.approx(0.49, abs=0.01) and "rank 1" in result.to_html()


def test_a_pod_s_trace_must_be_of_one_process(with_tables):
    with pytest.raises(TraceError, match="holds 2 processes"):
        summarise(io.BytesIO(table(slow_rank=1).encode()))


def test_a_file_that_no_format_reads_is_named_for_what_it_is():
    with pytest.raises(TraceError, match="a Git LFS pointer"):
        summarise(io.BytesIO(b"version https://git-lfs"))
