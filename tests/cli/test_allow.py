"""Grants of variables, sockets and ranges of ports."""

import json
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.support.claude import Claude
from tests.support.world import SECRET

NAME = "DJANGO_SECRET_KEY"


@contextmanager
def greeting(family, address):
    def greet():
        with suppress(OSError):
            while True:
                with server.accept()[0] as client:
                    client.sendall(b"greeting\n")

    with socket.create_server(address, family=family) as server:
        threading.Thread(target=greet, daemon=True).start()
        yield server.getsockname()


def dial(world, path):
    script = "import socket,sys; s=socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])"
    world.write("dial.py", f"{script}; print(s.recv(9))")
    return f"{sys.executable} dial.py {path} || ! echo 'connect {path}: Permission denied'"


def local(world):
    return json.loads(world.path(".claude/settings.local.json").read_text())


def test_a_variable_and_a_socket_open_by_a_yes_and_shut_by_revoke(enabled):
    enabled.env |= {NAME: SECRET, "OTHER_SECRET": "other-value"}
    enabled.write("show.sh", f"echo ${NAME} $OTHER_SECRET")
    path, answers = enabled.path("~/db.sock"), iter([False, True, True])
    with (
        greeting(socket.AF_UNIX, str(path)),
        Claude(enabled.project, enabled.env, approve=lambda _: next(answers)) as claude,
    ):
        assert claude.bash(f"pinfold allow variable {NAME}").failed
        assert f"real value of {NAME}" in json.dumps(claude.prompts[-1])
        assert SECRET not in claude.bash("sh show.sh").text
        assert not claude.bash(f"pinfold allow variable {NAME}").failed
        shown = claude.bash("sh show.sh").text
        assert SECRET in shown and "other-value" not in shown
        assert "greeting" not in claude.bash(dial(enabled, path)).text
        assert not claude.bash("pinfold allow socket ~/db.sock").failed
        assert "greeting" in claude.bash(dial(enabled, path)).text
        enabled.host(f"pinfold revoke variable {NAME} && pinfold revoke socket ~/db.sock")
        assert SECRET not in claude.bash("sh show.sh").text
        assert "greeting" not in claude.bash(dial(enabled, path)).text
    assert SECRET not in enabled.host("pinfold log").stdout


@pytest.mark.parametrize("denied", [[], ["~/private"]], ids=["open", "denied"])
def test_the_question_about_a_socket_names_the_denial_that_it_overrides(enabled, denied):
    enabled.path("~/private").mkdir()
    enabled.sandbox("user", filesystem={"denyRead": denied})
    with (
        greeting(socket.AF_UNIX, str(enabled.path("~/private/db.sock"))),
        Claude(enabled.project, enabled.env, approve=lambda _: False) as claude,
    ):
        assert claude.bash("pinfold allow socket ~/private/db.sock").failed
        assert ("overrides this rule" in json.dumps(claude.prompts[-1])) == bool(denied)


def test_saved_grants_last_until_they_are_revoked(world):
    world.env[NAME], path = SECRET, world.path("~/db.sock")
    with greeting(socket.AF_UNIX, str(path)):
        script = f"echo ${NAME}; {dial(world, path)}"
        world.host(f"pinfold allow variable {NAME} --save; pinfold allow socket {path} --save")
        assert local(world)["pinfold"]["allowVariables"] == [NAME]
        assert local(world)["sandbox"]["network"]["allowUnixSockets"] == ["~/db.sock"]
        said = world.run(script).stdout
        assert SECRET in said and "greeting" in said
        world.host(f"pinfold revoke variable {NAME} && pinfold revoke socket {path}")
        said = world.run(script).stdout
        assert SECRET not in said and "greeting" not in said


def three_ports(stack):
    while True:
        port = stack.enter_context(greeting(socket.AF_INET, ("127.0.0.1", 0)))[1]
        with suppress(OSError, OverflowError):
            for more in (1, 2):
                stack.enter_context(greeting(socket.AF_INET, ("127.0.0.1", port + more)))
            return port


def test_a_range_opens_its_ports_and_no_other(world):
    with ExitStack() as stack:
        port = three_ports(stack)
        script = f"for p in {port} {port + 1} {port + 2}; do cat </dev/tcp/127.0.0.1/$p; done"
        world.host(f"pinfold allow host localhost:{port}-{port + 1} --save")
        assert world.run(script).stdout.count("greeting") == 2
        world.host(f"pinfold revoke host localhost:{port}-{port + 1}")
        assert "greeting" not in world.run(script).stdout


DENIED = {"sandbox": {"credentials": {"envVars": [{"name": NAME, "mode": "deny"}]}}}
MASKED = {"sandbox": {"credentials": {"envVars": [{"name": NAME, "mode": "mask"}]}}}


@pytest.mark.parametrize(
    ("words", "settings", "cause"),
    [
        ("variable '*'", {}, "name alone"),
        (f"variable A={SECRET}", {}, "name alone"),
        ("variable CLAUDE_CODE_OAUTH_TOKEN", {}, "act as Claude Code"),
        (f"variable {NAME}", DENIED, "remove that rule"),
        (f"variable {NAME}", MASKED, "it is masked"),
        (f"variable {NAME}", {"pinfold": {"profile": "team"}}, "team profile"),
        ("socket ~/docker.sock", {}, "whole host"),
        ("socket ~", {}, "one socket in it"),
        ("socket ~/absent.sock", {}, "Start its service"),
        ("socket ~/db.sock", {"pinfold": {"profile": "planner"}}, "planner profile"),
        ("host localhost:9-8", {}, "lower port"),
        ("host localhost:1-65535", {}, "up to 100"),
        ("host a.test:80-82", {"sandbox": {"network": {"deniedDomains": ["a.test:81"]}}}, "denied"),
    ],
)
def test_what_no_grant_opens_is_refused_and_not_saved(world, words, settings, cause):
    world.env[NAME] = SECRET
    world.settings("user", settings)
    with greeting(socket.AF_UNIX, str(world.path("~/db.sock"))):
        said = world.host(f"! pinfold allow {words} --save").stdout
    assert cause in said and SECRET not in said
    assert not world.path(".claude/settings.local.json").exists()
