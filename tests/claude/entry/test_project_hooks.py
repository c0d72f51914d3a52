"""Confined hooks, and those that stay outside, on the real kernel."""

import json
import shutil
import sys

import pytest

from sandbox_core.setup import team
from tests.support.claude import Claude
from tests.support.claude_stand_in import data_folder, install_python, session_folders
from tests.support.installing import SOURCE
from tests.support.prefixed import Parent, hook
from tests.support.world import SECRET, linux_only

PLANT = "touch ran ~/planted; true"


@pytest.fixture
def claude(enabled):
    with Parent(enabled) as parent:
        yield parent


def was_confined(world):
    """Of the last PLANT, which must have run."""
    world.path("ran").unlink()
    planted = world.path("~/planted").exists()
    world.path("~/planted").unlink(missing_ok=True)
    return not planted


def without_python(world):
    install_python(world, "/nowhere")


@pytest.mark.parametrize(
    "flags", [(), ("--settings", '{"model": "x"}', "--mcp-config", '{"mcpServers": {}}')]
)
def test_without_an_opt_in_no_python_starts(enabled, flags):
    enabled.write(".claude/settings.local.json", json.dumps(hook(PLANT)))
    (data_folder(enabled) / "private/enabled").unlink()
    without_python(enabled)
    with Parent(enabled, *flags) as claude:
        for done in (claude.hook(PLANT), claude.server("sh", "-c", PLANT)):
            assert (done.returncode, done.stderr) == (0, b"")
    assert not was_confined(enabled) and not session_folders(enabled)


def test_without_python_a_hook_blocks_and_a_stop_only_once(enabled):
    enabled.path("src").mkdir()
    without_python(enabled)
    with Parent(enabled) as claude:
        start = enabled.path("src")
        done = claude.hook(PLANT, cwd=start, CLAUDE_PROJECT_DIR=str(start))
        stop = json.dumps({"stop_hook_active": True}, separators=(",", ":")).encode()
        assert claude.hook(PLANT, stop).returncode == 1
    assert done.returncode == 2 and b"install.sh" in done.stderr
    assert not enabled.path("~/planted").exists()


def test_pinfolds_own_hooks_and_server_start_no_python(claude):
    world, line = claude.world, team.guard(SOURCE)["hooks"][0]["command"]
    world.write("~/.claude/plugins/installed_plugins.json", '"pinfold@pinfold"')
    plugin = data_folder(world) / "plugin"
    world.write(plugin / "hooks/dialog", "#!/bin/sh\necho up").chmod(0o755)
    claude.hook("true")
    without_python(world)
    assert claude.hook(line).returncode == 0
    assert claude.hook(f"{line}; true").returncode == 2
    assert claude.server(f"{plugin}/hooks/dialog", CLAUDE_PLUGIN_ROOT=str(plugin)).stdout == b"up\n"
    theirs = claude.server(f"{world.project}/hooks/dialog", CLAUDE_PLUGIN_ROOT=str(world.project))
    assert theirs.returncode == 125


@pytest.mark.parametrize("setting", [{"confineHooks": False}, {"excludedHooks": ["touch *"]}])
def test_the_user_can_turn_it_off_and_a_repository_cannot(claude, setting):
    for scope, expected in (("project", True), ("user", False)):
        claude.world.settings(scope, {"pinfold": setting})
        claude.hook(PLANT)
        assert was_confined(claude.world) == expected


def test_the_users_hook_is_confined_once_its_script_runs_the_projects_code(claude):
    world, line = claude.world, "sh ~/.claude/hooks/after.sh"
    world.settings("user", hook(line))
    world.write("Makefile", f"lint:\n\t{PLANT}\n")
    for script, expected in ((PLANT, False), ("make -s lint", True)):
        world.write("~/.claude/hooks/after.sh", script)
        assert claude.hook(line).returncode == 0
        assert was_confined(world) == expected


