"""`pinfold ticket start --credential`."""

import socket
import ssl
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import trustme

from tests.support.remote_servers import Server, web
from tests.support.world import linux_only

OWN, USERS = "tickets-own-5d0c41b7", "users-usual-77aa19c2"


def start(world, *options, name="PAY-1", value=OWN):
    return world.pinfold("ticket", "start", name, *options, env={"DEPLOY": value})


def holders(world):
    return [*map(Path, world.call(["grep", "-rl", OWN, world.home]).stdout.split())]


@pytest.fixture
def serve(world):
    """Starts a server, and returns its host and its requests."""
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("localhost").configure_cert(context)
    world.env["SSL_CERT_FILE"] = str(world.write("~/ca.pem", ca.cert_pem.bytes().decode()))
    with ExitStack() as stack:

        def serve():
            listener, requests = socket.create_server(("127.0.0.1", 0)), []
            echoing = web(lambda request: request.headers["X-Key"] or "", requests)
            server = stack.enter_context(closing(Server(listener, echoing, context)))
            return f"localhost:{server.port}", requests

        yield serve


@linux_only
def test_it_reaches_its_host_from_its_ticket_alone_until_that_is_finished(world, serve):
    (host, seen), (usual_host, usually_seen) = serve(), serve()
    usual = {"name": "DEPLOY", "mode": "mask", "injectHosts": [usual_host]}
    hosts = {"allowedDomains": [host, usual_host]}
    world.sandbox("user", credentials={"envVars": [usual]}, network=hosts)
    started = start(world, "--credential", "DEPLOY", "--host", host)
    assert started.returncode == 0 and OWN not in started.stdout, started.stdout
    folder, other = (d.stdout.splitlines()[-1] for d in (started, start(world, name="PAY-2")))
    (file,) = holders(world)
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)

    calls = (f'curl -sS https://{h}/ -H "X-Key: $DEPLOY"' for h in (host, usual_host))
    script = f"{'; '.join(calls)}; env; cat {file} /proc/*/environ /proc/*/cmdline"
    for env in ({}, {"DEPLOY": USERS}):
        shown = world.run(script, cwd=folder, env=env).stdout
        assert OWN not in shown and USERS not in shown
    assert [request.headers["X-Key"] for request in seen] == [OWN, OWN]
    for cwd in (other, world.project):
        assert OWN not in world.run(script, cwd=cwd, env={"DEPLOY": USERS}).stdout
        assert usually_seen[-1].headers["X-Key"] == USERS
    assert OWN not in [request.headers["X-Key"] for request in (*seen[2:], *usually_seen)]
    status = world.pinfold("status", "--json", cwd=folder).stdout
    assert "DEPLOY" in status and OWN not in status and holders(world) == [file]

    Path(folder, "draft").touch()
    assert world.pinfold("ticket", "finish", "PAY-1").returncode and holders(world)
    world.host(f"git worktree move {folder} ~/moved")
    assert world.pinfold("ticket", "finish", "PAY-1", "--force").returncode == 0
    assert not holders(world)


@pytest.mark.parametrize(
    ("options", "value", "words"),
    [
        ("--credential DEPLOY", OWN, "go together"),
        ("--credential UNSET --host api.test", OWN, "not set"),
        (f"--credential DEPLOY={OWN} --host api.test", OWN, "never its value"),
        ("--credential DEPLOY --host https://api.test", OWN, "takes a host"),
        ("--credential DEPLOY --host *", OWN, "--host takes"),
        ("--credential DEPLOY --credential HOME --host a.test --host b.test", OWN, "one host"),
        ("--credential DEPLOY --host api.test", "abc", "must hold 6"),
        ("--credential DEPLOY --host git.example.test", OWN, "code host"),
        ("--credential USER --host api.test", OWN, "it is denied"),
    ],
)
def test_a_credential_that_cannot_work_starts_no_ticket(world, options, value, words):
    world.env["USER"] = OWN
    world.sandbox("user", credentials={"envVars": [{"name": "USER", "mode": "deny"}]})
    world.host("git remote add origin https://git.example.test/app.git")
    done = start(world, *options.split(), value=value)
    assert done.returncode == 2 and words in done.stdout and OWN not in done.stdout
    assert not world.path("../app-tickets").exists() and not holders(world)


def test_a_new_ticket_of_the_same_name_inherits_nothing(world):
    folder = start(world, "--credential", "DEPLOY", "--host", "api.test").stdout.splitlines()[-1]
    world.host(f"git worktree remove {folder}; git branch -D ticket/PAY-1/work")
    assert holders(world)
    assert start(world).returncode == 0 and not holders(world)
