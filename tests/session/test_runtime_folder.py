"""Commands have an XDG_RUNTIME_DIR and a tmux server of their own."""

import os
import socket

import pytest

from tests.support.live import Live
from tests.support.remote import program
from tests.support.world import linux_only

pytestmark = linux_only
CONNECT = "python3 -c 'import socket, sys; socket.socket(1).connect(sys.argv[1])' $XDG_RUNTIME_DIR/"


@pytest.fixture
def runtime(world):
    (folder := world.base / "run").mkdir(0o700)
    world.env["XDG_RUNTIME_DIR"] = str(folder)
    return folder


def test_it_is_writable_and_no_other_session_shares_it(world, runtime):
    with Live(world) as one, Live(world) as two:
        one.works("mkdir $XDG_RUNTIME_DIR/just; ln -s just $XDG_RUNTIME_DIR/link")
        assert one.works("cd $XDG_RUNTIME_DIR; stat -c %a .; ls").split() == ["700", "just", "link"]
        assert two.works("ls $XDG_RUNTIME_DIR") == ""
    assert os.listdir(runtime) == []


@pytest.mark.parametrize("listed", ["db/socket", "db"])
def test_a_listed_socket_is_in_it_and_no_other(world, runtime, listed):
    (runtime / "db").mkdir()
    world.sandbox("user", network={"allowUnixSockets": [str(runtime / listed)]})
    with Live(world) as live, socket.socket(1) as wanted, socket.socket(1) as other:
        live.fails(f"{CONNECT}db/socket")
        for server, name in ((wanted, "db/socket"), (other, "bus")):
            server.bind(str(runtime / name))
            server.listen()
        live.works(f"{CONNECT}db/socket && touch $XDG_RUNTIME_DIR/db/beside")
        live.fails(f"{CONNECT}bus")


def test_tmux_starts_beside_the_one_that_the_session_runs_in(world, runtime):
    program("tmux")
    world.env["TMUX_TMPDIR"] = str(runtime)
    world.host("tmux new -d -s mine 'sleep 60' >/dev/null 2>&1")
    try:
        world.env["TMUX"] = f"{runtime}/tmux-{os.getuid()}/default,1,0"
        with Live(world) as live:
            live.works("tmux new -d -s own 'sleep 60'")
            assert live.works("tmux ls -F '#S'") == "own\n"
        assert world.host("tmux ls -F '#S'").stdout == "mine\n"
        world.sandbox("user", network={"allowUnixSockets": [world.env["TMUX"].split(",")[0]]})
        assert world.run("tmux ls -F '#S'").stdout.endswith("\nmine\n")
    finally:
        world.host("tmux kill-server")
