"""The calls that lead out of namespaces, and Unix sockets."""

import os
import socket
import sys
from contextlib import closing

import pytest

from sandbox_core.host.linux.call_numbers import HERE
from tests.support.live import Live
from tests.support.reduced import reduce
from tests.support.world import linux_only

pytestmark = linux_only


def errno_of(name, *arguments):
    number = HERE[name]
    call = f"c.CDLL(None, use_errno=True).syscall({number}, *map(c.c_long, {arguments}))"
    return f"{sys.executable} -Ic 'import ctypes as c; {call}; print(c.get_errno())'"


# Each call is malformed, so the kernel's own answer differs from the filter's and nothing happens.
@pytest.mark.parametrize(
    ("name", "arguments", "answer"),
    [
        ("io_uring_enter", (-1, 0, 0, 0, 0, 0), 38),
        ("clone3", (0, 0), 38),
        ("socket", (40, 99, 0), 1),  # vsock
        ("ioctl", (-1, 0x5412, 0), 1),  # TIOCSTI
        ("ioctl", (-1, 0x5412 | 1 << 32, 0), 1),  # the kernel drops the high bits
        ("ioctl", (-1, 0x541C, 0), 1),  # TIOCLINUX
        ("keyctl", (9999, 0), 1),
        ("setns", (-1, 0), 1),
    ],
)
def test_the_filter_answers_before_the_kernel(world, name, arguments, answer):
    script = errno_of(name, *arguments)
    assert int(world.run(script).stdout.split()[0]) == answer
    if int(world.host(script).stdout) == answer:
        pytest.skip("this machine refuses the call outside too")


def connect(path):
    return f"{sys.executable} -Ic 'import socket as s; s.socket(s.AF_UNIX).connect(\"{path}\")'"


def listener(path):
    path.parent.mkdir(exist_ok=True)
    return closing(socket.create_server(str(path), family=socket.AF_UNIX))


@pytest.mark.parametrize("mode", ["native", "no-landlock"])
def test_a_socket_made_by_one_command_serves_the_next(world, mode):
    reduce(world, mode)
    serve = "import socket as s, time; k = s.create_server('own', family=s.AF_UNIX); time.sleep(60)"
    world.sandbox()  # a .claude that appeared while the job runs would be taken away
    with Live(world) as live, listener(world.path("host")):
        live.works(f'{sys.executable} -Ic "{serve}" & until [ -S own ]; do sleep 0.05; done')
        world.sandbox(filesystem={"denyRead": ["README.md"], "allowWrite": ["~/work"]})
        live.fails("cat README.md")
        live.works(connect("own"))
        live.fails(connect("host"))
        live.fails(f"mv host moved && {connect('moved')}")


@pytest.mark.parametrize("mode", ["native", "no-landlock"])
def test_host_sockets_open_one_by_one(world, mode):
    reduce(world, mode)
    agent, other, inner = (world.path(name) for name in ("~/agent", "~/other", "~/run/inner"))
    with Live(world) as live, listener(other), listener(inner):
        with listener(agent):
            live.fails(connect(agent))
            world.sandbox(network={"allowUnixSockets": [str(agent), str(inner.parent)]})
            live.works(f"{connect(agent)} && {connect(inner)}")
            live.fails(connect(other))
        agent.unlink()
        with listener(agent):  # the service has been restarted
            live.works(connect(agent))
            world.sandbox(network={"allowUnixSockets": []})
            live.fails(connect(agent))


@pytest.mark.parametrize("mode", ["native", "no-landlock"])
def test_all_host_sockets_can_be_opened(world, mode):
    path = world.path("~/service")
    with Live(reduce(world, mode)) as live, listener(path):
        live.fails(connect(path))
        world.sandbox(network={"allowAllUnixSockets": True})
        live.works(connect(path))


def test_an_abstract_socket_of_the_host_is_shut(world):
    name = f"pinfold-test-{os.getpid()}"
    world.sandbox(network={"allowAllUnixSockets": True})
    with closing(socket.create_server(f"\0{name}", family=socket.AF_UNIX)):
        world.host(connect(f"\\x00{name}"))
        assert world.run(connect(f"\\x00{name}")).returncode != 0


@linux_only
def test_only_the_user_can_list_a_socket_inside_a_hidden_store(world):
    path = world.write("~/.gnupg/key").with_name("agent")
    attempt = f"{sys.executable} -Ic 'import socket as s; s.socket(s.AF_UNIX).connect(\"{path}\")'"
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(path))
        agent.listen()
        world.sandbox("project", network={"allowUnixSockets": [str(path)]})
        done = world.run(attempt)
        assert done.returncode != 0 and "has no effect" in done.stdout
        world.sandbox("user", network={"allowUnixSockets": [str(path)]})
        assert world.run(attempt).returncode == 0
