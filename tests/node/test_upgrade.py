from rankscope import names
from tests.node.images import RELEASED_REGISTRY, ours
from tests.node.team import Team, line_of, status_of
from tests.release.source import released


def test_a_job_trains_on_through_an_upgrade_from_the_release_and_is_still_explained(node):
    node.load(node.builder().released())
    node.uninstall()
    node.run("kubectl", "delete", "-f", released() / "crds", "--ignore-not-found")
    node.install(released(), RELEASED_REGISTRY)
    team = Team(node)
    try:
        team.job("old", pods=2)
        team.await_state("old", "Healthy")
        node.install()
        team.await_steps("old")
        team.order("old", "tokenise", rank=1)
        status = team.capture("old", "--steps", "8")
        finding = status["findings"][0]
        assert (finding["rank"], finding["where"]["line"]) == (1, line_of("sleep(0.7)")), status
        for pod in team.pods("old"):
            assert pod["spec"]["initContainers"][-1]["image"] == ours("sidecar", RELEASED_REGISTRY)
            assert status_of(pod, names.SIDECAR)["restartCount"] == 0
        team.finish("old")
        assert team.incidents("old", "Crash", "Hang") == []
    finally:
        team.close()
        node.install()
