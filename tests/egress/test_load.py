"""Many connections at once all get through, and leave nothing behind."""

import os
import threading
from pathlib import Path

import pytest

from sandbox_core.egress import limits
from tests.support.live import Live, eventually
from tests.support.remote_servers import echo, greet

COUNT = 500
CLIENT = """
import os, resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
way, count = sys.argv[1], int(sys.argv[2])
proxy = ("127.0.0.1", int(os.environ["ALL_PROXY"].rpartition(":")[2]))
opening = {
    "direct": b"",
    "connect": b"CONNECT db.test:7 HTTP/1.1\\r\\nHost: db.test\\r\\n\\r\\n",
    "socks": b"\\5\\1\\0\\5\\1\\0\\3\\7db.test\\0\\7",
}[way]
clients = [socket.create_connection(proxy if opening else ("db.test", 7)) for _ in range(count)]
for number, client in enumerate(clients):
    client.sendall(opening + b"<%d>" % number)
for number, client in enumerate(clients):
    reply = b""
    while not reply.endswith(b"<%d>" % number):
        assert (more := client.recv(100)), reply
        reply += more
"""


def held(pid):
    """How many sockets and threads a process has."""
    sockets = sum(fd.is_socket() for fd in Path(f"/proc/{pid}/fd").iterdir())
    return sockets, len(os.listdir(f"/proc/{pid}/task"))


@pytest.mark.parametrize("way", ["direct", "connect", "socks"])
def test_500_connections_at_once(net, world, way):
    everyone = threading.Barrier(COUNT)
    net.remote.serve(7, lambda connection: (everyone.wait(120), echo(connection)))
    world.write("client.py", CLIENT)
    world.sandbox(network={"allowedDomains": ["db.test"]})
    world.wrapper = ["sh", "-c", 'ulimit -Sn 256; exec "$@"', "-", *world.wrapper]
    with Live(world) as live:
        live.works("true")
        sockets, threads = held(live.pid)
        live.works(f"python client.py {way} {COUNT}")
        eventually(lambda: held(live.pid)[0] <= sockets)
        eventually(lambda: held(live.pid)[1] <= threads + limits.SPARE_THREADS)


def test_more_hosts_than_there_are_listeners_are_all_reached(net, world):
    net.remote.serve(7, greet("ready"))
    count = limits.LISTENERS + 20
    for number in range(count):
        net.name(f"h{number}.corp.test")
    world.sandbox(network={"allowedDomains": ["*.corp.test"]})
    script = 'read -r line </dev/tcp/h$n.corp.test/7; echo "$line"'
    done = world.run(f"for n in $(seq 0 {count - 1}) 0; do {script}; done")
    assert done.stdout == "ready\n" * (count + 1)