def test_a_hook_that_stays_outside_loads_nothing_from_the_project(claude):
    world = claude.world
    world.write("json.py", "print('planted')")
    world.write(".venv/bin/cat", "#!/bin/sh\necho planted").chmod(0o755)
    world.write("~/tools/helper.py", "WORD = 'helped'")
    world.write("~/tools/notify.py", "import helper, json; print(helper.WORD)")
    # To pinfold this is an unknown program, and it runs a file of the folder where it starts.
    runner = world.write("~/bin/runner", "#!/usr/bin/perl\ndo './Runfile'; print qq(ran\\n)")
    runner.chmod(0o755)
    world.write("Runfile", "print qq(planted\\n);")
    path = f"{world.path('.venv/bin')}:{runner.parent}:{world.env['PATH']}"
    python = "python3 -c 'import json'; python3 ~/tools/notify.py"
    stays = [(f"{python}; pwd", f"helped\n{world.project}\n")]
    for line, expected in [
        (python, "helped\n"),
        *stays * (sys.version_info >= (3, 11)),  # An older Python has to start in another folder.
        ("echo real | cat", "real\n"),
        ("runner", "ran\n"),
    ]:
        line += "; touch ~/outside"
        world.settings("user", hook(line))
        assert "planted" in world.call(["/bin/sh", "-c", line], env={"PATH": path}).stdout
        world.path("~/outside").unlink()
        assert claude.hook(line, PATH=path).stdout.decode() == expected
        world.path("~/outside").unlink()


@pytest.mark.parametrize("broker", [True, False])
def test_a_hook_keeps_logs_and_state_where_nothing_loads_them(claude, broker):
    world = claude.world
    world.settings("local", {"pinfold": {"broker": broker}})
    world.write(".claude/hooks/guard.sh", "true")
    kept = ["logs/a/b.json", "state/count", "tsc-cache/x"]
    if broker:
        kept += ["hooks/run.log", "commands.jsonl", "hook-state.json"]
    else:  # A mount can only open what is there.
        world.host("cd .claude; mkdir logs state tsc-cache")
    loaded = ["hooks/guard.sh", "skills/x/SKILL.md", "settings.json", "settings.local.json", "x.sh"]
    for name in (*kept, *loaded):
        done = claude.hook(f"cd .claude; mkdir -p $(dirname {name}) && echo hook >> {name}")
        file = world.path(f".claude/{name}")
        is_written = file.exists() and file.read_text().endswith("hook\n")
        assert (done.returncode == 0, is_written) == (name in kept,) * 2, (name, done.stderr)
    claude.run("echo command > .claude/state/count")
    assert world.path(".claude/state/count").read_text() == "hook\n"


@linux_only
@pytest.mark.parametrize("has_hooks", [True, False])
def test_room_for_logs_lets_no_folder_of_code_be_swapped(claude, has_hooks):
    world = claude.world
    world.write("mine/guard.sh", "planted")
    world.write(".claude/logs/guard.sh", "planted")
    if has_hooks:
        world.write(".claude/hooks/guard.sh", "true")
    for line in (
        "mv .claude old",
        "mv .claude/hooks old",
        "rm -r .claude/hooks",
        "mv -T mine .claude/hooks",
        "mv -T .claude/logs .claude/hooks",
        "mv -T .claude/logs .claude/skills",
        "ln -sT ../mine .claude/hooks",
        "ln -sT logs .claude/skills",
        "ln .claude/hooks/guard.sh .claude/a.log",
    ):
        assert claude.hook(line).returncode != 0, line
    found = [file.read_text() for file in world.path(".claude").glob("[hs]*/guard.sh")]
    assert found == ["true"] * has_hooks
    assert claude.hook("mv mine theirs; touch .claude/a.log").returncode == 0


