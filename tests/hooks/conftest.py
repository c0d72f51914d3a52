import pytest

from tests.support.claude import trust
from tests.support.claude_stand_in import StandIn


@pytest.fixture
def enabled(world):
    done = world.pinfold("enable", "--yes")
    assert done.returncode == 0, done.stdout
    trust(world.env, world.project)
    return world


@pytest.fixture
def host(enabled):
    with StandIn(enabled) as stand_in:
        yield stand_in
