import pytest

from tests.node.start import started
from tests.node.team import Team


@pytest.fixture(scope="session")
def node():
    with started() as node:
        node.install()
        yield node


@pytest.fixture
def team(node):
    team = Team(node)
    yield team
    team.close()