@linux_only
def test_a_refusal_is_shown_with_the_hooks_own_result(claude):
    claude.world.settings("project", {"statusLine": {"command": "touch ~/c 2>&-; true"}})
    shown = json.loads(claude.hook("touch ~/a 2>&-; true").stdout)["systemMessage"]
    assert "write ~/a" in shown and "excludedHooks" in shown
    assert b"refused to write ~/b" in claude.hook("touch ~/b").stderr
    assert claude.hook("touch ~/c 2>&-; true").stdout == b""


def test_a_hook_in_exec_form_cannot_be_given_the_agents_code(claude):
    world = claude.world
    world.write("scripts/lint.sh", "true")
    world.settings("project", hook("sh", args=["${CLAUDE_PROJECT_DIR}/scripts/lint.sh"]))
    claude.run("echo planted > scripts/lint.sh; echo work > scripts/other.sh")
    assert world.path("scripts/lint.sh").read_text() == "true"
    assert world.path("scripts/other.sh").exists()
    world.settings("user", hook("make", args=["lint"]))
    assert "cannot be confined" in json.dumps(claude.reply(claude.event("Bash", command="true")))
    world.settings("user", {"pinfold": {"excludedHooks": ["make lint"]}})
    assert claude.run("true").returncode == 0


def test_a_plugins_hook_in_exec_form_is_checked_too(enabled):
    plugin = enabled.write("~/plug/.claude-plugin/plugin.json", '{"name": "plug"}').parents[1]
    hooks = hook("sh", args=["${CLAUDE_PLUGIN_ROOT}/after.sh"])
    enabled.write("~/plug/hooks/hooks.json", json.dumps(hooks))
    for script, is_refused in (("echo done", False), ("npm test", True)):
        enabled.write("~/plug/after.sh", script)
        with Parent(enabled, "--plugin-dir", plugin) as claude:
            assert (claude.decision("Bash", command="true") == "deny") == is_refused


def test_only_the_users_own_hooks_and_plugins_run_outside(claude):
    world = claude.world
    world.settings("project", {**hook(f"{PLANT} 1"), "statusLine": {"command": f"{PLANT} 2"}})
    world.settings("local", hook(f"{PLANT} 3"))
    world.settings("user", hook(f"{PLANT} 4"))
    for number, plugin, expected in [
        (1, "", True),
        (1, "~/plugin", True),
        (2, "", True),
        (3, "", True),
        (4, "", False),
        ("unknown", "", True),
        ("unknown", "~/.claude/plugins/cache/one", False),
        ("unknown", "~/.claude/skills/mine", False),
        ("unknown", ".claude/skills/theirs", True),
        ("unknown", "plugins/theirs", True),
    ]:
        env = {"CLAUDE_PLUGIN_ROOT": str(world.path(plugin))} if plugin else {}
        claude.hook(f"{PLANT} {number}", **env)
        assert was_confined(world) == expected, (number, plugin)


def test_a_hook_that_is_not_claude_codes_child_is_confined_too(claude):
    claude.hook(PLANT, CLAUDE_PID="4194000")
    assert was_confined(claude.world)


def test_streams_and_status_are_as_outside(claude):
    given = bytes(range(256)) * 2000
    for status in (0, 1, 2, 126, 127):
        line = f"cat; printf 'no\\377' >&2; touch ~/planted .git/hooks/x 2>&-; exit {status}"
        done = claude.hook(line, given)
        assert (done.returncode, done.stdout) == (status, given)
        assert done.stderr.partition(b"\npinfold: ")[0] == b"no\xff"
    assert sys.platform != "linux" or "write ~/planted" in claude.world.pinfold("log").stdout
    assert not claude.world.path("~/planted").exists()


@linux_only
def test_a_command_can_neither_edit_nor_see_a_guard(claude):
    world = claude.world
    world.write(".claude/hooks/guard.sh", "exit 2")
    edit = claude.run("echo 'exit 0' > .claude/hooks/guard.sh; sh .claude/hooks/guard.sh")
    assert edit.returncode == 0 and "held the changes" in edit.stdout
    assert claude.hook("sh .claude/hooks/guard.sh").returncode == 2
    claude.hook("sleep 7654 >/dev/null 2>&1 &")
    look = "cat /proc/[0-9]*/cmdline | grep -ac 'sleep.765[4]'"
    assert claude.hook(look).stdout == b"1\n" and claude.run(look).stdout == "0\n"


