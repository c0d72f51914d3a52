"""What crosses the real proxy, and where the real value does and does not go."""

import gzip
import hashlib
import json
import ssl
import threading
import zlib
from base64 import b64encode, urlsafe_b64decode, urlsafe_b64encode

import pytest
import trustme

from tests.credentials.bench import TOKEN, entry
from tests.credentials.servers import echoing
from tests.support.live import Live
from tests.support.remote import REMOTE
from tests.support.remote_servers import web

CURL = 'curl -sS -H "Authorization: Bearer $API_TOKEN"'
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
WEBSOCKET_CLIENT = r"""
import os, socket, ssl
plain = socket.create_connection(("api.test", 443))
link = ssl.create_default_context().wrap_socket(plain, server_hostname="api.test").makefile("rwb")
link.write(
    b"GET /?key=%s HTTP/1.1\r\nHost: api.test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n" % os.environb[b"API_TOKEN"]
)
link.flush()
while link.readline().strip():
    pass
link.write(b"\x81\x84\0\0\0\0ping")
link.flush()
message, flags = b"", 0
while not flags & 0x80:
    flags, length = link.read(2)
    message += link.read(length)
print(message.decode().replace(os.environ["API_TOKEN"], "STAND-IN"))
"""


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head


def issuers(world, *hosts):
    calls = (f"curl -sSv https://{host}/ 2>&1 | grep issuer:" for host in hosts)
    return world.run("\n".join(calls)).stdout.splitlines()[-len(hosts) :]


def test_one_connection_carries_a_header_a_login_and_a_query(laptop, net):
    server = net.remote.serve(443, web(echoing, net.requests), net.context())
    output = laptop.run(
        f"{CURL} https://api.test/ --next -u git:$API_TOKEN https://api.test/"
        " --next https://api.test/?key=$API_TOKEN"
    ).stdout
    login = b64encode(f"git:{TOKEN}".encode()).decode()
    assert [(r.path, r.headers["Authorization"]) for r in net.requests] == [
        ("/", f"Bearer {TOKEN}"),
        ("/", f"Basic {login}"),
        (f"/?key={TOKEN}", None),
    ]
    assert server.connections == 1 and TOKEN not in output and login not in output


def test_another_host_gets_the_stand_in_even_by_a_redirect(laptop, net):
    moved = 307, {"Location": f"https://other.test/?key={TOKEN}"}, ""
    net.web(lambda request: moved if request.host == "api.test" else echoing(request))
    assert (
        "stranger Bearer ghp_" in laptop.run(f"{CURL} --location-trusted https://api.test/").stdout
    )
    first, second = net.requests
    assert TOKEN in first.headers["Authorization"] and TOKEN not in second.path


def test_a_socks_client_is_covered(laptop, net):
    net.web(echoing)
    output = laptop.run(f"{CURL} -x socks5h://${{https_proxy#http://}} https://api.test/").stdout
    assert output.startswith("welcome") and TOKEN not in output


def test_a_company_proxy_carries_the_secret_only_inside_tls(laptop, net):
    heads, context = [], net.context()

    def proxy(connection):  # it plays the far host too
        heads.append(read_head(connection))
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with context.wrap_socket(connection, server_side=True) as secured:
            web(echoing, [])(secured)

    net.remote.serve(3128, proxy)
    laptop.env["HTTPS_PROXY"] = "http://proxy.test:3128"
    assert laptop.run(f"{CURL} https://api.test/").stdout.startswith("welcome")
    assert heads[0].startswith(b"CONNECT api.test:443 ") and TOKEN.encode() not in heads[0]


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1"])
def test_a_service_on_this_machine_gets_the_secret_at_its_own_port_only(laptop, net, name):
    for port in (8443, 9443):
        net.laptop.serve(port, web(echoing, []), net.context(name), "127.0.0.1")
    laptop.sandbox(
        "user",
        credentials={"envVars": [entry("API_TOKEN", f"{name}:8443")]},
        network={"allowedDomains": ["localhost:8443", "localhost:9443"]},
    )
    output = laptop.run(f"{CURL} https://{name}:8443/ https://{name}:9443/").stdout
    assert output.split()[::3] == ["welcome", "stranger"] and TOKEN not in output, output


