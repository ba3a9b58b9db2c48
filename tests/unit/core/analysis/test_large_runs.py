"""What is done otherwise for a run of thousands of pods."""

import asyncio
import multiprocessing
import re
from functools import partial

import pytest
from msgspec.structs import replace

from rankscope.analysis import run
from rankscope.run.apart import analyze_apart
from rankscope.storage.location import POD_PROBE, pod_path
from rankscope.storage.manifest import Artifact
from tests.unit.core.analysis.finished import finished_run
from tests.unit.core.analysis.test_same_verdict import GPUS, OWN, SLOW, hung


def test_another_process_gives_the_same_answer_and_files(tmp_path):
    here = finished_run(tmp_path / "here", SLOW, hung(), [GPUS, OWN])
    apart = finished_run(tmp_path / "apart", SLOW, hung(), [GPUS, OWN], analyze=analyze_apart)
    assert apart == here and here.findings
    for name in "report.html", "analysis.json", "evidence.json":
        assert (tmp_path / "apart" / name).read_bytes() == (tmp_path / "here" / name).read_bytes()
    assert not multiprocessing.active_children()


def test_that_process_reads_through_the_controller(tmp_path):
    asked, path = [], pod_path("slow", POD_PROBE)

    def analyze(manifest, digests, data, contributions, _):
        probed = Artifact(path=path, pod="slow", collector="torch", bytes=2, sha256="")
        return analyze_apart(replace(manifest, derived=[probed]), digests, data, contributions, asked.append)

    assert finished_run(tmp_path, SLOW, analyze=analyze).findings[0].rank == 1
    assert asked == [path]


def test_its_failure_is_raised_and_not_waited_for():
    with pytest.raises((EOFError, ConnectionError)):
        analyze_apart(None, {"pod": b"not compressed"}, {}, [], print)
    assert not multiprocessing.active_children()


def test_it_is_ended_once_nobody_waits_for_it(tmp_path):
    with pytest.raises(asyncio.CancelledError):
        finished_run(tmp_path, SLOW, analyze=partial(analyze_apart, is_wanted=lambda: False))
    assert not multiprocessing.active_children()


def test_the_report_links_the_manifest_and_the_named_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_MAX_LINKS", 2)
    finished_run(tmp_path, SLOW)
    links = set(re.findall(r'href="\./([^"]+)"', (tmp_path / "report.html").read_text()))
    assert {"manifest.json", "pods/slow/t0.json.gz", "pods/a/t0.json.gz"} <= links
    assert "pods/c/t0.json.gz" not in links
