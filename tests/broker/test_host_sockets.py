"""A socket on which a program outside listens stays in its place, and so does its lock."""

import socket
import sys

import pytest

from tests.support.live import Live, eventually
from tests.support.world import linux_only

pytestmark = linux_only
PYTHON = f"{sys.executable} -Ic"
ATTEMPTS = (
    "rm run/db",
    "rm run/db.lock",
    "mv run/db run/other",
    "mv run/db.lock run/other",
    "touch new; mv new run/db",
    "touch new; mv new run/db.lock",
    "echo 1 >run/db.lock",
    "chmod 0 run/db",
    "mv run moved",
    "rm -r run",
)


def serve(world, kind=socket.SOCK_STREAM):
    world.write("run/db.lock", "4242")
    server = socket.socket(socket.AF_UNIX, kind)
    server.bind(str(world.path("run/db")))
    if kind == socket.SOCK_STREAM:
        server.listen()
        server.setblocking(False)
    return server


@pytest.mark.parametrize("broker", [True, False])
def test_it_stays_until_nothing_listens(world, broker):
    world.settings("user", {"pinfold": {"broker": broker}})
    with Live(world) as live:
        with serve(world) as server:
            before = world.path("run/db").stat()
            for attempt in ATTEMPTS:
                live.fails(attempt)
            assert "the user's own programs" in live.ask("told", "rm run/db")[0]
            assert world.path("run/db").stat() == before
            assert world.path("run/db.lock").read_text() == "4242"
            with pytest.raises(BlockingIOError):  # and looking at it made no connection
                server.accept()
        for attempt in ATTEMPTS:
            world.host("rm -rf run moved")
            serve(world).close()
            live.works(attempt)


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_one_that_is_newer_than_the_command_stays_too(world, kind):
    job = "until [ -e go ]; do sleep .05; done; rm run/db; echo $? >status; mv status done"
    with Live(world) as live:
        live.works(f"({job}) >/dev/null 2>&1 &")
        with serve(world, kind):
            world.write("go")
            eventually(world.path("done").exists)
            assert world.path("done").read_text() == "1\n"


def test_the_sandboxs_own_can_go_while_it_listens(world):
    code = (
        "import os, socket; s = socket.socket(socket.AF_UNIX); s.bind('run/new'); s.listen();"
        "os.rename('run/new', 'run/db'); os.chmod('run/db', 0o600); os.rename('run', 'moved');"
        "os.remove('moved/db.lock'); os.remove('moved/db')"
    )
    done = world.run(f'mkdir run; touch run/db.lock; {PYTHON} "{code}"')
    assert (done.returncode, done.stdout) == (0, "")


def test_a_listed_socket_and_an_x_servers_keep_their_locks(world):
    world.sandbox(network={"allowUnixSockets": [str(world.path("run/db"))]})
    world.host("mkdir .X11-unix; touch .X7-lock .X8-lock")
    with serve(world), socket.socket(socket.AF_UNIX) as display, Live(world) as live:
        display.bind(str(world.path(".X11-unix/X7")))
        for name in ("run/db", "run/db.lock", ".X7-lock"):
            live.fails(f"rm {name}")
        live.works("rm .X8-lock")
