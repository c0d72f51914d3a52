"""Servers in the sandbox, and services on the host's loopback."""

from contextlib import suppress

import pytest

from tests.egress.bench import read_all, read_until
from tests.support.live import Live, eventually
from tests.support.remote import LAPTOP
from tests.support.remote_servers import greet

# A page, and a WebSocket that echoes short text frames (RFC 6455).
SERVER = """
import base64, hashlib, http.server, os, socket, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if not (key := self.headers["Sec-WebSocket-Key"]):
            return self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\nfrom the sandbox")
        digest = hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
        self.wfile.write(b"HTTP/1.1 101 Go\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n"
                         b"Sec-WebSocket-Accept: %b\\r\\n\\r\\n" % base64.b64encode(digest))
        while head := self.rfile.read(6):
            text = bytes(b ^ head[2 + i % 4] for i, b in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([0x81, len(text)]) + text)

class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET

server = Server((sys.argv[1], int(sys.argv[2])), Handler)
if pid := os.fork():
    print(pid)
else:
    server.serve_forever()
"""


@pytest.fixture
def live(net, world):
    world.write("server.py", SERVER)
    bind_locally(world, False)
    with Live(world) as session:
        yield session


def serve(live, port, address="127.0.0.1"):
    """The server's process id, once it listens."""
    return int(live.works(f"python server.py {address} {port} 2>/dev/null"))


def browse(net, port, address="127.0.0.1"):
    with suppress(ConnectionError):
        sock = net.laptop.connect(port, address)
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return read_all(sock).rpartition(b"\n")[2].decode()


def bind_locally(world, allowed=True):
    world.sandbox(network={"allowLocalBinding": allowed})


def test_a_server_is_reached_and_stopped_by_later_commands(live):
    pid = serve(live, 8123)
    assert live.works("curl -sS localhost:8123") == "from the sandbox"
    live.works(f"kill {pid}; while kill -0 {pid}; do sleep 0.02; done")
    live.fails("curl -sS localhost:8123")


def test_the_browser_reaches_it_only_with_local_binding(net, world, live):
    serve(live, 8123)
    for allowed, page in ((False, None), (True, "from the sandbox"), (False, None)):
        bind_locally(world, allowed)
        live.works("true")
        assert browse(net, 8123) == page


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "::1", "::"])
def test_it_shows_on_the_same_loopback_port_and_on_no_other_address(net, world, live, address):
    bind_locally(world)
    serve(live, 5173, address)
    assert browse(net, 5173) == browse(net, 5173, "::1") == "from the sandbox"
    assert browse(net, 5173, LAPTOP) is None


def test_a_server_that_starts_between_commands_shows_and_gives_its_port_back(net, world, live):
    bind_locally(world)
    live.works("mkfifo go; (cat go; python server.py 127.0.0.1 3000 >pid) &>/dev/null &")
    world.write("go", "")
    eventually(lambda: browse(net, 3000))
    live.works("until [ -s pid ]; do sleep 0.02; done; kill $(cat pid)")

    def taken_by_the_user():
        with suppress(OSError):
            return net.laptop.serve(3000, greet("mine"), address="127.0.0.1")

    eventually(taken_by_the_user)


def test_a_websocket_stays_open_across_commands(net, world, live):
    bind_locally(world)
    serve(live, 5173)
    sock = net.laptop.connect(5173)
    upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5"
    sock.sendall(b"GET /reload HTTP/1.1\r\nHost: localhost:5173\r\n%b\r\n\r\n" % upgrade)
    assert read_until(sock, b"\r\n\r\n").startswith(b"HTTP/1.1 101")
    for text in (b"one", b"two"):
        live.works("true")
        sock.sendall(b"\x81\x83" + bytes(4) + text)
        assert read_until(sock, text) == b"\x81\x03" + text


def test_a_port_that_the_host_uses_stays_the_hosts(net, world):
    net.laptop.serve(3000, greet("the user's own"), address="::1")
    world.write("server.py", SERVER)
    bind_locally(world)
    done = world.run("python server.py 127.0.0.1 3000")
    assert "refused to show port 3000 on the host: address already in use" in done.stdout
    assert read_all(net.laptop.connect(3000, "::1")) == b"the user's own\n"


def test_the_sandboxs_proxy_is_never_shown(net, world, live):
    bind_locally(world)
    serve(live, 8123)
    assert browse(net, 8123)
    assert browse(net, int(live.works("echo ${ALL_PROXY##*:}"))) is None


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_service_of_the_host_opens_only_by_its_port(net, world, address):
    for port in (5432, 6379):
        net.laptop.serve(port, greet(f"service-{port}"), address=address)
    world.sandbox(network={"allowedDomains": ["localhost:5432"], "allowLocalBinding": True})
    listed = "; ".join(f"cat </dev/tcp/{host}/5432" for host in ("localhost", "127.0.0.1", "::1"))
    done = world.run(f"{listed}; curl -sS localhost:6379")
    assert done.stdout.startswith("service-5432\n" * 3) and "service-6379" not in done.stdout
    assert "pinfold allow host localhost:6379" in done.stdout


def test_a_service_shuts_again_when_it_leaves_the_list(net, world, live):
    net.laptop.serve(5432, greet("ready"))
    world.sandbox(network={"allowedDomains": ["localhost:5432"]})
    assert live.works("cat </dev/tcp/localhost/5432") == "ready\n"
    world.sandbox(network={"allowedDomains": []})
    live.fails("cat </dev/tcp/localhost/5432")
    serve(live, 5432)


def test_a_remote_port_and_a_servers_own_do_not_get_mixed_up(net, world, live):
    net.remote.serve(8080, greet("remote"))
    world.sandbox(network={"allowedDomains": ["api.test"]})
    remote = "cat </dev/tcp/api.test/8080"
    assert live.works(remote) == "remote\n"
    pid = serve(live, 8080, "0.0.0.0")
    assert "refused" in live.fails("curl -sSv --noproxy '*' api.test:8080")
    live.works(f"kill {pid}; while kill -0 {pid}; do sleep 0.02; done")
    serve(live, 8080)
    assert live.works(f"{remote}; curl -sS localhost:8080") == "remote\nfrom the sandbox"


def test_two_sessions_do_not_share_their_loopback(world, live):
    serve(live, 8123)
    assert live.works("curl -sS localhost:8123")
    assert world.run("curl -sS localhost:8123").returncode == 7
