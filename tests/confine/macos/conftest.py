import pytest

from tests.confine.macos.posing import WITHOUT_THE_PROBE, pose


@pytest.fixture
def mac(world):
    """With a script in place of sandbox-exec. It confines nothing, and keeps the last profile."""
    script = f'#!/bin/sh\nprintf %s "$2" >{world.base}/profile\nshift 2\nexec "$@"\n'
    (stand_in := world.write(world.base / "sandbox-exec", script)).chmod(0o755)
    world.env["STAND_IN"] = str(stand_in)
    pose(world, WITHOUT_THE_PROBE)
    return world
