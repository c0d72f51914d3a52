import pytest


@pytest.fixture
def world(world):
    world.settings("user", {"pinfold": {"broker": False}})
    return world
