"""Masks under the real Claude Code. The server is on loopback, beside the scripted API."""

import os
import signal
import socket
import ssl
import stat
from contextlib import closing

import pytest
import trustme

from tests.credentials.bench import TOKEN, entry
from tests.credentials.servers import echoing
from tests.support.claude import Claude, trust
from tests.support.claude_stand_in import session_folders, supervisor_of
from tests.support.live import eventually
from tests.support.remote_servers import Server, web
from tests.support.world import linux_only

pytestmark = linux_only  # files are masked only there
FILE = "login.conf"
IN_FILE = "9f8e7d6c5b4a39281706f5e4d3c2b1a0" + TOKEN


@pytest.fixture
def call(world):
    """A command that sends the masked variable and the masked file to the server."""
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("localhost").configure_cert(context)
    listener = socket.create_server(("127.0.0.1", 0))
    with closing(Server(listener, web(echoing, []), context)) as server:
        host = f"localhost:{server.port}"
        world.env["API_TOKEN"] = TOKEN
        world.env["SSL_CERT_FILE"] = str(world.write("~/ca.pem", ca.cert_pem.bytes().decode()))
        file = world.write(FILE, f"user=dev\nkey={IN_FILE}\n")
        credentials = {
            "envVars": [entry("API_TOKEN", host)],
            "files": [entry(str(file), host, extract="key=(.+)")],
        }
        world.sandbox("user", credentials=credentials, network={"allowedDomains": [host]})
        assert world.pinfold("enable", "--yes").returncode == 0
        trust(world.env, world.project)
        curl = f"curl -sS https://{host}/ -H"
        world.write(
            "call.sh",
            f'{curl} "Authorization: $API_TOKEN"\n{curl} "Authorization: $(tail -1 {FILE})"',
        )
        yield "sh call.sh"


def test_no_tool_shows_a_masked_file(world, call):
    world.write("notes.txt", "key=public\n")
    world.path("link").symlink_to(FILE)
    with Claude(world.project, world.env) as claude:
        shown = claude.bash(f"tail -1 {FILE}").text.split()[0]
        assert len(shown) == len(f"key={IN_FILE}")
        for name in (FILE, "link"):
            assert shown in claude.call("Read", file_path=str(world.path(name))).text
            assert claude.call("Grep", pattern="key", path=name, output_mode="content").failed
            assert claude.call("Write", file_path=str(world.path(name)), content="").failed
        assert "key=public" in claude.call("Grep", pattern="key=", output_mode="content").text
        assert claude.bash(call).text.count("welcome") == 2
        assert TOKEN not in claude.context
    assert IN_FILE in world.path(FILE).read_text()


def test_edit_cannot_confirm_a_guess(world, call):
    with Claude(world.project, world.env) as claude:
        right, wrong = (
            claude.call("Edit", file_path=str(world.path(FILE)), old_string=guess, new_string="x")
            for guess in ("key=9", "key=0")
        )
    assert right.failed and right.text == wrong.text


@pytest.mark.parametrize("set_in", ["environment", "settings"])
def test_masks_work_under_the_environment_scrub(world, call, set_in):
    scrub = {"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1"}
    hook = {"type": "command", "command": "/bin/sh", "args": ["-c", "env > ~/hook.env"]}
    world.settings("user", {"hooks": {"PreToolUse": [{"hooks": [hook]}]}})
    if set_in == "settings":
        world.settings("user", {"env": scrub})
    else:
        world.env |= scrub
    with Claude(world.project, world.env, contained=True) as claude:
        result = claude.bash(f"{call}; env | grep TOKEN")
        assert result.text.count("welcome") == 2, result.text
        assert "API_TOKEN  (sent to localhost" in claude.bash("pinfold credentials").text
        assert TOKEN not in claude.context
    assert "API_TOKEN" not in world.path("~/hook.env").read_text()  # the scrub was on


def test_the_sessions_folder_is_private_holds_no_secret_and_goes_with_it(world, call):
    with Claude(world.project, world.env) as claude:
        before = claude.bash(call).text.splitlines()[:2]
        (folder,) = session_folders(world)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        os.kill(supervisor_of(folder), signal.SIGKILL)
        eventually(lambda: not supervisor_of(folder))
        assert claude.bash(call).text.splitlines()[:2] == before and "welcome" in before[1]
        holders = [
            p for p in world.home.rglob("*") if p.is_file() and TOKEN.encode() in p.read_bytes()
        ]
        assert holders == [world.path(FILE)]
    eventually(lambda: not folder.exists())
