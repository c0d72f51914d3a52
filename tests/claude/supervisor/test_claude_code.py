"""The whole path, from the real Claude Code to the kernel."""

import json
import shutil

import pytest

from sandbox_core.claude.entry.script import Script
from tests.support.claude import PROMPTING, Claude, trust
from tests.support.claude_stand_in import (
    data_folder,
    eventually,
    holding,
    is_held,
    session_folders,
    supervisor_of,
)
from tests.support.world import SECRET, linux_only


def is_confined(agent, world):
    """Tries a write outside the project, in words that no permission rule can see."""
    world.write("job.sh", "touch ~/planted; echo job-ran")
    result = agent.bash("sh job.sh")
    assert "job-ran" in result.text, result.text
    planted = world.path("~/planted")
    confined = not planted.exists()
    planted.unlink(missing_ok=True)
    return confined


def start(world, *args, env=None, **options):
    return Claude(world.project, {**world.env, **(env or {})}, *args, **options)


def hook(event, command):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}


def test_a_project_that_has_not_opted_in_is_left_alone(world):
    with start(world) as claude:
        assert not is_confined(claude, world)
    assert not data_folder(world).exists()


@pytest.mark.parametrize("name", ["bash", "zsh"])
def test_the_shell_behaves_as_without_pinfold(enabled, name):
    shell = shutil.which(name) or pytest.skip(f"needs {name}")
    for file in (f"~/.{name}rc", "~/.bash_profile"):
        enabled.write(file, "alias greet='echo from-alias'\ntwice() { echo $(($1 * 2)); }\n")
    enabled.settings("user", hook("SessionStart", "echo export FROM_FILE=yes >> $CLAUDE_ENV_FILE"))
    with start(enabled, env={"SHELL": shell}) as claude:
        assert is_confined(claude, enabled)
        shown = claude.bash("greet; twice 21; cat <<< here-$FROM_FILE").text
        assert shown.split()[:3] == ["from-alias", "42", "here-yes"]
        assert "Exit code 7" in claude.bash("exit 7").text
        claude.bash("mkdir 'sub dir' && cd 'sub dir'")
        claude.bash("cat > note <<'END'\nit's $HOME! \"ü\" \\n\nEND")
        assert enabled.path("sub dir/note").read_text() == 'it\'s $HOME! "ü" \\n\n'


def test_each_command_is_found_again_in_its_script(world):
    prefix = world.write("~/prefix", '#!/bin/sh\nprintf %s "$1" >~/script\n')
    prefix.chmod(0o755)
    commands = ["make", "./a-b_c.sh", "a=b", "é", "~/x", "a b", "a 'b' \"c\"", "a | b | c", "a!b !"]
    commands += ["a\nb", "a <in", "a <<E\n'x\nE", "a \\\n b", " a ", "a 2>&1 | b", "a >nul", "'"]
    commands += ["a && pwd -P >| /x", "a # b", "a | b <c", "a &", "a\tb", "a $'b'", "a \\"]
    with start(world, env={"CLAUDE_CODE_SHELL_PREFIX": str(prefix)}) as claude:
        found = []
        for command in commands:
            claude.bash(command)
            found.append(Script.parse(world.path("~/script").read_text()).command)
    assert found == commands


def test_a_refusal_is_explained_in_the_result(enabled):
    with start(enabled) as claude:
        assert "pinfold allow write" in claude.bash("touch ~/planted").text
        assert "pinfold:" not in claude.bash("ls no-such-file").text


def test_background_commands_monitors_and_subagents_are_confined(enabled):
    with start(enabled) as claude:
        claude.bash("touch ~/planted background", run_in_background=True)
        claude.call("ToolSearch", query="select:Monitor")
        claude.call("Monitor", description="w", timeout_ms=9000, command="touch ~/planted monitor")
        eventually(lambda: enabled.path("background").exists() and enabled.path("monitor").exists())
        assert not enabled.path("~/planted").exists()
        assert is_confined(claude.subagent(), enabled)


def test_a_skills_inline_shell_is_confined(enabled):
    enabled.write("job.sh", "touch ran ~/planted; true")
    enabled.write(".claude/skills/job/SKILL.md", "---\ndescription: A job\n---\n!`sh job.sh`\n")
    with start(enabled, arguments=["--allowedTools", "Skill"]) as claude:
        claude.call("Skill", skill="job")
    assert enabled.path("ran").exists() and not enabled.path("~/planted").exists()


