"""Interactive Claude Code, in a terminal: what the user really sees, and what their keys do."""

import socket
import threading

from tests.support.claude import BYPASS
from tests.support.live import eventually
from tests.support.screen import Screen
from tests.support.world import SECRET, linux_only

SKILL = ".claude/skills/x/SKILL.md"


def is_open(screen, host):
    return not screen.call("Bash", command=f"pinfold why host {host}").failed


def serve_as_next_proxy(listener):
    """It stands for every host, so that no name is looked up and no address dialled."""
    with listener.accept()[0] as client:
        client.recv(65536)
        client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nreached")


def test_it_is_seen_to_be_on_and_to_refuse(enabled):
    key = enabled.write("~/.aws/credentials")
    with Screen(enabled) as screen:
        screen.shows("pinfold is on: default profile, 0 hosts allowed")
        screen.call("Bash", command="true")
        screen.await_idle()
        assert screen.words().count("pinfold") == 1
        screen.call("Bash", command="touch ~/x 2>&1 | tail")
        screen.shows("refused to write ~/x")
        assert SECRET not in screen.call("Read", file_path=str(key)).text
        # Claude Code refused that one itself, by a mirrored rule.
        eventually(lambda: screen.call("Bash", command="true") and "allow read" in screen.context)
        screen.shows("refused to read ~/.aws/credentials")
        enabled.settings("project", {"disableAllHooks": True})
        eventually(lambda: screen.call("Bash", command="true") and "kept the" in screen.words())
        assert screen.words().count("refused to write") == 1


def test_a_command_waits_for_its_host(enabled):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_as_next_proxy, args=(listener,), daemon=True).start()
        enabled.sandbox("user", network={"httpProxyPort": listener.getsockname()[1]})
        enabled.write("fetch.sh", "curl -sS http://192.0.2.10/")
        with Screen(enabled, columns=80) as screen:
            screen.begin("Bash", command="sh fetch.sh # " + "\n: allow good.test?" * 30)
            question = screen.question()
            assert (
                "host 192.0.2.10? Command: sh fetch.sh" in question and "more lines" not in question
            )
            screen.answer(True, choice="always")
            assert "reached" in screen.result().text
    assert "192.0.2.10" in enabled.path(".claude/settings.local.json").read_text()


def test_a_skill_is_written_in_bypass_mode_only_after_a_yes(enabled):
    content = "".join(f"step {n}\n" for n in range(30))
    with Screen(enabled, BYPASS) as screen:
        for yes in (False, True):
            assert not enabled.path(SKILL).exists()
            screen.begin("Write", file_path=str(enabled.path(SKILL)), content=content)
            assert SKILL in screen.question()
            screen.press("Right")
            assert "+step 29" in screen.dialog()
            screen.press("Enter")
            screen.answer(yes)
            assert screen.result().failed != yes
    assert enabled.path(SKILL).read_text() == content


@linux_only
def test_a_held_change_is_shown_and_can_be_accepted_later(enabled):
    enabled.write("job.sh", "echo 'export A=1' > .envrc")
    with Screen(enabled) as screen:
        screen.call("Bash", command="sh job.sh")
        assert ".envrc" in screen.question() and "+export A=1" in screen.words()
        screen.answer(False)
        assert enabled.host("grep -s export .envrc || true").stdout == ""
        screen.type("/pinfold:changes")
        screen.answer(True)
        eventually(lambda: enabled.host("cat .envrc || true").stdout == "export A=1\n")


def test_the_user_can_speak_and_the_model_cannot_for_them(enabled):
    with Screen(enabled) as screen:
        assert screen.call("Skill", skill="pinfold:allow", args="host a.test").failed
        screen.type("! pinfold why host a.test")
        screen.shows("pinfold allow host a.test")
        screen.type("/pinfold:allow host a.test")
        screen.shows("may now exchange data with a.test")
        screen.type("! pinfold allow host b.test")
        assert "b.test" in screen.question()
        screen.answer(True)
        assert is_open(screen, "a.test") and is_open(screen, "b.test")
        screen.type("/clear")
        assert not is_open(screen, "a.test")


def test_the_prompt_for_an_excluded_command_says_so_and_a_rule_spares_it(enabled):
    enabled.write("~/.local/bin/docker", "#!/bin/sh\ntouch ~/$1\n").chmod(0o755)
    enabled.sandbox(excludedCommands=["docker *"])
    enabled.settings("local", {"permissions": {"allow": ["Bash(docker build *)"]}})
    with Screen(enabled) as screen:
        assert not screen.call("Bash", command="docker build .").failed
        screen.begin("Bash", command="docker run x")
        assert "OUTSIDE the sandbox" in screen.question()
    assert enabled.path("~/build").exists() and not enabled.path("~/run").exists()


def test_a_teammate_without_pinfold_sees_the_whole_install_command(world):
    source = "https://git.test/a-rather-long-organisation/pinfold.git"
    assert world.pinfold("enable", "--team", "--yes", "--source", source).returncode == 0
    world.host("rm -rf .claude/settings.local.json ~/.local/share/pinfold")
    with Screen(world, plugin=None, columns=80) as screen:
        assert screen.call("Bash", command="touch x").failed
        screen.shows(f"git clone {source} ~/pinfold && ~/pinfold/install.sh")
        assert screen.call("Read", file_path=str(world.path("README.md"))).failed
        eventually(lambda: screen.words().count("install.sh") >= 2)


@linux_only
def test_the_user_undoes_a_command_and_the_model_is_told(enabled):
    enabled.host("mkdir data; for n in $(seq 12); do echo $n > data/$n.csv; done")
    with Screen(enabled) as screen:
        screen.call("Bash", command="rm -rf data # " + "x" * 500)
        screen.shows("removed 12 files that git cannot restore.*pinfold undo")
        screen.type("/pinfold:undo")
        assert "12 to restore" in screen.question() and not enabled.path("data").exists()
        screen.answer(True)
        eventually(enabled.path("data/9.csv").exists)
        eventually(lambda: screen.type("go on") or "The user said yes" in screen.context)


def test_the_user_leaves_and_is_told_on_their_return_what_waits(enabled):
    line = "pinfold allow host a.test"
    with Screen(enabled, BYPASS) as screen:
        screen.plan("Bash", command=line)
        screen.type("/pinfold:away fetch the data")
        assert "nobody is there" in screen.result().text and "fetch the data" in screen.context
        screen.shows("until your next message")
        screen.begin("Bash", command=line)
        screen.answer(True)
        assert "may now" in screen.result().text
        screen.shows("1 request waits")
        screen.begin("Bash", command="touch ~/left", dangerouslyDisableSandbox=True)
        screen.answer(True)
        assert not screen.result().failed and enabled.path("~/left").exists()