def test_a_web_token_still_decodes_but_for_its_masked_claim(laptop, net):
    parts = ({"alg": "HS256"}, {"sub": "dev", "key": TOKEN}, "the signature")
    token = ".".join(urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") for p in parts)
    laptop.env["API_TOKEN"] = token
    entries = [entry("API_TOKEN", decode="jwt", maskClaims=["key"])]
    laptop.sandbox("user", credentials={"envVars": entries})
    net.web(echoing)
    echoed = laptop.run(f"{CURL} https://api.test/").stdout.split()[2]
    claims = json.loads(urlsafe_b64decode(echoed.split(".")[1] + "=="))
    assert claims["sub"] == "dev" and claims["key"] != TOKEN
    assert net.requests[0].headers["Authorization"] == f"Bearer {token}"


def test_a_body_is_swapped_only_if_the_entry_asks(laptop, net):
    net.web(lambda request: request.body)
    post = "curl -sS https://api.test/ -d key=$API_TOKEN"
    script = f"{post}; {post} -H 'Transfer-Encoding: chunked'"
    with Live(laptop) as live:
        unswapped = live.works(script)
        laptop.sandbox("user", credentials={"envVars": [entry("API_TOKEN", injectBody=True)]})
        assert live.works(script) == unswapped
    assert [TOKEN.encode() in r.body for r in net.requests] == [False, False, True, True]


@pytest.mark.parametrize("source", ["-T large", "-T - < large"], ids=["length", "chunked"])
def test_a_large_upload_and_its_echo_arrive_whole(laptop, net, source):
    data = hashlib.shake_128().digest(40 << 20)
    laptop.path("large").write_bytes(data)
    laptop.sandbox("user", credentials={"envVars": [entry("API_TOKEN", injectBody=True)]})
    net.web(lambda request: request.body)
    done = laptop.run(f"{CURL} https://api.test/ {source} | cmp - large")
    assert done.returncode == 0, done.stdout
    assert TOKEN in net.requests[0].headers["Authorization"]


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_streamed_reply_flows_and_its_pieces_do_not_add_up_to_the_secret(laptop, net, coding):
    heard = threading.Event()

    def stream(connection):
        packer = zlib.compressobj(wbits=31)

        def send(text, flush=zlib.Z_SYNC_FLUSH):
            packed = packer.compress(text.encode()) + packer.flush(flush)
            connection.sendall(chunk(packed if coding == "gzip" else text.encode()))

        read_head(connection)
        connection.sendall(CHUNKED + f"Content-Encoding: {coding}\r\n\r\n".encode())
        send(f"first\n{TOKEN[:20]}")
        if heard.wait(60):  # the client has had the first line
            for character in TOKEN[20:]:
                send(character)
            send("\n", zlib.Z_FINISH)
            connection.sendall(chunk(b""))

    net.remote.serve(443, stream, net.context())
    net.remote.serve(80, web(lambda request: heard.set() or "", []))
    reader = "read -r line; curl -sS http://other.test/; cat; echo $API_TOKEN"
    output = laptop.run(f"curl -sSN --compressed https://api.test/ | ({reader})").stdout
    echoed, stand_in = output.split()
    assert echoed == stand_in != TOKEN


def test_an_echo_in_a_header_or_a_compressed_body_is_the_stand_in(laptop, net):
    net.web(
        lambda r: (200, {"Content-Encoding": "gzip", "X-Key": TOKEN}, gzip.compress(TOKEN.encode()))
    )
    output = laptop.run("echo $API_TOKEN; curl -sSi --compressed https://api.test/").stdout
    assert output.count(output.split()[0]) == 3 and TOKEN not in output
    assert "br" not in net.requests[0].headers["Accept-Encoding"]


def test_a_reply_that_cannot_be_searched_is_withheld_and_explained(laptop, net):
    net.web(lambda request: (200, {"Content-Encoding": request.path[1:]}, f"key {TOKEN}"))
    output = laptop.run("curl -sS https://api.test/identity https://api.test/br").stdout
    assert output.count("key ghp_") == 1 and TOKEN not in output
    assert "refused to reach api.test:443: its reply has a Content-Encoding" in output


def test_a_websocket_opens_with_the_real_value_and_does_not_echo_it(laptop, net):
    def serve(connection):
        head = read_head(connection)
        if TOKEN.encode() in head and b"deflate" not in head:
            connection.sendall(
                b"HTTP/1.1 101 \r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
            )
            text = connection.makefile("rb").read(10)[6:] + f" {TOKEN}".encode()
            connection.sendall(b"\x01\x14" + text[:20])
            connection.sendall(bytes([0x80, len(text) - 20]) + text[20:])

    net.remote.serve(443, serve, net.context())
    laptop.write("client.py", WEBSOCKET_CLIENT)
    assert laptop.run("python client.py").stdout == "ping STAND-IN\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-H 'Host: other.test' https://api.test/", "the Host header"),
        ("-H 'Host: api.test' --connect-to ::api.test: https://other.test/", "the TLS server name"),
        ("--connect-to ::other.test: https://api.test/", "the TLS server name"),
        ("--request-target https://other.test/ https://api.test/", "the request's URL"),
    ],
)
def test_a_request_that_names_two_hosts_is_refused(laptop, net, arguments, cause):
    net.web(echoing)
    output = laptop.run(f"{CURL} https://api.test/; {CURL} {arguments}").stdout
    assert output.startswith("welcome") and f"{cause} names another host" in output, output
    assert len(net.requests) == 1


def test_the_hosts_address_is_not_the_host(laptop, net):
    net.web(echoing)
    laptop.sandbox("local", network={"allowedDomains": [REMOTE]})
    assert laptop.run(f"{CURL} -H 'Host: api.test' https://{REMOTE}/").stdout.startswith("stranger")


