"""A Read() rule refuses the file tools, and leaves commands what a build needs."""

import json
import stat
from dataclasses import replace

import pytest

from sandbox_core.config.loader import load
from sandbox_core.confine.macos.path_filters import as_written
from sandbox_core.confine.macos.profile import profile
from sandbox_core.confine.plan import Plan
from sandbox_core.fs.stamps import Stamp
from sandbox_core.host.place import Place
from tests.support.live import Live
from tests.support.seatbelt import Seatbelt
from tests.support.world import SECRET, linux_only


def deny(world, *patterns):
    world.settings("project", {"permissions": {"deny": [f"Read({p})" for p in patterns]}})


@pytest.mark.parametrize(
    ("rule", "spared", "hidden"),
    [
        ("node_modules/**", "a/node_modules/b/c.js", None),
        ("/node_modules", "node_modules/c.js", None),
        ("vendor/**", "api/vendor/modules.txt", None),
        ("**/*.pem", ".venv/lib/certifi/cacert.pem", "certs/a.pem"),
        ("**/*.pem", ".claude/worktrees/w/vendor/a.pem", "config/vendor/a.pem"),
        ("//**/*.pem", "~/py/site-packages/a.pem", "~/venv/a.pem"),
        ("**/*token*", "node_modules/jsonwebtoken/a.js", "tokens/node_modules/a.js"),
        ("**/secrets/**", "api/vendor/aws/secrets/a.go", "secrets/package-lock.json"),
        (".git/**", ".git/HEAD", None),
        (".git/*", ".git/HEAD", None),
        (".*", ".git/HEAD", ".env"),
        ("*.lock", "a/Cargo.lock", None),
        ("**/*.json", "package-lock.json", "package.json"),
        (".env*", ".env.example", ".env"),
        ("**/.env.*", "a/.env.local.sample", ".env.example.bak"),
        (".git/config", None, ".git/config"),
        ("private/*", None, "private/.git/HEAD"),
        ("~/other/**", None, "~/other/node_modules/a"),
        ("~/other/.git/**", None, "~/other/.git/HEAD"),
    ],
)
def test_where_a_rule_binds_commands(world, rule, spared, hidden):
    deny(world, rule)
    files = load(Place.find(world.project, world.env)).files
    for name, expected in ((spared, True), (hidden, False)):
        if name:
            assert not files.read(str(world.path(name))).allowed
            assert files.for_commands().read(str(world.path(name))).allowed == expected


@pytest.mark.parametrize(
    ("pattern", "free", "hidden"),
    [
        ("**/logs", ".git/logs/HEAD", "logs/.git/logs/HEAD"),
        ("**/notes", "lib/.git/refs/heads/notes/ci", "lib/notes/a"),
        ("**/config", ".git/config", ".git/checkouts/w/config"),
        ("*/objects", ".git/objects/ab/cd", "lib/objects/a"),
        ("**/*.pack", ".git/modules/a/objects/pack/a.pack", "a.pack"),
        ("**/cache", ".hg/cache/tags2", ".hgx/cache/a"),
        ("**/.git/logs", "logs/a", ".git/logs/HEAD"),
        (".git/**/build", "build/a", ".git/refs/heads/build/ci"),
    ],
)
@pytest.mark.parametrize("key", ["Read", "Edit", "denyRead", "denyWrite"])
def test_a_pattern_reaches_into_gits_data_only_by_naming_it(world, key, pattern, free, hidden):
    if key.startswith("deny"):
        world.sandbox(filesystem={key: [pattern]})
    else:
        world.settings("project", {"permissions": {"deny": [f"{key}({pattern})"]}})
    files = load(Place.find(world.project, world.env)).files
    plan = Plan(files.for_commands(), {str(world.path("logs")): Stamp(stat.S_IFDIR, 1, 1)})
    model = Seatbelt(profile(plan, as_written, "/tmp/own", ()))
    for name, expected in ((free, True), (hidden, False)):
        path = str(world.path(name))
        assert files.write(path).allowed == plan.files.write(path).allowed == expected
        assert model.allows("file-write-data", path=path) == expected


def test_the_projects_git_folder_is_spared_under_any_name(world):
    world.host("git init -q --separate-git-dir=$PWD/data")
    deny(world, "./logs/**")
    files = load(Place.find(world.project, world.env)).files
    assert files.read(str(world.path("data/logs/HEAD"))).allowed
    assert not files.read(str(world.path("other/logs/HEAD"))).allowed


def test_a_branch_may_have_the_name_of_a_hidden_folder(world):
    deny(world, "./logs/**", "./build/**")
    world.write("logs/out")
    world.host("git switch -qc build/ci")
    with Live(world) as live:
        live.works("git commit -qm work --allow-empty && git branch logs/x && git reflog")
        assert SECRET not in live.fails("cat logs/out")
        assert live.may("read", ".git/logs/HEAD") and not live.may("read", "build/out")
    assert world.host("git log --format=%s").stdout.split() == ["work", "start"]


def test_a_folder_above_the_project_is_no_dependency(world):
    world.project = world.home / "vendor/venv/app"
    deny(world, "*.pem")
    files = load(Place.find(world.project, world.env)).files
    assert files.for_commands().access(str(world.path("a.pem"))) == "hide"