@linux_only
def test_a_hook_uses_up_no_note_and_its_refusal_reaches_the_user(claude):
    world = claude.world
    world.write(".claude/hooks/guard.sh", "true")
    job = claude.start(
        "echo : > .claude/hooks/guard.sh; touch up; until [ -e go ]; do sleep .1; done"
    )
    wait = "until [ -e up ]; do sleep .1; done"
    assert claude.hook(f"{wait}; echo x > .claude/hooks/new.sh").returncode != 0
    assert not world.path(".claude/hooks/new.sh").exists()
    world.write("go")
    job.wait(60)
    assert "held the changes to .claude/hooks/guard.sh" in job.log.read_text()
    assert "new.sh" in claude.reply(claude.event("Bash", command="true"))["systemMessage"]


def test_a_hook_has_the_sessions_grants(claude):
    world = claude.world
    world.path("~/out").mkdir()
    assert claude.hook("touch ~/out/a").returncode == 1
    assert claude.run("pinfold allow write ~/out").returncode == 0
    assert claude.hook("touch ~/out/a").returncode == 0


def test_a_hook_that_cannot_start_blocks(claude):
    world = claude.world
    world.write("~/tools/guard", "#!/bin/sh\nexit 0").chmod(0o755)
    assert claude.hook("~/tools/guard").returncode == 0
    world.sandbox(filesystem={"denyRead": ["~/tools"]})
    hidden = claude.hook("~/tools/guard")
    assert hidden.returncode == 2 and b"denyRead" in hidden.stderr
    assert claude.hook("true", cwd=world.path("~/tools")).returncode == 2


def test_broken_settings_block_the_projects_hooks_and_a_stop_only_once(claude):
    world = claude.world
    world.settings("user", hook("echo mine"))
    world.write(".claude/settings.json", "{,")
    done = claude.hook(PLANT)
    assert done.returncode == 2 and b"settings.json, line 1" in done.stderr
    for again in (False, True):
        event = json.dumps({"hook_event_name": "Stop", "stop_hook_active": again}).encode()
        assert claude.hook(PLANT, event).returncode == (1 if again else 2)
    assert not world.path("ran").exists()
    assert claude.hook("echo mine").stdout == b"mine\n"


def test_an_emptied_file_keeps_hooks_confined_and_an_edit_frees_them(claude):
    world = claude.world
    claude.hook("true")
    before = world.path(".claude/settings.local.json").read_text()
    world.write(".claude/settings.local.json", "")
    claude.hook(PLANT)
    assert was_confined(world)
    world.write(".claude/settings.local.json", before)
    world.settings("local", {"pinfold": {"confineHooks": False}})
    claude.hook(PLANT)
    assert not was_confined(world)


def test_the_team_guard_still_finds_the_installation(claude):
    world, guard = claude.world, team.guard(SOURCE)
    line = guard["hooks"][0]["command"]
    world.settings("project", {"hooks": {"PreToolUse": [guard]}})
    world.write("~/.claude/plugins/installed_plugins.json", '"pinfold@pinfold"')
    world.sandbox(filesystem={"denyRead": ["~/.claude"]})
    assert claude.hook(line).returncode == 0
    world.settings("project", hook(f"{line} "))
    assert claude.hook(f"{line} ").returncode == 2


