"""The sandbox's own Unix sockets work. The host's open one by one."""

import os
import socket
from contextlib import ExitStack

import pytest

from tests.support.live import Live
from tests.support.remote_servers import Server, greet
from tests.support.world import linux_only

ASK = """
import socket, sys
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1].replace("@", "\\0"))
print(client.recv(100).decode(), end="")
"""


@pytest.fixture
def listen(world):
    world.write("ask.py", ASK)
    with ExitStack() as stack:

        def start(name):
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(name.replace("@", "\0") if "@" in name else str(world.path(name)))
            stack.callback(Server(listener, greet("answers")).close)

        yield start


def test_only_the_listed_socket_of_the_host_answers(world, listen):
    for name in ("~/agent.sock", "~/other.sock", "in-project.sock"):
        listen(name)
    world.sandbox(network={"allowUnixSockets": ["~/agent.sock"]})
    with Live(world) as live:
        assert live.works("python ask.py ~/agent.sock") == "answers\n"
        live.fails("python ask.py ~/other.sock")
        live.fails("python ask.py in-project.sock")
        world.sandbox(network={"allowUnixSockets": []})
        live.fails("python ask.py ~/agent.sock")


def test_a_listed_socket_may_appear_later_and_be_made_again(world, listen):
    world.sandbox(network={"allowUnixSockets": ["~/agent.sock"]})
    with Live(world) as live:
        for _ in range(2):
            live.fails("python ask.py ~/agent.sock")
            listen("~/agent.sock")
            assert live.works("python ask.py ~/agent.sock") == "answers\n"
            world.path("~/agent.sock").unlink()


def test_a_listed_folder_opens_the_sockets_in_it(world, listen):
    world.path("~/run").mkdir()
    listen("~/run/db.sock")
    world.sandbox(network={"allowUnixSockets": ["~/run"]})
    assert world.run("python ask.py ~/run/db.sock").stdout == "answers\n"


def test_a_socket_made_by_one_command_serves_the_next(world, listen):
    server = "s = socket.socket(socket.AF_UNIX); s.bind('own.sock'); s.listen()"
    answer = "os.fork() or s.accept()[0].send(b'own')"
    with Live(world) as live:
        live.works(f'python -c "import os, socket; {server}; {answer}"')
        assert live.works("python ask.py own.sock") == "own"


def test_all_sockets_can_be_opened_at_once_with_a_warning(world, listen):
    listen("~/any.sock")
    assert "answers" not in world.run("python ask.py ~/any.sock").stdout
    world.sandbox(network={"allowAllUnixSockets": True})
    output = world.run("python ask.py ~/any.sock").stdout
    assert output.endswith("answers\n") and "amounts to the whole host" in output


def test_listing_dockers_socket_brings_a_warning(world):
    for name, warned in (("agent", False), ("docker", True)):
        world.sandbox(network={"allowUnixSockets": [f"~/{name}.sock"]})
        assert ("amounts to the whole host" in world.run("true").stdout) == warned


@linux_only
def test_an_abstract_socket_of_the_host_stays_shut(world, listen):
    listen(name := f"@pinfold-test-{os.urandom(8).hex()}")
    world.sandbox(network={"allowAllUnixSockets": True})
    assert world.host(f"python ask.py {name}").stdout == "answers\n"
    assert "answers" not in world.run(f"python ask.py {name}").stdout
