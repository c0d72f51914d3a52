"""`pinfold changes`, `accept` and `reject`."""

import json
import os
import pty
import subprocess

import pytest

from tests.git.test_daily import out
from tests.support.claude_stand_in import finished
from tests.support.live import Live
from tests.support.world import PINFOLD, SECRET, linux_only
from tests.writes.held.test_holding import JOB, held

pytestmark = linux_only


def test_a_diff_is_plain_text_and_follows_no_link(world):
    world.write("~/.aws/credentials")
    world.write(".vscode/a", "same\nold\n")
    world.run(
        r"cd .vscode; printf 'same\nnew\033[2J\rhidden\377\n' >a; "
        "ln -s ~/.aws/credentials l; ln -s ~/.aws d"
        "\ntouch $'odd\\n+forged'"
    )
    shown = world.pinfold("changes").stdout
    assert "\n same\n-old\n+new\\x1b[2J\\rhidden\\xff\n" in shown
    assert "+++ .vscode/l (link)" in shown and f"+{world.home}/.aws/credentials" in shown
    assert SECRET not in shown and "\033" not in shown and "\n+forged" not in shown
    assert json.loads(world.pinfold("changes", "--json").stdout)["version"] == 1


def test_paths_choose_what_is_accepted_or_rejected(world):
    world.run(
        "mkdir -p .vscode/d; echo new | tee .vscode/a .vscode/b .vscode/d/c .mcp.json\n"
        "chmod +x .vscode/a"
    )
    assert world.pinfold("accept", ".vscode/a", "--yes").returncode == 0
    assert world.pinfold("reject", "d", "--yes", cwd=world.path(".vscode")).returncode == 0
    assert out(world, "ls .vscode; test -x .vscode/a") == "a"
    assert [*held(world)] == [".mcp.json", ".vscode/b"]
    assert world.run("ls .vscode").stdout.split() == ["a", "b"]
    done = world.pinfold("accept", "README.md", "--yes")
    assert done.returncode and "nothing is held at" in done.stdout


def asking(world, verb, meanwhile, answer):
    master, terminal = pty.openpty()
    with subprocess.Popen(
        [*PINFOLD, verb], cwd=world.project, env=world.env, stdin=terminal,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    ) as process:  # fmt: skip
        said = b""
        while b"[y/N]" not in said:
            said += (more := os.read(process.stdout.fileno(), 4096))
            assert more, said
        meanwhile()
        os.write(master, answer)
        said += process.stdout.read()
    os.close(master)
    os.close(terminal)
    return process.returncode, said.decode()


def test_it_asks_and_applies_exactly_what_was_shown(world):
    with Live(world) as live:
        live.works(f"{JOB}\necho shown >.mcp.json")
        assert "add --yes" in world.pinfold("accept").stdout
        assert (
            asking(world, "accept", lambda: None, b"\n")[0] and out(world, "cat .mcp.json") == "{}"
        )
        status, said = asking(world, "accept", lambda: live.works("echo later >.mcp.json"), b"y\n")
        assert status == 0 and "+shown" in said
        assert out(world, "cat .mcp.json") == "shown"
        assert live.works("cat .mcp.json") == "later\n"
    assert "+later" in world.pinfold("changes").stdout


def test_an_edit_while_it_asks_stays(world):
    world.write(".mcp.json", "old")
    world.run("echo new >.mcp.json")
    status, said = asking(world, "accept", lambda: world.write(".mcp.json", "mine"), b"y\n")
    assert status == 1 and ".mcp.json: a conflict" in said and out(world, "cat .mcp.json") == "mine"


def test_a_link_in_the_way_is_not_followed(world):
    world.host("mkdir -p .vscode/d ~/elsewhere")
    world.run("echo new >.vscode/d/a")
    swap = "rmdir .vscode/d; ln -s ~/elsewhere .vscode/d"
    assert asking(world, "accept", lambda: world.host(swap), b"y\n")[0] == 1
    assert out(world, "ls ~/elsewhere; readlink .vscode/d") == str(world.path("~/elsewhere"))


def test_no_sandboxed_process_can_accept_or_even_look(world):
    world.run("echo new >.mcp.json")
    accept = " ".join((*PINFOLD, "accept", "--yes"))
    assert "sandbox's reach" in world.run(accept).stdout
    assert ".mcp.json" not in world.run(f"env -u PINFOLD_SANDBOX {accept}").stdout
    assert not world.path(".mcp.json").exists()
    assert world.pinfold("accept", "--yes").returncode == 0 and world.path(".mcp.json").exists()


def test_shared_settings_are_accepted_only_in_the_users_terminal(world):
    world.run("mkdir .claude; echo {} | tee .claude/settings.json .claude/notes.md")
    done = world.pinfold("accept", "--yes", env={"CLAUDECODE": "1"})
    assert done.returncode == 1 and "own terminal" in done.stdout
    assert out(world, "ls .claude") == "notes.md"
    assert world.pinfold("accept", "--yes").returncode == 0
    assert world.path(".claude/settings.json").exists()


@pytest.mark.parametrize("damage", ["{", '{"version": 2}'])
def test_a_record_that_cannot_be_read_is_named_and_kept(world, damage):
    world.run("echo new >.mcp.json")
    (record,) = world.path("~/.local/share/pinfold").rglob("record.json")
    record.write_text(damage)
    for done in (world.pinfold("changes"), world.pinfold("run", "--", "true")):
        assert done.returncode and str(record.parent) in done.stdout
    assert record.with_name("copy").read_text() == "new\n"


def test_the_model_accepts_only_what_the_user_was_shown_and_agreed_to(host):
    world = host.world
    host.run("echo shown | tee .mcp.json .envrc .claude/settings.json")
    assert host.decision("Bash", command="pinfold changes") == "allow"
    assert "+shown" in finished(host.start("pinfold changes")).stdout

    event = host.event("Bash", command="pinfold accept --yes")
    asked = host.reply(event)["hookSpecificOutput"]
    assert asked["permissionDecision"] == "ask" and "+shown" in asked["permissionDecisionReason"]
    assert "settings.json" not in asked["permissionDecisionReason"]
    assert "nothing ran" in finished(host.start("pinfold accept --yes")).stdout
    assert not world.path(".mcp.json").exists() and not world.path(".envrc").exists()

    host.reply(event)
    host.prompt(event)
    finished(host.start("echo later >.envrc"))
    done = finished(host.start("pinfold accept --yes"))
    assert done.returncode == 1 and "own terminal" in done.stdout and "not shown" in done.stdout
    assert out(world, "cat .mcp.json; ! grep -s shown .claude/settings.json") == "shown"
    assert not world.path(".envrc").exists()
    assert host.decision("Bash", command="pinfold accept .claude/settings.json") == "deny"
    assert host.run("pinfold reject").returncode == 0 and held(world) == {}
