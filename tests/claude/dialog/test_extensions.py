"""What a confined hook or server asks the user for. The kernel is real, and the network our own."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.claude_stand_in import finished
from tests.support.live import eventually
from tests.support.prefixed import hook
from tests.support.remote import REMOTE
from tests.support.world import SECRET, linux_only

FETCH = f"curl -sS -m 50 http://{REMOTE}/"
DEV_SERVER = "curl -sS -m 50 http://localhost:3111/page"


def start(host, kind, script):
    """Start the project's script as a hook, or as the server `notes`.

    The stand-in for Claude Code cannot be its parent, so this calls what the entry would.
    """
    world = host.world
    world.write("job.sh", script)
    world.write(".mcp.json", '{"mcpServers": {"notes": {"command": "sh", "args": ["job.sh"]}}}')
    called = {
        "hook": "relay project_hook 2",
        "server": '"$PINFOLD_PYTHON" -I -m sandbox_core.claude.entry.server_start "$pinfold_stem"',
    }[kind]
    data = shlex.quote(str(host.entry.parent))
    line = f"pinfold_data={data}; . {data}/supervisor.sh; find_python; {called} '' 'sh job.sh'"
    # A server reads Claude Code's variables, which it can only from the same user namespace.
    beside = ["nsenter", f"--target={host.process.pid}", "-U", "-n", "--preserve-credentials"]
    return subprocess.Popen(
        [*(beside if host.wrapper else ()), "/bin/sh", "-c", line],
        env={**host.env, "CLAUDE_PROJECT_DIR": str(world.project)},
        cwd=world.project,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def output(process):
    return process.communicate(timeout=50)[0]


def asked(host, kind, script, yes, **choice):
    process = start(host, kind, script)
    question = host.user.question()["message"]
    host.user.answer(yes, **choice)
    return " ".join(question.split()), output(process)


def saved(world):
    return json.loads(world.path(".claude/settings.local.json").read_text())["pinfold"]


@pytest.mark.parametrize("kind", ["hook", "server"])
def test_a_host_is_asked_about_once(network, attend, kind):
    host = attend()
    question, shown = asked(host, kind, FETCH, True)
    assert REMOTE in question and {"hook": "job.sh", "server": "notes"}[kind] in question
    assert "reached" in shown and "reached" in output(start(host, kind, FETCH))
    assert host.user.is_not_asked()


def test_a_saved_host_is_the_servers_alone_and_keeps_what_every_server_had(
    network, attend, enabled
):
    enabled.settings("user", {"pinfold": {"mcpServers": {"*": {"allowedDomains": ["a.test"]}}}})
    host = attend()
    assert "reached" in asked(host, "server", FETCH, True, answer="always")[1]
    assert saved(enabled)["mcpServers"] == {"notes": {"allowedDomains": ["a.test", REMOTE]}}
    process = host.start(FETCH)
    assert "Command: curl" in host.user.question()["message"]
    host.user.answer(False)
    assert "reached" not in finished(process).stdout


@pytest.mark.parametrize("yes", [True, False])
@pytest.mark.parametrize("kind", ["hook", "server"])
def test_a_variable_is_asked_about_once_and_commands_never_get_it(attend, enabled, kind, yes):
    enabled.env |= {"SLACK_TOKEN": "for-slack", "OTHER_TOKEN": SECRET}
    host, script = attend(), 'echo "$SLACK_TOKEN"; env'
    question, first = asked(host, kind, script, yes)
    assert "SLACK_TOKEN" in question
    for shown in (first, output(start(host, kind, script))):
        assert ("for-slack" in shown) == yes and SECRET not in shown
    assert host.user.is_not_asked() and "for-slack" not in host.run("env").stdout


@linux_only
@pytest.mark.parametrize("kind", ["hook", "server"])
def test_the_dev_server_is_reached_only_after_a_yes(attend, enabled, kind):
    enabled.write("page", "served")
    for yes in (False, True):
        host = attend()
        host.run("python3 -m http.server 3111 -b 127.0.0.1 >/dev/null 2>&1 &")
        eventually(lambda host=host: "served" in host.run(DEV_SERVER).stdout)
        question, shown = asked(host, kind, DEV_SERVER, yes, answer="always")
        assert "port 3111" in question and ("served" in shown) == yes
    entry = (
        saved(enabled)["hookSandbox"] if kind == "hook" else saved(enabled)["mcpServers"]["notes"]
    )
    assert entry == {"allowDevServer": True}


@linux_only
@pytest.mark.parametrize("kind", ["hook", "server"])
def test_an_unanswered_question_is_noted_and_waits(network, attend, enabled, kind):
    enabled.settings("user", {"pinfold": {"askSeconds": 1}})
    enabled.env["SLACK_TOKEN"] = SECRET
    enabled.write("page", "served")
    host = attend()
    host.run("python3 -m http.server 3111 -b 127.0.0.1 >/dev/null 2>&1 &")
    eventually(lambda: "served" in host.run(DEV_SERVER).stdout)
    shown = output(start(host, kind, f'echo "$SLACK_TOKEN"; {DEV_SERVER}; {FETCH}'))
    assert not any(word in shown for word in (SECRET, "served", "reached"))
    told = shown + json.dumps(host.reply(host.event("Bash", command="true")))
    waiting = json.loads(enabled.pinfold("review", "--json").stdout)["waiting"]
    assert len(waiting) == 3
    for wanted in ("SLACK_TOKEN", "port 3111", REMOTE):
        assert wanted in json.dumps(waiting)
        assert re.search(rf"{wanted}((?!pinfold:).)*The request is noted", told), told


@linux_only
def test_a_servers_refusal_is_told_while_it_runs(attend):
    host = attend()
    process = start(host, "server", "touch ~/planted; cat")
    event = host.event("Bash", command="true")
    told = eventually(lambda: "~/planted" in (text := json.dumps(host.reply(event))) and text)
    assert "the MCP server notes" in told and process.poll() is None
    output(process)


def test_a_hook_that_cannot_be_confined_runs_only_with_a_yes(attend, enabled):
    enabled.settings("project", hook("make", args=["lint"]))
    for yes in (False, True):
        host = attend()
        with ThreadPoolExecutor() as pool:
            decision = pool.submit(host.decision, "Bash", command="true")
            assert "outside the sandbox" in host.user.question()["message"]
            host.user.answer(yes, answer="always")
            assert (decision.result() != "deny") == yes
    assert saved(enabled)["excludedHooks"] == ["make lint"]
