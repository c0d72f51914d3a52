"""The hooks' scripts where there is no /proc, and `ps` has to be asked."""

import os
import re
import shutil

import pytest

from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import data_folder, install_python

OPT_IN = '{"pinfold": {}}'


@pytest.fixture
def hooks(world):
    """A copy that finds no /proc, and whose `ps` counts its runs and prints $ARGUMENTS."""
    folder = shutil.copytree(CHECKOUT / "hooks", world.base / "hooks")
    ps = world.write(world.base / "ps", f'#!/bin/sh\necho >>{world.base}/runs\necho "$ARGUMENTS"')
    ps.chmod(0o755)
    for script in (folder / name for name in ("gate", "settings.sh")):
        text = re.sub(r"/proc\b", "/no-proc", script.read_text())
        script.write_text(text.replace("/bin/ps", str(ps)))
    world.write(world.base / "runs", "")
    world.env |= {
        "CLAUDE_PID": "4321",
        "CLAUDE_CODE_SESSION_ID": "first",
        "CLAUDE_PROJECT_DIR": str(world.project),
        "CLAUDE_PLUGIN_DATA": str(world.write("~/.claude/plugins/data/pinfold/x").parent),
        "ARGUMENTS": "claude",
    }
    return folder


def is_opted_in(world, hooks, *arguments, **env):
    """With nothing installed, the gate then refuses."""
    done = world.call(["/bin/sh", hooks / "gate", *arguments], env=env, input="{}")
    assert done.returncode or not done.stdout
    return done.returncode == 2


def runs(world):
    return (world.base / "runs").read_text().count("\n")


def test_a_project_that_has_not_opted_in_starts_ps_once_a_session(world, hooks):
    assert not any(is_opted_in(world, hooks, *words) for words in (["start"], [], ["short"], []))
    assert runs(world) == 1


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        ((), {"CLAUDE_PID": "4421"}),  # it shares the file
        ((), {"CLAUDE_CODE_SESSION_ID": "second"}),
        ((), {"CLAUDE_CODE_SESSION_ID": ""}),
        (("start",), {}),  # resumed, by a process that got the same number
    ],
)
def test_another_process_does_not_inherit_the_no(world, hooks, arguments, env):
    assert not is_opted_in(world, hooks)
    world.env["ARGUMENTS"] = f"claude --settings {OPT_IN}"
    assert is_opted_in(world, hooks, *arguments, **env)
    assert is_opted_in(world, hooks, **env)


def test_a_file_that_opts_in_later_is_still_seen(world, hooks):
    assert not is_opted_in(world, hooks)
    world.write(".claude/settings.local.json", OPT_IN)
    assert is_opted_in(world, hooks)


def test_the_dialog_server_finds_claude_code_behind_a_shell(world, hooks):
    world.write(".claude/settings.local.json", OPT_IN)
    (python := world.write(world.base / "python", '#!/bin/sh\necho "$8"')).chmod(0o755)
    install_python(world, python)
    library = data_folder(world) / "supervisor.sh"
    library.write_text(re.sub(r"/proc\b", "/no-proc", library.read_text()))
    greeting = '{"id":0,"method":"initialize","protocolVersion":"1","elicitation":{}}\n'
    greeting += '{"method":"notifications/initialized"}\n'
    done = world.call(["/bin/sh", "-c", '"$0"; true', hooks / "dialog"], input=greeting)
    assert done.stdout.endswith(f"/private/sessions/{os.getpid()}@\n")
