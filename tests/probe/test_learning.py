"""A watched job whose loss, scaler and batches the probe looks at."""

from pathlib import Path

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
