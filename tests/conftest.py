import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.claude import trust
from tests.support.claude_stand_in import StandIn
from tests.support.world import World, remove_world

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A background job starts with it ignored, and then no shell that a test starts could trap it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def world():
    # Not under /tmp, which the sandbox may write: a home there would prove nothing.
    base = Path(tempfile.mkdtemp(prefix="pf-", dir="/var/tmp")).resolve()
    yield World(base)
    remove_world(base)


@pytest.fixture
def broker(world, request):
    world.settings("user", {"pinfold": {"broker": request.param}})
    return request.param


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