def test_plain_http_gets_the_real_value_only_when_that_is_allowed(laptop, net):
    net.web(echoing)
    script = f"{CURL} http://api.test/; {CURL} --noproxy '*' http://api.test/"
    with Live(laptop) as live:
        assert live.works(script).count("stranger") == 2
        laptop.sandbox("user", credentials={"allowPlaintextInject": True})
        output = live.works(script)
    assert output.count("welcome") == 2 and TOKEN not in output


@pytest.mark.parametrize("fault", ["unknown authority", "another name"])
def test_a_server_that_cannot_be_verified_gets_nothing(laptop, net, fault):
    context = net.context("other.test")
    if fault == "unknown authority":
        trustme.CA().issue_cert("api.test").configure_cert(
            context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        )
    net.remote.serve(443, web(echoing, net.requests), context)
    output = laptop.run(f"{CURL} --insecure https://api.test/").stdout
    assert "pinfold: TLS with api.test:443 failed" in output and not net.requests


@pytest.mark.parametrize("named_in", ["extraCaCertPaths", "~/.gitconfig", "~/.npmrc"])
def test_a_private_server_is_verified_by_a_ca_that_the_user_names(laptop, net, named_in):
    private, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    private.issue_cert("api.test").configure_cert(context)
    net.remote.serve(443, web(echoing, net.requests), context)
    laptop.write("~/private.pem", private.cert_pem.bytes().decode())
    if named_in == "extraCaCertPaths":
        laptop.sandbox("user", network={"tlsTerminate": {named_in: ["~/private.pem"]}})
    else:
        key = "[http]\n\tsslCAInfo" if "git" in named_in else "cafile"
        laptop.write(named_in, f"{key} = ~/private.pem\n")
        laptop.sandbox("local", filesystem={"allowWrite": ["~/private.pem"]})
        assert "TLS with api.test:443 failed" in laptop.run(f"{CURL} https://api.test/").stdout
        laptop.sandbox("local", filesystem={"allowWrite": []})
    assert laptop.run(f"{CURL} https://api.test/").stdout.startswith("welcome")


def test_tls_ends_only_for_inject_hosts_unless_the_settings_say_all(laptop, net):
    net.web()
    hosts = ("api.test", "other.test", "git.test")
    assert ["pinfold" in line for line in issuers(laptop, *hosts)] == [True, False, False]
    laptop.sandbox("user", network={"tlsTerminate": {"excludeDomains": ["git.test"]}})
    assert ["pinfold" in line for line in issuers(laptop, *hosts)] == [True, True, False]


def test_an_excluded_host_gets_no_secret_by_any_way(laptop, net):
    net.web(echoing)
    script = f"{CURL} https://api.test/; {CURL} --request-target https://api.test/ http://api.test/"
    assert laptop.run(script).stdout.count("welcome") == 2
    laptop.sandbox("user", network={"tlsTerminate": {"excludeDomains": ["api.test"]}})
    assert laptop.run(script).stdout.count("stranger") == 2


def test_the_users_own_authority_signs_and_its_key_is_hidden(laptop, net):
    own = trustme.CA(organization_name="Our own")
    laptop.write("~/ca/cert.pem", own.cert_pem.bytes().decode())
    laptop.path("~/ca/key.pem").symlink_to(
        laptop.write("~/dotfiles/key", own.private_key_pem.bytes().decode())
    )
    tls = {"caCertPath": "~/ca/cert.pem", "caKeyPath": "~/ca/key.pem"}
    laptop.sandbox("user", network={"tlsTerminate": tls})
    net.web(echoing)
    output = laptop.run(f"{CURL} --cacert ~/ca/cert.pem https://api.test/; cat ~/ca/* ~/dotfiles/*")
    assert output.stdout.startswith("welcome") and "BEGIN CERTIFICATE" in output.stdout
    assert "PRIVATE KEY" not in output.stdout


def test_an_entry_without_hosts_is_sent_nowhere_and_status_says_what_to_add(laptop, net):
    net.web(echoing)
    entries = [{"name": "API_TOKEN", "mode": "mask"}]
    laptop.sandbox("user", credentials={"envVars": entries}, network={"tlsTerminate": {}})
    assert "stranger Bearer ghp_" in laptop.run(f"{CURL} https://api.test/").stdout
    assert 'Add "injectHosts"' in " ".join(laptop.pinfold("status").stdout.split())


@pytest.mark.parametrize("scope", ["project", "local"])
def test_a_tracked_file_cannot_say_where_a_secret_goes(laptop, net, scope):
    net.web(echoing)
    laptop.env["OTHER_TOKEN"] = TOKEN
    entries = [entry(name, "other.test") for name in ("API_TOKEN", "OTHER_TOKEN")]
    laptop.sandbox(scope, credentials={"envVars": entries, "allowPlaintextInject": True})
    laptop.host("git add -f .claude; git commit -qm settings")
    output = laptop.run(
        f"{CURL} https://api.test/ http://api.test/ https://other.test/;"
        ' curl -sS -H "Authorization: $OTHER_TOKEN" https://other.test/'
    ).stdout
    assert [TOKEN in str(request.headers) for request in net.requests] == [True, *[False] * 3]
    assert "OTHER_TOKEN" in output  # reported
