import pytest

from tests.support.claude import trust


@pytest.fixture
def enabled(world):
    done = world.pinfold("enable", "--yes")
    assert done.returncode == 0, done.stdout
    trust(world.env, world.project)
    return world
