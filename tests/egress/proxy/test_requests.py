"""Rules on single requests, with real clients against servers of the test's own."""

import json

import pytest

from tests.credentials.servers import TOKEN, git_host
from tests.support.claude import CHECKOUT
from tests.support.live import Live, eventually
from tests.support.remote import REMOTE
from tests.support.remote_servers import echo

READS = {"domain": "api.test", "access": "read"}
NO_WRITES = {"domain": "api.test", "access": "write", "path": "/repos/**"}


def arrived(net):
    return [f"{request.method} {request.path}" for request in net.requests]


@pytest.mark.parametrize("scheme", ["https", "http"])
@pytest.mark.parametrize("curl", ["curl -sS", "curl -sS --noproxy '*'"], ids=["proxy", "direct"])
def test_each_request_on_a_connection_is_judged(net, world, scheme, curl):
    net.web()
    world.sandbox(network={"allow": [READS]})
    url, again = f"{scheme}://api.test", curl.replace("curl", "--next")
    said = world.run(f"{curl} {url}/a {again} {url}/b {again} -d x '{url}/up?token=q7'").stdout
    assert arrived(net) == ["GET /a", "GET /b"] and net.requests[0].host == "api.test"
    assert "refused to send POST api.test/up" in said and "settings.local.json" in said
    log = world.pinfold("log", "--json").stdout.splitlines()
    sent = [entry for entry in map(json.loads, log) if "method" in entry]
    assert [(e["kind"], e["method"], e["path"]) for e in sent][1:] == [
        ("connection", "GET", "/b"),
        ("refusal", "POST", "/up"),
    ]
    assert "q7" not in json.dumps(sent)


def test_no_spelling_gets_past_a_denial(net, world):
    net.web()
    rule = {**NO_WRITES, "unless": "/repos/*/comments", "reason": "Use a pull request."}
    world.sandbox(network={"allowedDomains": ["api.test"], "deny": [rule]})
    paths = "REPOS/a %72epos/a /repos//a x/../repos/a repos%2fa 'repos;x/a' repos/a%2fcomments"
    said = world.run(
        f'c() {{ curl -sS --path-as-is "$@"; }}; u=https://api.test\n'
        f'for p in {paths}; do c -d x "$u/$p"; done\n'
        "c -H 'X-HTTP-Method-Override: DELETE' $u/repos/a; c $u/repos/a?_method=DELETE\n"
        "c -X GET -d x $u/repos/a; c -H 'X-Original-URL: /repos/a' -d x $u/other\n"
        "c -H 'Upgrade: websocket' -H 'Connection: upgrade' $u/other\n"
        "c -d x --request-target https://api.test/repos/a $u/other\n"
        "c -d x $u/repos/a/comments; c -d x $u/other; c $u/repos/a"
    ).stdout
    assert arrived(net) == ["POST /repos/a/comments", "POST /other", "GET /repos/a"]
    assert "it is denied: Use a pull request." in said


def test_an_address_is_no_way_round_its_names_rules(net, world):
    net.web()
    world.sandbox(
        network={"allowedDomains": [REMOTE, "api.test", "other.test"], "deny": [NO_WRITES]}
    )
    for host in ("api.test", "other.test"):
        for scheme in ("http", "https"):
            world.run(f"curl -s -d x --connect-to ::{REMOTE}: {scheme}://{host}/repos/a")
    assert net.hosts_reached() == ["other.test"] * 2


def test_tls_is_ended_only_where_a_rule_needs_it(net, world):
    net.web()
    world.sandbox(network={"allow": [READS, "other.test"]})
    pinned = f"curl -s --capath . --cacert {net.ca_file} https://"
    assert world.run(f"{pinned}other.test").returncode == 0
    assert world.run(f"{pinned}api.test").returncode == 60


def test_what_cannot_be_read_is_refused_and_a_new_rule_cuts_it(net, world):
    net.remote.serve(7000, echo)
    world.sandbox(network={"allowedDomains": ["api.test"]})
    talk = "exec 3<>/dev/tcp/api.test/7000; printf '\\1hello\\n' >&3; head -1 <&3"
    with Live(world) as live:
        live.works(f"({talk} > heard; cat <&3; touch cut) >/dev/null 2>&1 &")
        eventually(lambda: world.path("heard").exists() and world.path("heard").read_text())
        assert not world.path("cut").exists()
        world.sandbox(network={"deny": [NO_WRITES]})
        assert "hello" not in live.run(talk).output
        eventually(world.path("cut").exists)


def test_a_rule_that_does_not_parse_shuts_its_host(net, world):
    net.web()
    rule = {"domain": "api.test", "when": "request_method =="}
    world.sandbox(network={"allowedDomains": ["api.test", "other.test"], "ask": [rule]})
    said = world.run("curl -s https://api.test/; curl -s https://other.test/").stdout
    assert net.hosts_reached() == ["other.test"] and "its host is shut" in said


def test_the_example_fetches_from_a_code_host_and_pushes_to_one_repository(net, world):
    world.host("for r in app lib; do git clone -q --bare . ~/served/acme/$r.git; done")
    net.web(git_host(world, world.path("~/served")))
    example = (CHECKOUT / "settings/examples/code-host.json").read_text()
    world.settings("user", json.loads(example.replace("git.example.com", "git.test")))
    url = f"https://git:{TOKEN}@git.test/acme"
    assert world.run(f"git clone -q {url}/lib.git lib").returncode == 0
    assert world.run(f"git push -q {url}/app.git main:new").returncode == 0
    refused = world.run(f"git push -q {url}/lib.git main:new")
    assert refused.returncode and "POST git.test/acme/lib.git/git-receive-pack" in refused.stdout
    assert "new" not in world.host("git ls-remote ~/served/acme/lib.git").stdout


def test_a_host_is_opened_for_reads_widened_and_revoked(net, world):
    net.web()

    def passes():
        net.requests.clear()
        world.run("curl -s https://api.test/a; curl -s -d x https://api.test/a")
        answers = (
            world.pinfold("why", "request", m, "https://api.test/a") for m in ("GET", "post")
        )
        assert sum(not answer.returncode for answer in answers) == len(net.requests)
        return arrived(net)

    assert world.pinfold("allow", "host", "api.test", "--read-only", "--save").returncode == 0
    assert passes() == ["GET /a"]
    assert world.pinfold("allow", "host", "api.test", "--save").returncode == 0
    assert passes() == ["GET /a", "POST /a"]
    assert world.pinfold("revoke", "host", "api.test").returncode == 0
    assert passes() == []
