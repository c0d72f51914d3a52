"""Unix sockets on a kernel whose Landlock cannot tell them apart."""

import socket
import sys
import textwrap
from contextlib import ExitStack

import pytest

from tests.support.doctor import Report
from tests.support.live import Live
from tests.support.reduced import LINUX_5_15, MODES, reduce
from tests.support.remote import program
from tests.support.world import linux_only

pytestmark = linux_only

HEAD = """
import ctypes, errno, os, signal, socket, struct, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def unix(kind=socket.SOCK_STREAM): return socket.socket(socket.AF_UNIX, kind)
def serve(name, kind=socket.SOCK_STREAM, backlog=100):
    server = unix(kind); server.bind(name); server.listen(backlog)
    return server
def attempt(name, client=None):
    return errno.errorcode.get((client or unix()).connect_ex(name), "connected")
"""
EVERYDAY = """
    os.makedirs("d/e"); os.symlink("d/e/s", "link"); open("file", "w").close()
    servers = serve("d/e/s"), serve("\\0own"), serve("packets", socket.SOCK_SEQPACKET)
    serve("stale").close()
    folder = os.open("d/e", os.O_PATH)
    for name in ("d/e/s", os.path.abspath("d/e/s"), "link", f"/proc/self/fd/{folder}/s", "\\0own",
                 "\\0none", "stale", "file", "d", "none", "file/s", "d/e/s/", "packets"):
        print(attempt(name))
    print(attempt("packets", unix(socket.SOCK_SEQPACKET)))
    client = unix()
    print(attempt("link", client), attempt("link", client), client.getpeername())
    print(os.get_blocking(client.fileno()))
    os.rename("d/e/s", "moved"); print(attempt("moved"))
    os.chmod("moved", 0); print(attempt("moved"))
    for fd, address, size in ((99, b"", 2), (0, b"\\0\\0", 2), (client.fileno(), None, 16),
                              (client.fileno(), b"\\1\\0link" + bytes(200), 120)):
        print(libc.connect(fd, address, size), ctypes.get_errno())
    web = socket.create_server(("127.0.0.1", 0))
    where = web.getsockname()
    print(attempt(where, socket.socket()), attempt(where, socket.socket(type=socket.SOCK_DGRAM)))
    eager = socket.socket(); eager.setblocking(False)
    print(attempt(where, eager), os.get_blocking(eager.fileno()))
    web.close(); print(attempt(where, socket.socket()))
"""


@pytest.fixture
def old(world):
    return reduce(world, "no-landlock")


@pytest.fixture
def listen(world):
    with ExitStack() as stack:

        def start(name):
            server = socket.create_server(str(world.path(name)), family=socket.AF_UNIX)
            server.setblocking(False)
            return stack.enter_context(server)

        yield start


