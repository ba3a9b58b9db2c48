"""A job that uses torch.profiler itself gets its own trace, and can still be captured."""

import pytest

from rankscope.records.outcomes import Outcome
from tests.probe.steering import METHODS, Trainer
from tests.waiting import eventually


def own(trainer, site):
    return trainer.do(f"own_profile('{site.root}/own.json')") == "own trace True"


def test_before_ours(site):
    trainer = Trainer(site)
    assert own(trainer, site)
    said = trainer.job.stderr
    captured = site.capture(steps=3)
    assert (captured.outcomes, captured.methods, trainer.job.stderr) == ([], {"torch.profiler"}, said)
    assert "since the job's own torch.profiler had run before" in captured.told


@pytest.mark.parametrize("method", METHODS)
def test_during_ours_and_after_it(site, method):
    trainer = Trainer(site)
    captured = site.begin(METHODS[method], duration="4s")
    site.await_recording(captured)
    assert own(trainer, site)
    assert (captured.wait().outcomes, captured.methods) == ([], {method})
    assert "ends where the job started its own profiler" in captured.told
    assert own(trainer, site)
    again = site.capture(METHODS[method], steps=3)
    assert (again.told, again.methods, len(again.summaries[0].steps)) == ("", {method}, 3)


def test_during_our_warm_up(site):
    trainer = Trainer(site)
    captured = site.begin(duration="1s", warmup="5s")
    eventually(lambda: list(site.folder.glob("*.json.tmp")), "the warm-up")
    assert own(trainer, site)
    assert (captured.wait().outcomes, captured.methods) == ([], {"torch.profiler"})
    assert len(captured.summaries[0].steps) > 3


def test_all_through_ours(site):
    trainer = Trainer(site)
    trainer.do("theirs = torch.profiler.profile(); theirs.start(); torch.ones(4).cumsum(0)")
    captured = site.capture(duration="1s")
    assert captured.outcomes == [Outcome.BUSY] and len(captured.evidence[0]["steps"]) > 3
    trainer.do("theirs.stop()")
    assert site.capture(steps=3).outcomes == []
    trainer.do(f"theirs.export_chrome_trace('{site.root}/own.json')")
    text = (site.root / "own.json").read_text()
    assert "aten::cumsum" in text and "Rankscope" not in text
