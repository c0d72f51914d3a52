"""A session keeps its supervisor when the host name changes, and shares it with no other."""

import json
import shlex
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import data_folder, install_python, session_folders, tool_script
from tests.support.live import eventually
from tests.support.world import linux_only

pytestmark = linux_only

# How Claude Code starts the entry under its environment scrub.
SCRUBBED = (
    "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB=1 bwrap --dev-bind / / --unshare-pid --unshare-user"
    " --proc /proc"
)


class Container:
    """A shell that plays Claude Code, as process 1 of a namespace that shares the user's home."""

    def __init__(self, world, *namespaces):
        self._entry = data_folder(world) / "entry"
        self._world = world
        unshare = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
        env = {
            "AI_AGENT": "claude-code_2-1-358_harness",
            "CLAUDE_PID": "1",
            "CLAUDE_CODE_SHELL_PREFIX": str(self._entry),
        }
        self.process = subprocess.Popen(
            [*unshare, *namespaces, "/bin/sh"],
            env=world.env | env,
            cwd=world.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def shell(self, line):
        log = self._world.write(self._world.base / "output", "")
        print(f"{{ {line}; }} </dev/null >>{log} 2>&1; echo", file=self.process.stdin, flush=True)
        assert self.process.stdout.readline()
        return log.read_text()

    def run(self, command, wrapper=""):
        event = {
            "hook_event_name": "PreToolUse",
            "cwd": str(self._world.project),
            "tool_name": "Bash",
            "tool_input": {"command": command},
        }
        reply = self.shell(f"echo {shlex.quote(json.dumps(event))} | {CHECKOUT}/hooks/gate")
        assert "deny" not in json.dumps(json.loads(reply))
        script = tool_script(command, self._world.base / "claude-0a1b-cwd")
        return self.shell(f"{wrapper} {self._entry} {shlex.quote(script)}")

    def network(self, wrapper=""):
        """Each sandbox has a network of its own, in which its servers listen."""
        found = self.run("readlink /proc/self/ns/net", wrapper)
        assert found.startswith("net:") and found != self.shell("readlink /proc/self/ns/net")
        return found


@pytest.fixture
def container(enabled):
    with ExitStack() as stack:

        def start(*namespaces):
            started = Container(enabled, *namespaces)
            stack.enter_context(started.process)
            return started

        yield start


def test_a_new_host_name_keeps_the_supervisor_and_its_sandbox(enabled, container):
    claude = container("--uts")
    before = claude.network()
    rename = "python3 -c 'import socket; socket.sethostname(\"on-another-network\")'; uname -n"
    assert claude.shell(rename) == "on-another-network\n"
    assert claude.network() == claude.network(SCRUBBED) == before
    assert len(session_folders(enabled)) == 1
    enabled.sandbox(network={"allowedDomains": ["new.test"]})
    assert claude.run("getent hosts $(uname -n)").startswith("127.0.0.1")


@pytest.mark.parametrize("namespaces", [["--uts"], []], ids=["containers", "one pod"])
def test_sessions_with_one_process_number_and_host_name_stay_apart(enabled, container, namespaces):
    first, second = container(*namespaces), container(*namespaces)
    networks = first.network(), second.network()
    assert networks[0] != networks[1]
    if namespaces:
        assert (first.network(SCRUBBED), second.network(SCRUBBED)) == networks
    else:
        assert "cannot be told apart" in first.run("touch ran", SCRUBBED)
        assert not enabled.path("ran").exists()

    # With no Python, only the scripts themselves can find the right supervisor.
    eventually(lambda: not list(data_folder(enabled).glob("private/sessions/*/slots-*/*.claim")))
    install_python(enabled, "/bin/false")
    assert (first.network(), second.network()) == networks
