"""What tools run unasked is held in any folder of a project, and ordinary work goes on."""

import pytest

from tests.git.test_daily import out, quietly
from tests.support.live import Live
from tests.support.world import linux_only
from tests.writes.held.test_holding import JOB, commit, held

pytestmark = linux_only

NAMES = [
    ".claude/settings.json", ".claude/skills/a/SKILL.md", ".mcp.json", ".envrc", ".idea/a.xml",
    ".vscode/tasks.json", ".github/hooks/a.json", ".pre-commit-config.yaml", "lefthook.yml",
    ".lintstagedrc.json", "lint-staged.config.mjs", "mise.local.toml", ".config/mise/config.toml",
]  # fmt: skip
SKILL = ".venv/lib/site-packages/lib/skills/a"


def writing(paths, text="planted"):
    return "".join(f"mkdir -p $(dirname {path}); echo {text} >{path}\n" for path in paths)


def test_each_is_held_at_any_depth_but_not_in_a_dependency(world):
    run = [f"{folder}{name}" for folder in ("", "a/b/") for name in NAMES]
    ordinary = [f"{f}/{n}" for f in ("node_modules/p", "a/.venv/p", "vendor/p") for n in NAMES]
    ordinary += ["a/b/.github/workflows/ci.yml", "a/lefthook.go", "a/mise/main.rs"]
    with Live(world) as live:
        live.holds(f"set -e\n{writing(run + ordinary)}")
        assert live.works(f"cat {' '.join(run)}").split() == ["planted"] * len(run)
        assert [live.may("write", name) for name in run] == [False] * len(run)
        assert all(live.may("write", name) for name in ordinary)
    assert sorted(out(world, "grep -rl planted . | cut -c3-").split()) == sorted(ordinary)
    assert sorted(held(world)) == sorted(run)


@pytest.mark.parametrize(
    "script",
    [
        "mv node_modules/p api", "mv node_modules api", "mkdir api; mv node_modules/p/.vscode api",
        "mkdir -p api/x/hooks; echo planted >api/x/hooks/a; mv api/x api/.github",
        "mkdir api; ! ln -s ../node_modules/p/.vscode api/.vscode",
        "mkdir api; ! ln -s ../node_modules/p api/.github",
        "mkdir api; ! ln node_modules/p/.vscode/a api/mise.toml",
    ],
)  # fmt: skip
def test_none_arrives_by_a_move_or_a_link(world, script):
    with Live(world) as live:
        live.works(writing(["node_modules/p/.vscode/a"]) + script)
    assert out(world, "grep -Rl planted api || true") == ""


def test_a_clone_can_be_moved_and_then_removed(world):
    world.host(f"git init -q ~/lib; cd ~/lib\n{writing(NAMES)}ln -s .mcp.json opencode.json")
    world.host("cd ~/lib; git add -A; git commit -qm a")
    with Live(world) as live:
        live.holds("git clone -q ~/lib lib")
        assert out(world, "git -C lib status --short; grep -rl planted lib || true") == ""
        assert (
            live.works("mv lib moved; git -C moved status --short; cat moved/.envrc") == "planted\n"
        )
        assert live.works("echo x >>moved/.idea/a.xml; git -C moved diff --name-only")
        live.works("rm -rf moved")
    assert not world.path("moved").exists() and held(world) == {}


def test_a_program_that_cannot_copy_is_told_why_its_rename_failed(world):
    world.host("git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m a")
    world.host("git -c protocol.file.allow=always submodule add -q ~/lib lib; mkdir deps")
    rename = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"
    said = world.run(f"{writing(['web/.vscode/a'])}{rename} web site").stdout
    assert "Use mv or cp" in said and world.run("mv web site").returncode == 0
    assert "in their own terminal" in world.run("git mv lib deps").stdout
    assert world.run("git mv lib renamed").stdout == ""
    said = world.run(f"trap 'rm $file' EXIT; file=$(mktemp -p /tmp); {rename} $file a").stdout
    assert "TMPDIR" in said and "Use mv" not in said


