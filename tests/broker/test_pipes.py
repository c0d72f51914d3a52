"""Commands write the named pipes that they have made, and none of the host's."""

import os

import pytest

from tests.support.live import Live
from tests.support.world import linux_only

pytestmark = linux_only


@pytest.mark.parametrize("name", ["~/player/control", "control"])
def test_a_pipe_of_the_hosts_is_shut_until_a_rule_names_it(world, name):
    (pipe := world.path(name)).parent.mkdir(exist_ok=True)
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    with Live(world) as live:
        for write in (
            f"echo no >{pipe}",
            f"echo no 1<>{pipe}",
            f"exec 5<{pipe}; echo no >/dev/fd/5",
        ):
            assert "Permission denied" in live.fails(write)
        assert "named pipe" in live.told()
        world.sandbox("user", filesystem={"allowWrite": [str(pipe)]})
        live.works(f"echo yes >{pipe}")
    assert os.read(reader, 99) == b"yes\n"
    os.close(reader)


def test_a_commands_own_pipe_serves_later_commands_under_any_name(live):
    live.works("mkfifo first; for n in $(seq 150); do mkfifo p$n; rm p$n; done; mv first own")
    assert live.works("echo mine >own & cat own") == "mine\n"
