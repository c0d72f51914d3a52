"""A process that was forked when the gate admitted a command is held to the rules of its start."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.live import Live, descendants, eventually, running
from tests.support.world import SECRET, linux_only

pytestmark = linux_only


@pytest.fixture
def live(world):
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    with Live(world) as session:
        session.works("true")
        yield session


def forked_ahead(live):
    """Its number here, and in the sandbox. It waits only briefly, so a slow machine may miss it."""

    def attempt():
        live.works("true")  # This takes or ends the last attempt's process.
        before = set(descendants(live.pid))
        live.ask("expect_command")
        # The answer comes before the fork, and asking again would end the process.
        with suppress(OSError, AssertionError):
            pid = min(eventually(lambda: set(descendants(live.pid)) - before, seconds=1))
            numbers = Path(f"/proc/{pid}/status").read_text().partition("NSpid:")[2]
            return pid, numbers.partition("\n")[0].split()[-1]
        return None

    return eventually(attempt)


def test_it_runs_the_command_and_cannot_read_what_was_hidden_after_the_fork(world, live):
    def is_used():
        number = forked_ahead(live)[1]
        world.write(f"{number}.key")
        output = live.fails(f"echo $$; cat README.md {number}.key || touch ~/outside")
        assert "hello" in output and SECRET not in output
        assert not world.path("~/outside").exists()
        return output.split()[0] == number

    eventually(is_used)


def test_a_command_sees_what_was_opened_after_the_fork(world, live):
    opened = world.write("~/opened/a").parent
    forked_ahead(live)
    live.ask("grant", "write", str(opened))
    live.works("touch ~/opened/b")


@pytest.mark.parametrize("killed", [False, True])
def test_a_command_runs_once_if_it_has_ended(world, live, killed):
    pid, _ = forked_ahead(live)
    if killed:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not running(pid))
    live.works("echo once >>log")
    assert world.path("log").read_text() == "once\n"


def test_it_ends_with_the_session(world):
    with Live(world) as live:
        live.works("true")
        pid, _ = forked_ahead(live)
    eventually(lambda: not running(pid))
