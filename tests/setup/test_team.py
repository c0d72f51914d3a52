import json

import pytest

from sandbox_core.policy.decision import PinfoldError
from sandbox_core.setup import team
from tests.support.world import SETTINGS

SOURCE = "https://git.example.test/tools/pinfold.git"
SHARED = SETTINGS["project"]
PLUGINS = "~/.claude/plugins/installed_plugins.json"


def run_guard(world, shell="sh"):
    return world.call([f"/bin/{shell}", "-c", team.guard(SOURCE)["hooks"][0]["command"]])


def test_the_commit_names_no_path_of_the_author_and_is_undone_exactly(world):
    hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": "true"}]}
    text = json.dumps({"hooks": {"PreToolUse": [hook]}}, indent=4) + "\n"
    world.write(SHARED, text)
    world.host("git add .; git commit -qm settings")
    for source in (["--source", SOURCE], []):
        assert world.pinfold("enable", "--team", "--yes", *source).returncode == 0
    shared = world.path(SHARED).read_text()
    assert str(world.base) not in shared
    assert json.loads(shared)["hooks"]["PreToolUse"] == [hook, team.guard(SOURCE)]
    assert world.host("git status --porcelain").stdout == f" M {SHARED}\n"
    assert world.pinfold("disable", "--team").returncode == 0
    assert world.path(SHARED).read_text() == text
    assert not world.path(SETTINGS["local"]).exists()


def test_the_printed_command_stages_the_file_even_where_git_ignores_it(world):
    world.write(".gitignore", ".claude/\n")
    sub = world.write("sub/file").parent
    said = world.pinfold("enable", "--team", "--yes", "--source", SOURCE, cwd=sub).stdout
    assert f"install it from {SOURCE} " in said
    world.host(next(line for line in said.splitlines() if "git add" in line), cwd=sub)
    assert world.host("git diff --cached --name-only").stdout == f"{SHARED}\n"


def test_a_shared_file_that_leads_out_of_the_project_is_not_written(world):
    victim = world.write("~/other.json", "{}")
    world.host(f"mkdir .claude; ln -s ~/other.json {SHARED}")
    done = world.pinfold("enable", "--team", "--yes")
    assert done.returncode == 2 and "leads out of the project" in done.stdout
    assert victim.read_text() == "{}"


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_the_guard_needs_both_the_program_and_the_plugin(world, shell):
    world.env["PATH"] = "/nonexistent"  # it starts no program
    missing = run_guard(world, shell)
    assert missing.returncode == 2 and f"git clone {SOURCE}" in missing.stdout
    runtime = world.write("~/.local/share/pinfold/runtime.sh", "")
    assert run_guard(world, shell).stdout == missing.stdout
    world.write(PLUGINS, '{"plugins": {"other@market": []}}')
    assert run_guard(world, shell).returncode == 2
    world.write(PLUGINS, '{"plugins": {"pinfold@pinfold": []}}')
    present = run_guard(world, shell)
    assert (present.returncode, present.stdout) == (0, "")
    runtime.unlink()
    assert run_guard(world, shell).returncode == 2


@pytest.mark.parametrize(
    "source",
    ["/home/me/pinfold", "file:///x", "https://me:token@host/x", "https://h/x; id", "-x@h:y"],
)
def test_a_source_that_is_local_or_holds_a_login_or_shell_text_is_refused(source):
    with pytest.raises(PinfoldError, match="remote git URL"):
        team.guard(source)
