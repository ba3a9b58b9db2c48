"""A watched job whose loss, scaler and batches the probe looks at."""

from pathlib import Path

from tests.probe import pythons

JOB = Path(__file__).with_name("jobs") / "scaled.py"


class Watch:
    def __init__(self, site):
        self.site, self.statuses, site.probes.listener = site, [], self

    def heard(self, container, status):
        self.statuses.append(status)
        self.site.probes.send(container, status.pid, {"watch": True})

    def lost(self, container, status):
        pass


def test_a_compiled_step_with_a_scaler_is_the_same_bit_for_bit(site):
    watch = Watch(site)
    plain, probed = site.start(JOB, prepared=False), site.start(JOB)
    assert plain.wait() == probed.wait() == 0
    assert probed.stdout == plain.stdout and probed.stderr.count("\n") == plain.stderr.count("\n")
    last = watch.statuses[-1]
    assert (last.error, last.step) == (None, 80)
    for [run] in last.learning.losses, last.learning.updates:
        assert 50 <= run.first_step < run.last_step < 60 and run.end


def test_the_oldest_python_tells_all_that_a_watch_needs(site):
    watch, python, job = Watch(site), pythons.python("3.8"), JOB.with_name("watched.py")
    plain, probed = site.start(job, python=python, prepared=False), site.start(job, python=python)
    assert plain.wait() == probed.wait() == 0
    assert (probed.stdout, probed.stderr) == (plain.stdout, plain.stderr)
    statuses, last = watch.statuses, watch.statuses[-1]
    assert (last.error, last.step) == (None, 80)
    for [run] in last.learning.losses, last.learning.updates:
        assert 50 <= run.first_step < run.last_step < 60 and run.end
    assert any(status.holdings and status.holdings.host for status in statuses)
    assert any(status.work for status in statuses)

    def functions(sights):
        return {frame.function for sight in sights for frame in sight.stack}

    assert "evaluate" in functions(status.sample for status in statuses if status.sample and status.sample.is_no_grad)
    assert {"as_lists", "with_pickle"} <= functions(state for status in statuses for state in status.taken_states)
    assert "with_torch" in functions(point for status in statuses for point in status.turning_points if point.is_save)