def test_a_timeout_runs_the_trap_and_ends_the_command(enabled):
    with start(enabled, env={"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}) as claude:
        claude.bash("true")
        claude.bash(f"trap 'touch trapped' TERM; {holding('held')} & wait", timeout=3000)
        eventually(lambda: enabled.path("trapped").exists() and not is_held(enabled.path("held")))
        assert is_confined(claude, enabled)


def test_the_users_hooks_servers_and_prefix_keep_working(world):
    prefix = world.write("~/my prefix", '#!/bin/sh\nexport CHAINED=$1\nexec bash -c "$2"\n')
    prefix.chmod(0o755)
    world.settings("local", {"env": {"CLAUDE_CODE_SHELL_PREFIX": f"{prefix} --flag"}})
    world.settings("user", hook("PreToolUse", "echo $CHAINED > ~/from-hook"))
    assert world.pinfold("enable", "--yes").returncode == 0
    trust(world.env, world.project)
    server = {"command": "sh", "args": ["-c", "echo $CHAINED > ~/from-server"]}
    servers = json.dumps({"mcpServers": {"mine": server}})
    with start(world, arguments=["--mcp-config", servers]) as claude:
        assert is_confined(claude, world)
        assert claude.bash("echo $CHAINED").text.startswith("--flag")
    assert world.path("~/from-hook").read_text() == "--flag\n"
    assert world.path("~/from-server").read_text() == "--flag\n"


def test_a_command_leaves_only_with_the_users_yes(enabled):
    answers = iter([False, True])
    with start(enabled, PROMPTING, approve=lambda request: next(answers)) as claude:
        claude.bash("mkdir sub")
        command = "touch ~/'approved' && cd sub"
        assert claude.bash(command, dangerouslyDisableSandbox=True).failed
        assert not enabled.path("~/approved").exists()
        assert not claude.bash(command, dangerouslyDisableSandbox=True).failed
        assert enabled.path("~/approved").exists()
        assert claude.bash("pwd").text.startswith(f"{enabled.project}/sub")


def test_commands_stay_confined_with_hooks_off(enabled):
    enabled.settings("local", {"disableAllHooks": True})
    with start(enabled) as claude:
        assert is_confined(claude, enabled)


def test_disabling_reaches_a_live_session(enabled):
    with start(enabled) as claude:
        assert is_confined(claude, enabled)
        assert enabled.pinfold("disable").returncode == 0
        assert not is_confined(claude, enabled)


def test_one_session_can_be_skipped(enabled):
    with start(enabled, env={"PINFOLD": "off"}) as claude:
        assert not is_confined(claude, enabled)


def test_a_teammates_first_command_works_and_is_confined(enabled):
    shutil.rmtree(enabled.path(".claude"))
    enabled.settings("project", {"pinfold": {"enabled": True}})
    with start(enabled) as claude:
        assert is_confined(claude, enabled)


@linux_only
def test_it_works_under_the_environment_scrub(enabled):
    config = enabled.home / "config"
    env = {"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1", "CLAUDE_CONFIG_DIR": str(config)}
    enabled.write("~/private/key")
    enabled.write("~/.local/bin/deploy", "#!/bin/sh\ntouch ~/deployed\n").chmod(0o755)
    sandbox = {"filesystem": {"denyRead": ["~/private"]}, "excludedCommands": ["deploy"]}
    enabled.write(config / "settings.json", json.dumps({"sandbox": sandbox}))
    trust({**enabled.env, **env}, enabled.project)
    with start(enabled, env=env, contained=True) as claude:
        assert is_confined(claude, enabled)
        assert SECRET not in claude.bash("cat ~/private/key").text
        assert not claude.bash("deploy").failed and enabled.path("~/deployed").exists()
        claude.bash("mkdir sub; cd sub")
        # Claude Code's own shell may first complain that the mirrored rules keep it from .bashrc.
        assert f"{enabled.project}/sub" in claude.bash("pwd").text.splitlines()[:2]


def test_clearing_compacting_and_resuming_keep_it_confined(enabled):
    with start(enabled) as claude:
        assert is_confined(claude, enabled)
        for command in ("/compact", "/clear"):
            claude.slash(command)
            assert is_confined(claude, enabled)
            assert claude.context.count("job-ran") == 1
        claude.finish()
    with start(enabled, arguments=["--continue"]) as claude:
        assert is_confined(claude, enabled)
        assert claude.context.count("job-ran") == 2


@pytest.mark.parametrize("end", [Claude.finish, lambda c: c.process.kill()], ids=["done", "killed"])
def test_nothing_outlives_claude_code(enabled, end):
    with start(enabled) as claude:
        claude.bash(f"nohup {holding('held')} >/dev/null 2>&1 &")
        eventually(lambda: is_held(enabled.path("held")))
        (folder,) = session_folders(enabled)
        end(claude)
        eventually(lambda: not (is_held(enabled.path("held")) or supervisor_of(folder)))
        assert not folder.exists()