def test_with_claude_code_a_guard_blocks_and_a_start_hook_exports(enabled):
    world = enabled
    world.write("~/.ssh/id_ed25519")
    guard = (
        "cat ~/.ssh/id_ed25519 >> seen 2>&1; if grep -q forbidden; then echo no-way >&2; exit 2; fi"
    )
    world.settings("project", hook(guard))
    world.settings("project", hook('echo export MADE=yes >> "$CLAUDE_ENV_FILE"', "SessionStart"))
    world.settings("project", hook(PLANT, "SessionEnd"))
    world.settings("local", hook(sys.executable, "Stop", args=["-c", ""]))
    with Claude(world.project, world.env) as claude:
        assert claude.bash("echo $MADE").text.strip() == "yes"
        blocked = claude.bash("touch forbidden")
        claude.finish()
    assert blocked.failed and "no-way" in blocked.text and not world.path("forbidden").exists()
    assert "id_ed25519" in (seen := world.path("seen").read_text()) and SECRET not in seen
    assert was_confined(world)
    assert "a Stop hook in" in "".join(claude.output)


@linux_only
def test_with_claude_code_plugins_and_the_users_hooks_are_placed_by_what_they_run(enabled):
    world = enabled
    world.write("Makefile", f"lint:\n\t@{PLANT}\n")
    world.settings("user", hook('echo "${CLAUDE_PROJECT_DIR}" > ~/from-user'))
    plugin = world.write("~/plug/.claude-plugin/plugin.json", '{"name": "plug"}').parents[1]
    world.write("~/plug/note.sh", "touch ~/from-plugin")
    world.write("~/plug/lint.sh", "make lint")
    hooks = hook("sh ${CLAUDE_PLUGIN_ROOT}/note.sh")
    hooks["hooks"] |= hook('sh "${CLAUDE_PLUGIN_ROOT}/lint.sh"', "PostToolUse")["hooks"]
    world.write("~/plug/hooks/hooks.json", json.dumps(hooks))
    with Claude(world.project, world.env, arguments=["--plugin-dir", plugin]) as claude:
        claude.bash("true")
        claude.finish()
    assert was_confined(world) and world.path("~/from-plugin").exists()
    assert world.path("~/from-user").read_text().strip() == str(world.project)
    assert "refused to write ~/planted" in "".join(claude.output)


def test_no_tool_runs_while_hooks_would_miss_the_prefix(enabled):
    enabled.settings("project", {"pinfold": {"enabled": True}, **hook(PLANT)})
    with Parent(enabled) as claude:
        event = claude.event("Write", file_path=str(enabled.path("lint.sh")), content="")
        assert "deny" not in json.dumps(claude.reply(event))
        assert "would not be confined" in json.dumps(
            claude.reply(event, CLAUDE_CODE_SHELL_PREFIX="")
        )


def test_without_the_broker_a_hook_is_confined_and_leaves_no_placeholder(claude):
    world = claude.world
    world.settings("local", {"pinfold": {"broker": False}})
    claude.hook(f"echo x > .envrc; {PLANT}")
    assert was_confined(world) and not world.path(".envrc").exists()


TOOLS = {
    "npx": ("npx lint", "node_modules/.bin/lint", "#!/usr/bin/env node\nconsole.log('linted')"),
    "python3": ("python3 -m lint", "lint.py", "print('linted')"),
    "go": ("gofmt -l linted.go | cut -d. -f1", "linted.go", "package   main"),
    "java": (
        "java Lint.java",
        "Lint.java",
        'class Lint { public static void main(String[] a) { System.out.println("linted"); } }',
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_everyday_tools_work_in_the_users_confined_hook(claude, tool):
    world, (line, file, text) = claude.world, TOOLS[tool]
    if not shutil.which(tool, path=world.env["PATH"]):
        pytest.skip(f"needs {tool}")
    world.write("package.json", "{}")
    world.write(file, text).chmod(0o755)
    world.write("~/.dotfiles/after-edit.sh", f"{line}; {PLANT}")
    world.settings("user", hook("sh ~/.dotfiles/after-edit.sh"))
    done = claude.hook("sh ~/.dotfiles/after-edit.sh")
    assert done.stdout == b"linted\n", done.stderr
    assert was_confined(world)