def was_reached(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def script(world, code):
    return f"{sys.executable} -I {world.write('script.py', HEAD + textwrap.dedent(code))}"


@pytest.mark.parametrize("kernel", [MODES["no-landlock"], LINUX_5_15], ids=["6.x", "5.15"])
def test_connections_give_what_they_give_outside(world, kernel):
    world.wrapper = [*MODES["non-root"], *kernel]
    command = script(world, EVERYDAY)
    outside = world.call([*world.wrapper, "sh", "-c", f"mkdir out; cd out; {command}"])
    assert outside.returncode == 0 and outside.stdout.startswith("connected\n" * 5), outside.stdout
    assert world.run(f"mkdir in; cd in; {command}").stdout == outside.stdout


def test_a_socket_of_the_host_is_shut_by_any_name_and_explained(old, listen):
    agent, listed = listen("~/agent.sock"), listen("~/listed.sock")
    old.sandbox(network={"allowUnixSockets": ["~/listed.sock"]})
    code = """
        path = os.path.expanduser(sys.argv[1])
        os.symlink(path, link := f"link{os.getpid()}")
        pin = os.open(path, os.O_PATH)
        for name in (path, link, f"/proc/self/fd/{pin}", f"/proc/self/root{path}"):
            print(attempt(name))
    """
    command = script(old, code)
    with Live(old) as live:
        assert live.works(f"{command} ~/listed.sock").split() == ["connected"] * 4
        assert live.works(f"{command} ~/agent.sock").split() == ["EACCES"] * 4
        said, _ = live.ask("told", f"{command} ~/agent.sock >/dev/null; false")
    assert "refused to connect to ~/agent.sock" in said and "allowUnixSockets" in said
    assert was_reached(listed) and not was_reached(agent)


def test_what_changes_after_the_check_reaches_nothing(old, listen):
    host = listen("h")
    code = """
        own, going = serve("o", backlog=4000), True
        address = ctypes.create_string_buffer(b"\\1\\0o")
        tcp, spare = socket.socket(), unix()
        number = os.dup(tcp.fileno())
        def swap():
            while going:
                for name, fd in ((b"h", spare), (b"o", tcp)):
                    address[2] = name
                    os.dup2(fd.fileno(), number)
                    os.symlink(name, b"next"); os.rename("next", "link")
        sys.setswitchinterval(1e-5)
        threading.Thread(target=swap).start()
        seen, rounds = set(), 0
        while (rounds := rounds + 1) < 100 or (len(seen) < 2 and rounds < 1500):
            with unix() as client:
                seen.add(libc.connect(client.fileno(), address, 4) and ctypes.get_errno())
            libc.connect(number, b"\\1\\0h", 4)
            attempt("link")
        going = False
        print(*sorted(seen))
    """
    assert old.run(script(old, code)).stdout.startswith("0 13\n")
    assert not was_reached(host)


def test_a_busy_server_holds_up_only_its_client(old):
    code = """
        def signalled(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, signalled)
        web = socket.create_server(("127.0.0.1", 0), backlog=0)
        for server, new in ((serve("s", backlog=0), unix), (web, socket.socket)):
            where = server.getsockname()
            first = new(); first.connect(where)
            with new() as limited:
                limit = struct.pack("qq", 0, 50000)
                limited.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
                print(attempt(where, limited))
            with new() as interrupted:
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.2)
                    interrupted.connect(where)
                except TimeoutError:
                    print("interrupted")
            waiting = threading.Thread(target=lambda: print(attempt(where, new())))
            waiting.start(); time.sleep(0.1)
            open("written", "w").close()
            print("waits" if waiting.is_alive() else "over")
            server.accept(); waiting.join()
    """
    rest = ["interrupted", "waits", "connected"]
    assert old.run(script(old, code)).stdout.split() == ["EAGAIN", *rest, "EINPROGRESS", *rest]


def test_an_old_socket_stays_the_sandboxs_own_after_many_others(old):
    code = """
        first = serve("first")
        for number in range(600):
            serve(f"s{number}").close()
        print(attempt("first"))
    """
    assert old.run(script(old, code)).stdout == "connected\n"


def test_ssh_agent_serves_a_later_command(old):
    program("ssh-agent")
    with Live(old) as live:
        live.works("ssh-keygen -qt ed25519 -N '' -f key; ssh-agent -a agent")
        assert "ED25519" in live.works("export SSH_AUTH_SOCK=$PWD/agent; ssh-add key; ssh-add -l")


def test_a_datagram_socket_is_refused_and_explained(old):
    command = script(old, "unix(socket.SOCK_DGRAM)")
    with Live(old) as live:
        assert "no datagram Unix socket" in live.ask("told", command)[0]
        assert "Unix socket" not in live.ask("told", "echo kill: Operation not permitted; false")[0]
        old.sandbox(network={"allowAllUnixSockets": True})
        live.works(command)


def test_without_the_broker_they_stay_shut_and_that_is_said(world):
    program("tmux")
    reduce(world, "no-landlock").settings("user", {"pinfold": {"broker": False}})
    command = script(world, "serve('own')")
    with Live(world) as live:
        said = live.ask("told", command)[0]
        of_tmux = live.ask("told", "tmux ls")[0]
    assert "the broker is off, so commands can make none" in said
    assert "commands can make none" in of_tmux
    assert not world.path("own").exists()
    assert Report(world).about("commands can make none", "note")
