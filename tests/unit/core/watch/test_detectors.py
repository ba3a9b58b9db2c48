"""A detector is one class and one line in a list, and reads any gauge by its name."""

from rankscope.api.watch import IncidentType, Resolution
from rankscope.records.pulses import LOADER_WAIT, Sample
from rankscope.watch import cases, watcher
from rankscope.watch.detectors import DETECTORS
from rankscope.watch.detectors.changes import Closed, Opened
from tests.unit.core.watch.test_watcher import World

HOT = IncidentType("Hot")


class Heat:
    def observe(self, view, now):
        samples = [sample for pod in view.job.training(now) for sample in pod.pulse.gauges.get("celsius", ())]
        hot, case = next((sample for sample in samples if sample.value > 90), None), view.open_case(HOT)
        if hot and not case:
            yield Opened(cases.new(view.watch_uid, HOT, view.job.name, now, f"{hot.of} is hot"))
        elif case and not hot:
            yield Closed(case, now, Resolution.RECOVERED)


def test_a_new_detector_s_incidents_reach_the_status_and_survive_a_failover(monkeypatch):
    monkeypatch.setattr(watcher, "DETECTORS", [*DETECTORS, Heat])

    def hot(member):
        return {"gauges": {"celsius": [Sample(95, "GPU 0")]}}

    world = World().run(30).run(10, pulse=hot)
    assert world.seen == [("Hot", None)] and world.status.incidents[0].verdict == "GPU 0 is hot"
    world.restart()
    assert world.run(10, pulse=hot).run(10).seen == [("Hot", "Recovered")]


def test_the_loader_s_wait_is_read_from_its_gauge():
    world = World().run(60, pulse=lambda member: {"gauges": {LOADER_WAIT: [Sample(0.4)]}})
    assert (world.status.jobs[0].loss.basis, world.status.jobs[0].loss.share) == ("Loader", 0.4)


def test_a_rank_of_another_role_is_no_straggler_and_does_not_lead():
    world = World().change(0, role="rollout").run(60, late=0)
    assert world.seen == [] and world.watcher.jobs[world.members[0].job].lead.member.pod == "train-1"
    assert World().change(0, role="rollout").run(60, late=2).seen == [("Straggler", None)]
