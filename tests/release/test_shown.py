"""The page and the commands show what the releases stored."""

import json

import pytest

from rankscope_cli.commands import top
from tests.release.source import STORED, stored_json, stored_session
from tests.release.test_stored import RUNS
from tests.unit.cli.conftest import rankscope, ui
from tests.unit.cli.page import Cluster, visible

__all__ = ["rankscope", "ui"]

WATCH = stored_json("watch/profilewatch.json")


def in_ml(resource):
    """The resource as it would be in the namespace that the page shows."""
    return json.loads(json.dumps(resource).replace(resource["metadata"]["namespace"], "ml"))


@pytest.mark.parametrize("name", RUNS)
def test_the_command_analyses_a_run(name, rankscope):
    done = rankscope("analyze", STORED / name / "run", "--json")
    found, told = json.loads(done.stdout)["findings"][0], stored_session(name)["status"]["findings"][0]
    assert (done.returncode, found["type"], found["rank"]) == (0, told["type"], told["rank"])


@pytest.mark.parametrize("name", RUNS)
def test_the_page_shows_a_session(name, ui):
    session = in_ml(stored_session(name))
    ui.cluster.sessions = {session["metadata"]["name"]: session}
    assert session["status"]["findings"][0]["message"] in ui.text(f"/runs/{session['metadata']['name']}")


def test_the_command_lists_a_watch_s_jobs(rankscope, monkeypatch):
    cluster = Cluster()
    cluster.held.watches = [in_ml(WATCH)]
    monkeypatch.setattr(top, "Connection", lambda options: cluster)
    jobs = json.loads(rankscope("top", "-o", "json").stdout)["jobs"]
    [late] = [job for job in WATCH["status"]["jobs"] if job["state"] == "Straggling"]
    assert (jobs[0]["state"], jobs[0]["loss"]["share"]) == ("Straggling", late["loss"]["share"])


@pytest.mark.parametrize("incident", WATCH["status"]["incidents"], ids=lambda incident: incident["type"])
def test_the_page_shows_an_incident_from_the_status_and_from_the_bucket_alone(incident, ui):
    folder, watch = STORED / "watch/incidents" / incident["id"], in_ml(WATCH)
    ui.run.store.update({f"ml/_watches/all/{folder.name}/{path.name}": path.read_bytes() for path in folder.iterdir()})
    ui.cluster.watches = [watch]
    assert visible(incident["verdict"].replace("<", "&lt;")) in ui.text(f"/incidents/{incident['id']}")

    watch["status"]["incidents"] = []
    assert incident["where"]["function"] in ui.text(f"/incidents/{incident['id']}")