def test_deny_read_and_managed_rules_bind_both(world):
    deny(world, "node_modules", "yarn.lock", "uv.lock")
    world.sandbox(filesystem={"denyRead": ["node_modules/a"]})
    managed = {"permissions": {"deny": ["Read(yarn.lock)"]}}
    world.write("~/managed/managed-settings.json", json.dumps(managed))
    place = replace(Place.find(world.project, world.env), managed_dir=str(world.home / "managed"))
    files = load(place).files.for_commands()
    names = ("node_modules/a", "yarn.lock", "node_modules/b", "uv.lock")
    assert [files.access(str(world.path(n))) for n in names] == ["hide", "hide", "write", "write"]


@linux_only
def test_a_days_work_under_such_rules(world):
    deny(world, "node_modules/**", ".git/**", "*.lock", "**/*.pem", ".env*", "**/*token*")
    for name in ("yarn.lock", ".env.example", "node_modules/a/b.pem", "vendor/token/a.go"):
        world.write(name, "public\n")
    world.write(".env")
    world.write(".gitignore", "node_modules\n")
    world.host("ln -s a node_modules/token; git add -A; git commit -qm files")
    with Live(world) as live:
        read = "cat yarn.lock .env.example node_modules/token/b.pem vendor/token/a.go"
        assert live.works(read) == "public\n" * 4
        live.works("rm -r node_modules && mkdir node_modules && echo a > node_modules/a.pem")
        live.works("echo b | tee -a yarn.lock .env.example && git add -A && git commit -qm b")
        assert SECRET not in live.fails("cat .env")
        for name in ("yarn.lock", ".git/HEAD", "node_modules/a.pem", ".env.example"):
            assert not live.may("read", name) and not live.may("write", name)
    changed = world.host("git show --name-only --format=").stdout.split()
    assert changed == [".env.example", "yarn.lock"]


@linux_only
@pytest.mark.parametrize("broker", [True, False])
def test_a_hidden_file_cannot_be_brought_into_an_exception(world, broker):
    world.settings("user", {"pinfold": {"broker": broker}})
    deny(world, "**/*.pem", ".env*", "secrets/**")
    hidden = ("certs/deep/a.pem", ".env", "secrets/node_modules/a")
    for name in hidden:
        world.write(name)
    world.write("plain/a", "plain")
    with Live(world) as live:
        live.works("mkdir node_modules; ln plain/a node_modules/; mv plain node_modules/")
        for script in (
            "mv certs vendor", "mv certs/deep node_modules/", "mv certs/deep/a.pem node_modules/",
            "ln certs/deep/a.pem node_modules/b", "mv .env .env.example", "ln .env .env.sample",
            "mv secrets .venv", "ln -s ../.env node_modules/c; cat node_modules/c",
            "ln -s certs venv; cat venv/deep/a.pem", "cat secrets/node_modules/a",
        ):  # fmt: skip
            assert SECRET not in live.fails(script)
        assert SECRET not in live.run(f"grep -Rs {SECRET[:6]} .").output
    assert {world.path(name).read_text() for name in hidden} == {SECRET}


def test_seatbelt_has_the_same_exceptions(world):
    deny(world, "**/*.pem", "secrets/**", "node_modules/**")
    files = load(Place.find(world.project, world.env)).files.for_commands()
    plan = Plan(files, {str(world.path("secrets")): Stamp(stat.S_IFDIR, 1, 1)})
    model = Seatbelt(profile(plan, as_written, "/tmp/own", ()))
    names = ("a.pem", "secrets/node_modules/a", "node_modules/a.pem", ".venv/secrets/a")
    answers = [model.allows("file-read-data", path=str(world.path(name))) for name in names]
    assert answers == [False, False, True, True]


def test_status_and_why_show_each_exception(enabled):
    deny(enabled, "node_modules/**", ".env*")
    status = " ".join(enabled.pinfold("status", "--all").stdout.split())
    assert "may read dependency folders): ~/work/app/**/node_modules (file tools only)" in status
    assert "may read dependency folders, example .env files): ~/work/app/**/.env*" in status
    why = enabled.pinfold("why", "read", ".env.example")
    assert why.returncode == 1 and "Commands may read it" in why.stdout
    assert "Commands may" not in enabled.pinfold("why", "read", ".env").stdout


@pytest.mark.parametrize("rule", ["Edit(.env.*)", "Edit(**/.env*)", "Edit(./.env.*)"])
def test_an_edit_rule_lets_git_check_out_an_example_file(world, rule):
    world.write(".env.example", "PORT=\n")
    world.host("git add -A; git commit -qm a; git switch -qc next; echo HOST= >>.env.example")
    world.host("git commit -qam b; git switch -q main")
    world.settings("local", {"permissions": {"deny": [rule]}})
    done = world.run("git merge -q next && git clone -q . copy && git worktree add -q trees/one")
    assert (done.returncode, done.stdout) == (0, "")
    for folder in (".", "copy", "trees/one"):
        assert world.path(f"{folder}/.env.example").read_text() == "PORT=\nHOST=\n"
    assert "an Edit() rule does not bind" in world.pinfold("why", "write", ".env.example").stdout
    assert world.run("touch .env.production").returncode
    world.settings("local", {"permissions": {"deny": ["Edit(.env.example)"]}})
    assert world.run("echo MORE= >>.env.example").returncode
