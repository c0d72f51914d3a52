"""The next proxy: a company's from the environment, or the user's own from the settings."""

from base64 import b64encode

import pytest

from tests.egress.bench import PUBLIC, read_until, rules
from tests.support.remote_servers import reached, web

LOGIN = b"Proxy-Authorization: Basic " + b64encode(b"dev:p@ss")
COMPANY = "http://dev:p%40ss@proxy.test:3128"


def http_proxy(heads, refusal=None):
    """It plays the far host too."""

    def handle(connection):
        heads.append(head := read_until(connection, b"\r\n\r\n"))
        if refusal:
            connection.sendall(b"HTTP/1.1 %d No\r\nConnection: close\r\n\r\n%b" % (refusal, head))
        elif head.startswith(b"CONNECT"):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            web(reached, [])(connection)
        else:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nreached")

    return handle


def socks_proxy(asked):
    def handle(connection):
        with connection.makefile("rb", buffering=0) as stream:

            def counted():
                return stream.read(stream.read(1)[0])

            stream.read(1)
            with_login = 2 in counted()
            connection.sendall(b"\x05\x02" if with_login else b"\x05\x00")
            if with_login:
                stream.read(1)
                asked.append((counted(), counted()))
                connection.sendall(b"\x01\x00")
            assert stream.read(4) == b"\x05\x01\x00\x03"
            asked.append((counted(), int.from_bytes(stream.read(2), "big")))
        connection.sendall(b"\x05\x00\x00\x01" + bytes(6))
        web(reached, [])(connection)

    return handle


@pytest.mark.parametrize("port", [80, 8443])
def test_allowed_hosts_go_through_the_company_proxy_and_others_nowhere(bench, way, port):
    bench.serve(3128, http_proxy(heads := []))
    bench.start(rules("api.test"), HTTPS_PROXY=COMPANY)
    assert bench.reaches(way, b"api.test", port)
    assert not bench.reaches(way, b"other.test", port)
    (head,) = heads
    by_url = way == "get" or port == 80
    assert head.startswith(b"GET http://api.test" if by_url else b"CONNECT api.test:8443 ")
    assert LOGIN in head and bench.login not in head
    assert bench.dialled == [(PUBLIC, 3128)]


def test_names_need_not_resolve_here_but_may_not_resolve_to_this_machine(bench):
    def unknown():
        raise OSError("no such name")

    bench.serve(3128, http_proxy([]))
    bench.addresses |= {"api.test": unknown, "other.test": ["127.0.0.1"]}
    bench.start(rules("api.test", "other.test"), HTTPS_PROXY=COMPANY)
    assert bench.reaches("connect", b"api.test", 443)
    assert not bench.reaches("connect", b"other.test", 443)


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", b"a.corp.test", True),
        ("x.test, .corp.test", b"a.corp.test", True),
        ("CORP.test", b"a.corp.test", True),
        ("*.corp.test:81", b"a.corp.test", True),
        ("corp.test:82", b"a.corp.test", False),
        ("corp.test", b"notcorp.test", False),
        ("203.0.113.0/24", PUBLIC.encode(), True),
        ("10.0.0.0/8,:,[", PUBLIC.encode(), False),
        ("", b"localhost", True),
    ],
)
def test_no_proxy_says_which_hosts_are_dialled_directly(bench, no_proxy, host, direct):
    bench.web(81), bench.serve(3128, http_proxy([]))
    bench.start(rules("localhost:81", mode="allowed"), https_proxy=COMPANY, NO_PROXY=no_proxy)
    assert bench.reaches("connect", host, 81)
    assert [target[-1] for target in bench.dialled] == [81 if direct else 3128]


def test_a_socks_proxy_in_the_environment_gets_the_name_and_the_login(bench, way):
    bench.serve(1080, socks_proxy(asked := []))
    bench.start(rules("api.test"), ALL_PROXY="socks5h://dev:p%40ss@proxy.test")
    assert bench.reaches(way, b"api.test")
    assert asked == [(b"dev", b"p@ss"), (b"api.test", 80)]


def test_the_users_own_proxies_come_first_each_for_its_protocol(bench):
    bench.serve(8080, http_proxy(heads := []))
    bench.serve(1080, socks_proxy(asked := []))
    own = rules("api.test", http_proxy_port=8080, socks_proxy_port=1080)
    bench.start(own, HTTPS_PROXY=COMPANY, NO_PROXY="*")
    assert bench.reaches("connect", b"api.test", 443) and bench.reaches("socks", b"api.test", 443)
    assert not bench.reaches("connect", b"other.test", 443)
    assert not bench.reaches("connect", b"localhost", 8080)
    assert (len(heads), asked) == (1, [(b"api.test", 443)])


@pytest.mark.parametrize("line", [b"GET http://api.test/", b"CONNECT api.test:443"])
@pytest.mark.parametrize(
    ("proxy", "says"),
    [
        (COMPANY, b"407"),
        (COMPANY.replace("3128", "1"), b"through the proxy proxy.test:1 (HTTPS_PROXY)"),
        (COMPANY.replace("http", "ftp"), b"HTTPS_PROXY is not an http://"),
    ],
)
def test_a_failing_proxy_is_named_and_not_gone_round(bench, line, proxy, says):
    bench.web(80), bench.web(443), bench.serve(3128, http_proxy([], refusal=407))
    bench.start(rules("api.test"), HTTPS_PROXY=proxy)
    reply = bench.ask(line + b" HTTP/1.1", b"Host: api.test")
    assert reply.startswith(b"HTTP/1.1 502") and says in reply
    assert not any(secret in reply for secret in (LOGIN, b"p@ss", b"p%40ss"))
    assert not {80, 443} & {target[-1] for target in bench.dialled}


def test_real_clients_get_through_a_company_proxy_without_seeing_its_password(net, world):
    heads = []
    net.remote.serve(3128, http_proxy(heads))
    context = net.context("proxy.test")
    net.remote.serve(3129, http_proxy(heads), context)
    world.sandbox(network={"allowedDomains": ["inner.test"]})
    script = "curl -sS inner.test; curl -sS --noproxy '*' inner.test:81; env"
    for proxy in (COMPANY, "https://dev:p%40ss@proxy.test:3129"):
        output = world.run(script, env={"HTTPS_PROXY": proxy, "npm_config_proxy": proxy}).stdout
        assert output.startswith("reachedreached inner.test:81"), output
        assert "p%40ss" not in output
    assert len(heads) == 4 and all(LOGIN in head for head in heads)


def test_the_proxy_ports_are_read_from_the_settings(net, world):
    net.laptop.serve(8080, http_proxy(heads := []))
    net.laptop.serve(1080, socks_proxy(asked := []))
    ports = {"httpProxyPort": 8080, "socksProxyPort": 1080}
    world.sandbox(network={"allowedDomains": ["api.test"], **ports})
    done = world.run('curl -sS api.test; curl -sS -x "${ALL_PROXY/http/socks5h}" api.test')
    assert done.stdout == "reachedreached api.test"
    assert (len(heads), asked) == (1, [(b"api.test", 80)])
