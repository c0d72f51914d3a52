"""Services that would act for a command: name look-ups, and WSL2's Windows programs.

Each is a listener of the test's own, in a /run of its own.
"""

import os
import socket
import sys
from contextlib import ExitStack

import pytest

from tests.support.live import Live
from tests.support.reduced import MODES, prepared, rearranged, reduce
from tests.support.world import linux_only

pytestmark = linux_only
CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
LOOK_UPS = ("nscd/socket", "systemd/resolve/io.systemd.Resolve")


@pytest.fixture
def listen(world):
    with ExitStack() as made:

        def listen(name):
            path = world.base / "run" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            made.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))

        yield listen


def connect(name):
    return f"{sys.executable} -Ic '{CONNECT}' /run/{name}"


def test_no_name_is_looked_up_through_a_service_even_with_all_sockets_open(world, listen):
    reduce(world, "systemd-resolved").sandbox(network={"allowAllUnixSockets": True})
    with Live(world) as live:
        live.works("true")  # the services start later than the session
        for name in (*LOOK_UPS, "other"):
            listen(name)
        live.works(connect("other"))
        for name in LOOK_UPS:
            assert "PermissionError" in live.fails(connect(name))


def test_names_still_resolve_after_resolved_rewrites_or_removes_its_file(world):
    reduce(world, "systemd-resolved").sandbox(network={"allowedDomains": ["listed.invalid"]})
    stub = world.base / "run/systemd/resolve/stub-resolv.conf"
    with Live(world) as live:
        live.works("getent ahostsv4 listed.invalid")
        os.replace(world.write(stub.with_name("new"), "nameserver 127.0.0.53\n"), stub)
        live.works("getent ahostsv4 listed.invalid")
        stub.unlink()
        live.works("getent ahostsv4 listed.invalid")


@pytest.mark.parametrize("mode", ["native", "no-landlock"])
@pytest.mark.parametrize(
    "network",
    [{}, {"allowAllUnixSockets": True}, {"allowUnixSockets": ["/run/WSL", "/run/WSL/1_interop"]}],
)
def test_a_windows_program_is_no_way_out(world, listen, mode, network):
    """As in WSL2, the kernel hands an MZ file to a helper, which calls a socket under /run/WSL."""
    helper = world.write(world.base / "init", f"#!/bin/sh\necho helper\n{connect('WSL/1_interop')}")
    helper.chmod(0o755)
    world.write("cmd.exe", "MZ").chmod(0o755)
    formats = "/proc/sys/fs/binfmt_misc"
    register = f"echo :WSLInterop:M::MZ::{helper}:P >{formats}/register"
    interop = prepared(f"mount -t binfmt_misc none {formats}; {register}")
    if world.call([*interop, "true"]).returncode != 0:
        pytest.skip("this kernel gives a user namespace no binfmt_misc of its own")
    world.wrapper = [*interop, *rearranged(world), *MODES[mode]]
    listen("WSL/1_interop")
    assert world.call([*world.wrapper, "./cmd.exe"]).returncode == 0
    world.sandbox(network=network)
    done = world.run("./cmd.exe")
    assert done.returncode != 0 and "helper" in done.stdout and "PermissionError" in done.stdout
