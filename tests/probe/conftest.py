import pytest

from bench.local import Site


@pytest.fixture
def site():
    with Site() as made:
        yield made
