"""A network of the test's own: a laptop, where pinfold runs, wired to one remote host.

Each is a network namespace, and no other address has a route. Servers run on threads of the test,
on sockets made in either one. It needs no root.
"""

import os
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme

from tests.support.remote_servers import Server, reached, web

LAPTOP, REMOTE = "192.0.2.1", "192.0.2.10"  # RFC 5737
NAMES = ("registry.test", "api.test", "other.test", "db.test", "git.test", "proxy.test")
UID = 4242
_TRUST = (
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
    "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "npm_config_cafile",
)  # fmt: skip


def program(name):
    """Its path. The test is skipped without it."""
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    return found or pytest.skip(f"needs {name}")


class Machine:
    """One network namespace. `wrapper` starts a program there, as the user `dev`."""

    def __init__(self, create, as_dev, stack):
        self._stack = stack
        self._control, theirs = socket.socketpair()
        holder = [sys.executable, "-I", "-S", Path(__file__).with_name("remote_holder.py")]
        with theirs:
            process = stack.enter_context(subprocess.Popen([*create, *holder], stdin=theirs))
        stack.callback(self._control.close)
        assert self._control.recv(1), "this system refuses user namespaces"
        self.pid = process.pid
        is_nested = not os.path.samefile(f"/proc/{self.pid}/ns/user", "/proc/self/ns/user")
        user = ["-U", "--preserve-credentials"] * is_nested
        self.as_root = ["nsenter", f"--target={self.pid}", "-n", *user]
        self.wrapper = [*self.as_root, *as_dev]

    def configure(self, *commands):
        """Run `ip` commands."""
        batch = [*self.as_root, program("ip"), "-batch", "-"]
        subprocess.run(batch, input="\n".join(commands), text=True, check=True)

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM):
        self._control.send(bytes([family, kind]))
        return socket.socket(fileno=socket.recv_fds(self._control, 1, 1)[1][0])

    def serve(self, port, handle, context=None, address=""):
        """Call `handle(connection)` for each client, until the test ends."""
        listener = self.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        server = Server(listener, handle, context)
        self._stack.callback(server.close)
        return server

    def connect(self, port, address="127.0.0.1"):
        sock = self._stack.enter_context(
            self.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        )
        sock.settimeout(60)
        sock.connect((address, port))
        return sock


class Network(ExitStack):
    """Sets `world.wrapper`, so that `world.run`, `world.pinfold` and `Live` are on the laptop."""

    def __init__(self, world):
        super().__init__()
        self.world = world
        self.requests = []  # all that `web` has served
        self.ca = trustme.CA()
        self._names = {}

    def __enter__(self):
        if sys.platform != "linux":
            pytest.skip("a network of the test's own needs Linux namespaces")
        for name in ("ip", "nsenter", "unshare"):
            program(name)
        with ExitStack() as failing:
            failing.push(self)
            self._start()
            failing.pop_all()
        return self

    def name(self, name, address=REMOTE):
        """Make a name resolve on the laptop. Certificates made from now on cover it."""
        self._names[name] = address
        lines = (f"{address} {name}\n" for name, address in self._names.items())
        (self.etc / "hosts").write_text("".join(lines))

    def context(self, *names):
        """For a server. The laptop's clients trust it, through their usual variables."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ca.issue_cert(*(names or (*self._names, REMOTE))).configure_cert(context)
        return context

    def web(self, app=reached):
        """Serve `app` (see remote_servers.web) on the remote host's ports 80 and 443."""
        handle = web(app, self.requests)
        self.remote.serve(80, handle)
        self.remote.serve(443, handle, self.context())

    def hosts_reached(self):
        return [request.host for request in self.requests]

    def outside(self, script, **options):
        """Run a script on the laptop, with no sandbox."""
        return self.world.call([*self.laptop.wrapper, "bash", "-c", script], **options)

    def _laptop_commands(self):
        """The prefix that makes the laptop's network, and the one that gives up root there."""
        return ["unshare", "-Urn"], ["unshare", f"--map-user={UID}", f"--map-group={UID}"]

    def _start(self):
        world = self.world
        self.etc = etc = world.base / "etc"  # what both machines have in /etc
        create, become_dev = self._laptop_commands()
        as_dev = [*_show_etc(etc, world.home), *become_dev]
        for name, address in {"localhost": "127.0.0.1", **dict.fromkeys(NAMES, REMOTE)}.items():
            self.name(name, address)
        self.laptop = Machine(create, as_dev, self)
        self.remote = Machine([*self.laptop.as_root, "unshare", "-n"], as_dev, self)
        self.laptop.configure(f"link add eth0 type veth peer name eth0 netns {self.remote.pid}")
        for machine, address in ((self.laptop, LAPTOP), (self.remote, REMOTE)):
            machine.configure(
                f"addr add {address}/24 dev eth0", "link set lo up", "link set eth0 up"
            )
        self.ca_file = etc / "ca.pem"
        self.ca.cert_pem.write_to_path(self.ca_file)
        world.env |= dict.fromkeys(_TRUST, str(self.ca_file))
        world.wrapper = self.laptop.wrapper


def _show_etc(etc, home):
    """A command prefix that shows `etc`'s files in /etc."""
    etc.mkdir()
    files = {
        "hosts": "",
        "resolv.conf": "nameserver 127.0.0.1\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "passwd": f"root:x:0:0::/root:/bin/sh\ndev:x:{UID}:{UID}::{home}:/bin/bash\n",
        "group": f"root:x:0:\ndev:x:{UID}:\n",
    }
    for name, text in files.items():
        (etc / name).write_text(text)
    mounts = [f"mount --bind {shlex.quote(str(etc / name))} /etc/{name}" for name in files]
    if os.path.isdir("/etc/ssh"):
        (etc / "ssh").mkdir()
        mounts.append(f"mount --bind {shlex.quote(str(etc / 'ssh'))} /etc/ssh")
    if os.path.isdir("/run/nscd"):  # it would answer for the real machine
        mounts.append("mount -t tmpfs tmpfs /run/nscd")
    script = "; ".join([*mounts, 'exec "$@"'])
    return ["unshare", "-m", "sh", "-ec", script, "-"]


@pytest.fixture
def net(world):
    with Network(world) as network:
        yield network
