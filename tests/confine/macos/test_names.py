"""New repositories and tools' files, which the profile refuses by name at any depth."""

import os
import re
import shlex

import pytest

from sandbox_core.confine.macos.path_filters import as_written
from sandbox_core.confine.macos.profile import profile
from sandbox_core.confine.plan import Plan
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.tool_names import ToolNames
from tests.confine.macos.posing import last_profile
from tests.confine.macos.test_agreement import rule
from tests.support.seatbelt import Seatbelt
from tests.support.world import linux_only

pytestmark = linux_only
REPOSITORIES = [
    "new/.git", "a/b/c/.GIT", "a/.hg", "a/.\u017fl", "a/.jj", "bare/HEAD", "bare/head", "HEAD",
    ".git/modules", ".git/MODULES/new/config", "Node_Modules/x/.git", ".claude/worktrees/w/.git",
]  # fmt: skip
TOOLS_FILES = [
    "lefthook-local.yml", "Mise.toml", ".pre-commit-config.yaml", ".config/mise/config.toml",
    "web/.vscode", "web/.VSCode/tasks.json", "a/b/.envrc", "a/.mcp.j\u017fon", "a/.claude/hooks/x",
    "a/.github/hooks/x", ".claude/worktrees/w/a/.claude/x", ".claude/worktrees/w/.idea/x",
]  # fmt: skip
ORDINARY = [
    "a/.gitignore", "a/x.git", "src/head.py", "a/.github/workflows/ci.yml", "a/promise.toml",
    ".git/HEAD", ".git/logs/HEAD", ".git/refs/remotes/origin/HEAD", ".git/sequencer/head",
    ".git/refs/heads/modules/x", ".git/refs/heads/mise.toml", ".git/worktrees/in-temp/HEAD",
    ".claude/worktrees/w/src/a.py", "node_modules/x/.idea/a", "api/.venv/src/x/.git",
    ".build/repositories/x/HEAD", "deps/x/.git", "vendor/a/b/.vscode/tasks.json",
]  # fmt: skip


def creatable(world, names, **facts):
    model, paths = last_profile(world), {name: str(world.path(name)) for name in names}
    return [name for name in names if model.allows("file-write-create", path=paths[name], **facts)]


def test_what_runs_unasked_cannot_be_made_in_the_project_but_can_in_temp_and_caches(mac):
    folders = mac.run('echo "$TMPDIR" "$CARGO_HOME"').stdout.split()[-2:]
    for kind in ("REGULAR-FILE", "SYMLINK"):
        assert creatable(mac, REPOSITORIES + TOOLS_FILES + ORDINARY, kind=kind) == ORDINARY
    assert creatable(mac, ["new/.git", "a/.idea", "src/Head"], kind="DIRECTORY") == ["src/Head"]
    elsewhere = [f"{folder}/x/{name}" for folder in folders for name in REPOSITORIES + TOOLS_FILES]
    assert creatable(mac, elsewhere) == elsewhere


def test_another_writable_folder_gets_no_repository_unless_it_is_a_cache(mac):
    folders = ["~/other", "~/.cache/tool", "~/Library/Caches/tool"]
    mac.sandbox("user", filesystem={"allowWrite": folders})
    mac.run("true")
    names = [f"{folder}/x/.git" for folder in folders]
    assert creatable(mac, ["~/other/x/a", *names]) == ["~/other/x/a", *names[1:]]


@pytest.mark.parametrize(
    "project", ["/tmp/p", "/vendor/p", "/.idea/p", "/p/.claude/worktrees/w", "/org/.github"]
)
def test_the_folders_above_a_project_decide_nothing(project):
    names = ToolNames((".claude", ".idea", ".github/hooks"), [project], ["/tmp"], folding=True)
    files = FileRules([rule("allowWrite", project[1:])], "/home", folding=True)
    model = Seatbelt(profile(Plan(files, tool_names=names), as_written))
    for name in ("a/.git", "a/.idea", "a/.claude", "hooks/x", "a/b", "vendor/x/.git"):
        is_allowed = model.allows("file-write-create", path=f"{project}/{name}")
        assert is_allowed == (name in ("hooks/x", "a/b", "vendor/x/.git")), name


def test_what_exists_cannot_be_turned_into_a_repository(mac):
    mac.write("fixture/HEAD", "ref: refs/heads/main\n")
    junk = mac.write("other/.git", "no pointer yet")
    mac.write("ui/Head/index.js")
    mac.run("true")
    names = ["fixture/objects", "fixture/REFS", "fixture/commondir", "fixture/notes", "ui/refs"]
    assert creatable(mac, names, kind="DIRECTORY") == names[3:]
    assert not last_profile(mac).allows("file-write-data", path=str(junk))


def test_git_works_in_the_users_own_repositories_and_submodules(mac):
    mac.host("git clone -q . inner; git init -q --bare remote.git")
    mac.host('git -c protocol.file.allow=always submodule add -q "$PWD/inner" vendor/lib')
    mac.run("true")
    folders = ["inner/.git", "remote.git", ".git/modules/vendor/lib"]
    heads = [f"{folder}/HEAD" for folder in folders]
    shut = [f"{folder}/{name}" for folder in folders for name in ("hooks/x", "config", "modules/x")]
    assert creatable(mac, [*heads, *shut, ".git/modules/vendor/new"]) == heads


def test_a_package_managers_clones_stay_its_own_and_add_nothing_to_the_profile(mac):
    assert mac.pinfold("enable", "--yes").returncode == 0
    mac.run("true")
    assert (mac.base / "profile").stat().st_size < 40_000
    mac.host("git init -q .build/checkouts/a; git init -q --bare .build/repositories/a")
    mac.run("true")
    assert not re.search("checkouts|repositories", (mac.base / "profile").read_text())
    config = str(mac.path(".build/checkouts/a/.git/config"))
    assert last_profile(mac).allows("file-write-unlink", path=config)


def test_a_repository_that_is_moved_in_whole_is_named_when_the_command_ends(mac):
    made = 'cd "$TMPDIR"; git init -q x; git -C x config core.fsmonitor ./run; mv x "$OLDPWD/"'
    assert re.search("x/.git changed while a command ran.*fsmonitor", mac.run(made).stdout)


@pytest.mark.parametrize("may_leave", [True, False])
@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("{}/new/.git: Operation not permitted", "new repositories"),
        ("fatal: could not open 'e/.git' for writing: Operation not permitted", "new repositories"),
        ("error: unable to write symref for HEAD: Operation not permitted", "make a repository"),
        ("fatal: could not create directory '{}/.git/modules/f'", "make a repository"),
        ("Error: EPERM: operation not permitted, mkdir '{}/web/.vscode'", "Edit or Write"),
        ("mkdir: .github: Operation not permitted", "Edit or Write"),
    ],
)
def test_a_refusal_names_its_cause_and_a_fix_that_the_settings_allow(mac, output, cause, may_leave):
    mac.sandbox(allowUnsandboxedCommands=may_leave)
    said = mac.run(f"echo {shlex.quote(output.format(mac.project))} >&2; exit 1").stdout
    assert cause in said and said.count("pinfold: ") == 1
    assert ("dangerouslyDisableSandbox" if may_leave else "their own terminal") in said


def test_a_checkout_that_leaves_a_tools_file_behind_says_so(mac):
    mac.host(
        "git checkout -qb side; touch mise.toml; git add -A; git commit -qm a; git checkout -q -"
    )
    said = mac.run("git checkout -q side; rm mise.toml").stdout  # as if it had been refused
    assert "left these protected files" in said and not os.path.exists(mac.path("mise.toml"))
