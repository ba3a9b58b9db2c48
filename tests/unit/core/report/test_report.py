import random
import re

import pytest

from rankscope.records.analysis import Analysis, Cause, Change, Comparison, Finding, FindingType, Rank
from rankscope.records.summary import Band, Collective, Device, Digest, Launches, Phases, Tally
from rankscope.report import Section, move_links, render
from rankscope.report.heatmap import MAX_COLUMNS, HeatMap

MARKUP = '</pre></title><img src="x" onerror="alert(1)"><a href="./x">{{ 7 * 7 }}'


def job(size, slow=(), name="gemm"):
    """Made-up ranks, of which the slow ones load for 80 ms more, and their analysis."""
    noise = random.Random(size)
    ranks = []
    for number in range(size):
        work = [us * noise.uniform(0.97, 1.03) for us in (4e3 + 8e4 * (number in slow), 3e4, 6e4, 8e3)]
        waiting = 2e5 - sum(work) - 2e3
        digest = Digest(
            seconds=4,
            bands=[Band(20, Phases(*work, waiting, 2e3))],
            step_times=[2e5 * noise.uniform(0.98, 1.02) for _ in range(20)],
            device=Device(4e6, 3.8e6, 2e6, 2e6, 2e5),
            launches=Launches(9000, 210, 800, 2e5, 900),
            kernels=[Tally(f"{name}_{at}", 100, 4e5 / (at + 1) * noise.uniform(0.9, 1.1)) for at in range(32)],
            collectives=[Collective("all_reduce", "0", name, size, 25 << 20, 20, 20 * waiting)],
        )
        pod = f"llama-{number // 8}"
        ranks.append(Rank(number, digest, pod=pod, node=f"gpu-{number // 8}", file=f"pods/{pod}/{number}.json.gz"))
    findings = [
        Finding(FindingType.STRAGGLER, f"{ranks[at]} is slow in {name}", name, name, 0.4, Cause.DATA_LOADING, at)
        for at in slow
    ]
    return Analysis(findings[0].message if findings else "no rank holds the others back", findings), ranks


def page_full_of(text):
    analysis, ranks = job(20, [3], name=text)
    ranks[3] = Rank(3, ranks[3].digest, pod=text, node=text, file=text)
    change = Change(text, 0, 5)
    analysis = Analysis(text, analysis.findings, None, Comparison(text, change, [change], [change]), [text])
    section = Section(text, text, [text], [[text]], [(text, text)])
    return render(text, analysis, ranks, [text, "javascript:alert(1)"], [(text, text)], [section])


def test_one_slow_rank_among_thousands_keeps_its_colour():
    _, ranks = job(8192, [5001])
    heat = HeatMap(ranks, {5001})
    columns = heat.columns()
    [marked] = [column for column in columns if column.stragglers]
    assert len(columns) == MAX_COLUMNS
    assert [(cell.rank.number, cell.shade) for cell in marked.cells[::4]] == [(5001, "more5"), (5001, "less5")]
    assert {column.cells[0].shade for column in columns if column is not marked} == {"even"}
    assert heat.rows()[0].rank.number == 5001


def test_of_two_ranks_the_slow_one_is_coloured():
    heat = HeatMap(job(2, [1])[1], {1})
    assert [[cell.shade for cell in heat.cells(line)[::4]] for line in heat.rows()] == [
        ["even", "even"],
        ["more5", "less5"],
    ]


def test_the_largest_job_makes_a_small_page():
    analysis, ranks = job(8192, [7])
    page = render("big", analysis, ranks, [rank.file for rank in ranks])
    assert len(page) < 4e6
    assert "rank 8191 (pod llama-1023, node gpu-1023)" in page


@pytest.mark.parametrize(
    "digests", [[], [Digest(0, [])], [Digest(0, [Band(1, Phases())], [0], device=Device(0, 0, 0, 0, 0))] * 20]
)
def test_too_little_data_still_gives_the_verdict(digests):
    ranks = [Rank(number, digest) for number, digest in enumerate(digests)]
    assert "too little data</h1>" in render("run", Analysis("too little data", []), ranks)


def test_names_stay_text_and_links_stay_relative():
    page = page_full_of(MARKUP + "\udcff")
    assert "<img" not in page and "{{ 7 * 7 }}" in page
    links = re.findall(r'href="([^"]*)"', move_links(page, "bucket"))
    assert len(links) == 2 and links[1] == "./bucket/javascript%3Aalert%281%29"


def test_sections_stand_in_order():
    analysis, ranks = job(4, [3])
    sections = [Section("Later"), Section("Stacks", urgent=True)]
    page = render("run", analysis, ranks, ["a"], [("llama-9", "It is gone.")], sections)
    assert re.findall("<h2>(.*)</h2>", page) == [
        *("Stacks", "Pods that did not deliver", "Ranks by phase", "Steps"),
        *("Later", "Devices", "Kernels", "Collectives", "Files"),
    ]