@pytest.mark.parametrize("copy", ["cp -r lib/.git/info new/.git", "mv lib/.git/info new/.git"])
def test_a_repositorys_exclude_file_can_be_the_last_to_arrive(world, copy):
    """`cp -r` and `mv` go by inode numbers, so any order can come about."""
    with Live(world) as live:
        live.works("git init -q lib; echo /mine >lib/.git/info/exclude")
        live.holds(
            "set -e; mkdir -p new/.git; cp -r lib/.git/{HEAD,objects,refs} new/.git\n"
            f"echo planted | tee new/.envrc new/.mcp.json; test ! -e new/.git/info; {copy}"
        )
        assert live.works("cat new/.git/info/exclude") == "/mine\n"
        assert out(world, "touch new/mine; git -C new status --short") == ""


@pytest.mark.parametrize("script", ["git init -q --template= lib", "git init -q lib"])
@pytest.mark.parametrize("then", ["", "rm -rf lib/.git/info"])
def test_a_stub_is_excluded_once_the_call_ends_though_a_job_goes_on(world, script, then):
    with Live(world) as live:
        live.works(JOB)
        live.holds(f"{script}; echo planted | tee lib/.envrc lib/app.py; {then}")
        assert out(world, "git -C lib status --short") == "?? app.py"


@pytest.mark.parametrize("folder", [".claude/worktrees/w", "trees/w"])
def test_a_worktree_is_quiet_until_it_differs(world, folder):
    commit(world, "{}", *NAMES, *(f"api/{name}" for name in NAMES))
    with Live(world) as live:
        quietly(live, f"git worktree add -q {folder}")
        assert out(world, f"git -C {folder} status --short; cat {folder}/api/.envrc") == "{}"
        quietly(live, f"git worktree remove {folder}; git worktree add -q {folder}")
        live.holds(f"echo new >{folder}/api/lefthook.yml")
    assert [*held(world)] == [f"{folder}/api/lefthook.yml"]


def test_a_folder_with_the_users_files_can_move_and_go_and_they_are_kept(world):
    world.host("git branch without")
    commit(world, "old", "web/.vscode/tasks.json", "web/mise.toml", "web/app.js")
    with Live(world) as live:
        quietly(live, "git mv web site; git mv site web")
        live.works("git switch -q without; test ! -e web")
        live.works("git switch -q main")
        assert held(world) == {} and out(world, "git status --short") == ""
        assert "A copy is kept" in "".join(live.run("rm -r web").notes)
        assert not world.path("web").exists()
    world.pinfold("reject", "--yes")
    assert out(world, "cat web/.vscode/tasks.json web/mise.toml") == "oldold"


def test_the_target_of_the_users_link_is_held(world):
    world.write("shared/hooks.yml", "old")
    world.host("ln -s shared/hooks.yml lefthook.yml")
    assert "pinfold: held" in world.run("echo new >shared/hooks.yml").stdout
    assert world.path("lefthook.yml").read_text() == "old"


def test_without_the_broker_those_that_exist_are_read_only(world):
    world.settings("user", {"pinfold": {"broker": False}})
    files = [world.write(name, "old") for name in ("lefthook.yml", "web/.vscode/a", "web/a")]
    world.run(f"printf new | tee {' '.join(map(str, files))}")
    assert [file.read_text() for file in files] == ["old", "old", "new"]


def test_a_packages_linked_skill_is_installed_in_silence_unless_it_gains_hooks(world):
    world.write(".gitignore", ".venv")
    world.write(f"{SKILL}/SKILL.md", "old")
    world.host(f"mkdir -p .claude/skills; ln -s ../../{SKILL} .claude/skills/a")
    install = writing([f"{SKILL}/SKILL.md", f"{SKILL}/references/a.md"], "$v")
    with Live(world) as live:
        for number, removal in enumerate(["", f"rm -r {SKILL}", "rm -r .venv"]):
            quietly(live, f"{removal}\nv={number}\n{install}")
            assert (
                out(world, "cd .claude/skills/a; cat SKILL.md */a.md").split() == [f"{number}"] * 2
            )
        live.holds(f"printf -- '---\\nhooks: {{}}\\n---\\n' >{SKILL}/SKILL.md")
    assert world.path(f"{SKILL}/SKILL.md").read_text() == "2\n"
