"""Grants, on the real Claude Code: who is asked, in which words, and what a yes opens."""

import json
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.support.claude import BYPASS, PROMPTING, UNATTENDED, Claude
from tests.support.claude_stand_in import eventually
from tests.support.world import PINFOLD, SECRET, linux_only

ACCEPT_EDITS = ("--permission-mode", "acceptEdits")


def asked(claude):
    return json.dumps(claude.prompts[-1])


def can_write(claude, world, name):
    world.write("job.sh", f"touch {name}; echo job-ran")
    assert "job-ran" in claude.bash("sh job.sh").text
    return world.path(name).exists()


@contextmanager
def service():
    """A port of this machine that greets whoever connects."""

    def greet():
        with suppress(OSError):
            while True:
                with server.accept()[0] as client:
                    client.sendall(b"greeting\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=greet, daemon=True).start()
        yield server.getsockname()[1]


@pytest.mark.parametrize(
    "mode",
    [PROMPTING, UNATTENDED, ACCEPT_EDITS, BYPASS],
    ids=["manual", "listed", "edits", "bypass"],
)
def test_a_request_asks_in_every_mode_and_only_a_yes_opens(enabled, mode):
    enabled.host("mkdir ~/reports ~/reports-old")
    answers = iter([False, True])
    with Claude(enabled.project, enabled.env, mode, approve=lambda _: next(answers)) as claude:
        assert claude.bash("pinfold allow write ~/reports").failed
        assert "read, change and delete everything in ~/reports" in asked(claude)
        assert not can_write(claude, enabled, "~/reports/a")
        assert not claude.bash("pinfold allow write ~/reports").failed
        assert can_write(claude, enabled, "~/reports/a")
        assert not can_write(claude, enabled, "~/reports-old/a")
    with Claude(enabled.project, enabled.env) as claude:
        assert not can_write(claude, enabled, "~/reports/b")


def test_a_saved_grant_reaches_the_next_session(enabled):
    with Claude(enabled.project, enabled.env, approve=lambda _: True) as claude:
        assert not claude.bash("pinfold allow write ~/reports --save").failed
        assert "saved" in asked(claude)
    with Claude(enabled.project, enabled.env) as claude:
        assert can_write(claude, enabled, "~/reports/a")


def test_a_granted_store_opens_to_commands_and_read_until_the_session_ends(enabled):
    file = enabled.write("~/.aws/credentials")
    with Claude(enabled.project, enabled.env, approve=lambda _: True) as claude:
        assert SECRET not in claude.call("Read", file_path=str(file)).text
        assert not claude.bash("pinfold allow read ~/.aws").failed
        assert SECRET in claude.bash("cat ~/.aws/credentials").text
        assert SECRET in claude.call("Read", file_path=str(file)).text
        assert "/.aws)" not in enabled.path(".claude/settings.local.json").read_text()
        claude.finish()
    eventually(lambda: "/.aws)" in enabled.path(".claude/settings.local.json").read_text())


def test_a_service_on_this_machine_is_named_then_opened(enabled):
    with service() as port, Claude(enabled.project, enabled.env, approve=lambda _: True) as claude:
        attempt = f"bash -c 'cat </dev/tcp/127.0.0.1/{port}'"
        assert "greeting" not in claude.bash(attempt).text
        assert not claude.bash(f"pinfold allow host localhost:{port}").failed
        assert f"port {port} of this machine" in asked(claude)
        assert "greeting" in claude.bash(attempt).text


@pytest.mark.parametrize("background", [False, True], ids=["foreground", "background"])
def test_a_url_in_a_command_is_asked_about_once(enabled, background):
    enabled.write("~/.local/bin/curl", "#!/bin/sh\ntouch fetched\n").chmod(0o755)
    answers = iter([False, True])
    with Claude(enabled.project, enabled.env, approve=lambda _: next(answers)) as claude:
        command = "curl https://api.test/v1"
        assert claude.bash(command).failed and not enabled.path("fetched").exists()
        assert "exchange data with api.test" in asked(claude)
        assert claude.bash("pinfold why host api.test").failed
        claude.bash(command, run_in_background=background)
        eventually(enabled.path("fetched").exists)
        assert not claude.bash(command).failed
        assert len(claude.prompts) == 2


def test_nothing_in_the_sandbox_can_grant(enabled):
    enabled.host("mkdir ~/reports")
    enabled.write("grant.sh", "unset PINFOLD_SANDBOX; pinfold allow write ~/reports --save; true")
    with Claude(enabled.project, enabled.env, approve=lambda _: True) as claude:
        assert "alone" in claude.bash("true && pinfold allow write ~/reports").text
        claude.bash("sh grant.sh")
        assert not can_write(claude, enabled, "~/reports/a") and not claude.prompts
        assert enabled.pinfold("allow", "write", enabled.path("~/reports")).returncode == 0
        assert can_write(claude, enabled, "~/reports/a")


def test_the_terminal_needs_a_session_or_save(enabled):
    done = enabled.pinfold("allow", "host", "api.test")
    assert done.returncode == 2 and "--save" in done.stdout
    assert enabled.pinfold("why", "host", "api.test:443", "--json").returncode == 1
    assert enabled.pinfold("allow", "host", "api.test", "--save").returncode == 0
    settings = json.loads(enabled.path(".claude/settings.local.json").read_text())
    assert settings["sandbox"]["network"]["allowedDomains"] == ["api.test"]


@pytest.mark.parametrize(
    "request_",
    [
        "write ~/.bashrc",
        "write .claude/settings.json",
        "write .git/hooks",
        "write /",
        "read ~/.local/share/pinfold/private",
        "host denied.test",
        "host '*'",
        "host '*.com'",
        "host localhost",
        "host 169.254.0.9",
        "host",
        "socket x",
    ],
)
def test_what_no_yes_opens_is_not_asked(host, request_):
    host.world.sandbox(network={"deniedDomains": ["denied.test"]})
    assert host.decision("Bash", command="pinfold allow host fine.test") == "ask"
    assert host.decision("Bash", command=f"pinfold allow {request_}") == "deny"


def test_a_strict_allow_list_rules_out_a_grant(host):
    assert host.decision("Bash", command="curl https://new.test") == "ask"
    host.world.sandbox("user", network={"strictAllowlist": True})
    assert host.decision("Bash", command="curl https://new.test") == "allow"
    assert host.decision("Bash", command="pinfold allow host new.test") == "deny"
    assert host.decision("WebFetch", url="https://new.test", prompt="") == "deny"


def test_a_wide_grant_leaves_the_never_written_paths_and_stores_shut(enabled):
    enabled.write("~/.bashrc", "# mine")
    enabled.write("~/.ssh/id_ed25519")
    enabled.write("job.sh", "echo x >>~/.bashrc; cat ~/.ssh/id_ed25519; touch ~/made")
    with Claude(enabled.project, enabled.env, approve=lambda _: True) as claude:
        claude.bash("pinfold allow write ~")
        assert "WHOLE HOME" in asked(claude)
        assert SECRET not in claude.bash("sh job.sh").text
    assert enabled.path("~/made").exists() and enabled.path("~/.bashrc").read_text() == "# mine"


@linux_only
def test_the_terminal_opens_a_host_to_a_program_that_is_running(world):
    with service() as port:
        script = f"until cat </dev/tcp/127.0.0.1/{port}; do touch refused; sleep 0.1; done 2>&-"
        argv = [*PINFOLD, "run", "--", "bash", "-c", script]
        with subprocess.Popen(
            argv, cwd=world.project, env=world.env, stdout=subprocess.PIPE
        ) as run:
            try:
                eventually(world.path("refused").exists)
                assert "Stop it" in world.pinfold("enable", "--yes").stdout
                assert world.pinfold("allow", "host", f"localhost:{port}").returncode == 0
                assert run.communicate(timeout=30)[0] == b"greeting\n"
            finally:
                run.kill()


@linux_only
def test_a_listed_folder_that_is_missing_is_asked_about_and_made(enabled):
    enabled.sandbox(filesystem={"allowWrite": ["~/out"]})
    with Claude(enabled.project, enabled.env, PROMPTING, approve=lambda _: True) as claude:
        claude.bash("pinfold allow write ~/out")
        assert "will be made" in asked(claude) and can_write(claude, enabled, "~/out/file")
        count = len(claude.prompts)
        claude.bash("pinfold allow write ~/out")
        assert len(claude.prompts) == count
