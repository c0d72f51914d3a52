"""Real clients in the real sandbox reach allowed hosts and nothing else, proxy variables or not."""

import pytest

from tests.egress.bench import read_until
from tests.support.live import Live
from tests.support.remote import LAPTOP, REMOTE, program
from tests.support.remote_servers import greet

JAVA = """class Get { public static void main(String[] urls) throws Exception {
    System.out.write(new java.net.URL(urls[0]).openStream().readAllBytes()); System.out.flush(); } }
"""
CLIENTS = {
    "curl": "curl -fsS https://{}",
    "curl-http": "curl -fsS http://{}",
    "curl-socks": 'curl -fsS -x "${{ALL_PROXY/http/socks5h}}" https://{}',
    "curl-socks-own-lookup": 'curl -fsS -x "${{ALL_PROXY/http/socks5}}" https://{}',
    "curl-direct": "curl -fsS --noproxy '*' https://{}",
    "python": "python -c 'import urllib.request as u; print(u.urlopen(\"https://{}\").read())'",
    "node": "node -e 'fetch(\"https://{}\").then(r => r.text()).then(console.log)'",
    "java": "java -XX:TieredStopAtLevel=1 Get.java http://{}",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_an_allowed_host_and_is_told_about_another(net, world, client):
    command = CLIENTS[client]
    program(command.split()[0])
    net.web()
    world.write("Get.java", JAVA)
    world.sandbox(network={"allowedDomains": ["api.test"]})
    done = world.run(f"{command.format('api.test')} && {command.format('other.test')}")
    assert done.returncode and "reached api.test" in done.stdout, done.stdout
    assert "pinfold allow host other.test" in done.stdout
    assert net.hosts_reached() == ["api.test"]


def postgres(connection):
    """Enough of the protocol for psql to show that it was heard."""
    assert connection.recv(8)[4:] == (80877103).to_bytes(4, "big")  # may we use TLS?
    connection.sendall(b"N")
    read_until(connection, b"\0user\0")
    connection.recv(1000)
    error = b"SFATAL\0C28000\0Mthe database answers\0\0"
    connection.sendall(b"E" + (len(error) + 4).to_bytes(4, "big") + error)


def test_psql_reaches_its_database(net, world):
    program("psql")
    net.remote.serve(5432, postgres)
    world.sandbox(network={"allowedDomains": ["db.test:5432"]})
    assert "the database answers" in world.run("psql -h db.test").stdout


def test_plain_tcp_reaches_any_port_of_an_entry_without_one(net, world):
    ports = (22, 443, 5432, 50000)
    for port in ports:
        net.remote.serve(port, greet(port))
    world.sandbox(network={"allowedDomains": ["db.test"]})
    done = world.run("; ".join(f"cat </dev/tcp/db.test/{port}" for port in ports))
    assert done.stdout.split() == list(map(str, ports))


@pytest.mark.parametrize("host", ["db.test", REMOTE])
def test_plain_tcp_is_refused_at_another_port_and_told_why(net, world, host):
    listed, other = (net.remote.serve(port, greet("ready")) for port in (5432, 6379))
    world.sandbox(network={"allowedDomains": [f"{host}:5432"]})
    done = world.run(f"cat </dev/tcp/{host}/5432; cat </dev/tcp/{host}/6379")
    assert done.stdout.startswith("ready\n") and "Connection refused" in done.stdout
    assert f"pinfold allow host {host}:6379" in done.stdout
    assert (listed.connections, other.connections) == (1, 0)


def test_a_client_without_a_proxy_cannot_name_one_host_to_another(net, world):
    net.web()
    world.sandbox(network={"allowedDomains": ["api.test"]})
    curl = "curl -sS --noproxy '*' --connect-to ::api.test:"
    done = world.run(f"{curl} https://other.test http://other.test https://api.test")
    assert net.hosts_reached() == ["api.test"]
    assert "the TLS server name names another host" in done.stdout
    assert "the Host header names another host" in done.stdout


def test_the_network_modes_follow_the_settings_from_one_command_to_the_next(net, world):
    net.remote.serve(7, greet("ready"))
    net.laptop.serve(7, greet("ready"))
    net.name("laptop.test", LAPTOP), net.name("loop.test", "127.0.0.1")
    hosts = ["api.test", "other.test", REMOTE, "db.test", "localhost", LAPTOP]
    hosts += ["laptop.test", "loop.test"]
    script = "; ".join(f"grep -q ready </dev/tcp/{host}/7 && echo {host}" for host in hosts)
    assert net.outside(script).stdout.split() == hosts
    world.sandbox(network={"allowedDomains": ["api.test"], "deniedDomains": ["db.test"]})
    with Live(world) as live:
        for mode, count in (("allowed", 3), ("custom", 1), ("blocked", 0)):
            world.settings("local", {"pinfold": {"networkMode": mode}})
            assert live.run(f"exec 2>/dev/null; {script}").output.split() == hosts[:count]


def test_a_grant_opens_a_host_for_both_kinds_of_client(net, world):
    net.web()
    proxied, direct = "curl -fsS https://api.test", "curl -fsS --noproxy '*' https://api.test"
    with Live(world) as live:
        live.fails(proxied), live.fails(direct)
        live.ask("grant", "host", "api.test")
        assert live.works(proxied) == live.works(direct) == "reached api.test"


def test_no_datagram_leaves(net, world):
    world.sandbox(network={"allowedDomains": ["api.test", REMOTE]})
    with net.remote.socket(kind=2) as listener:
        listener.bind(("", 9999))
        world.run(f"for host in api.test {REMOTE}; do echo inside >/dev/udp/$host/9999; done")
        net.outside("echo outside >/dev/udp/api.test/9999")
        assert listener.recv(100) == b"outside\n"
