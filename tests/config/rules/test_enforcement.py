"""Profiles, isolation modes and permission rules, as commands meet them."""

import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

from tests.support.world import SECRET, linux_only


def outcomes(world, scripts):
    """Which of `scripts` succeed, all in one sandbox."""
    lines = (f"({script}) >/dev/null 2>&1 && echo 'ok {n}'" for n, script in enumerate(scripts))
    said = world.run("\n".join(lines)).stdout.splitlines()
    return {script: f"ok {n}" in said for n, script in enumerate(scripts)}


def expect(world, works=(), fails=()):
    expected = dict.fromkeys(works, True) | dict.fromkeys(fails, False)
    assert outcomes(world, expected) == expected


def choose(world, **keys):
    world.settings("local", {"pinfold": keys})


@pytest.fixture
def fetch(world):
    """A command that asks a listed service of this machine for a page."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"localhost:{server.server_port}"
        world.sandbox("user", network={"allowedDomains": [address]})
        yield f"curl -fsS -m 20 http://{address}/"
        server.shutdown()


def test_default(world, fetch):
    for name in ("~/notes", "~/.ssh/id_ed25519", "~/.aws/credentials", "~/.ssh/known_hosts"):
        world.write(name)
    choose(world, profile="default")
    expect(
        world,
        works=["touch a", "rm $(mktemp)", "cat ~/notes", "cat ~/.ssh/known_hosts", fetch],
        fails=["touch ~/a", "cat ~/.ssh/id_ed25519", "cat ~/.aws/credentials"],
    )


def test_offline(world, fetch):
    expect(world, works=[fetch])
    choose(world, profile="offline")
    expect(world, works=["touch a"], fails=[fetch])


def test_strict_hides_the_home_and_git_still_commits(world):
    world.write("~/notes")
    world.write("~/work/other/a")
    reads = ["cat ~/notes", "cat ../other/a"]
    expect(world, works=reads)
    choose(world, profile="strict")
    expect(world, works=["touch a; git add a; git commit -m a"], fails=reads)
    assert world.host("git log -1 --format=%an:%s").stdout == "Dev:a\n"


@linux_only
def test_strict_has_a_private_tmp(world):
    with NamedTemporaryFile(dir="/tmp") as shared:
        expect(world, works=[f"cat {shared.name}"])
        choose(world, profile="strict")
        expect(world, works=[f"touch {shared.name}.mine"], fails=[f"cat {shared.name}"])
        assert not Path(f"{shared.name}.mine").exists()


def test_planner_changes_nothing_whatever_other_files_open(world, fetch):
    world.write("~/out/a")
    world.sandbox("user", filesystem={"allowWrite": ["~/out"]})
    changes = ["touch a", "echo b >> README.md", "git branch $RANDOM", "touch ~/out/a", fetch]
    expect(world, works=changes)
    choose(world, profile="planner")
    before = world.host("git status --short; git for-each-ref; cat README.md").stdout
    reads = ["cat README.md", "git log", "git status", "git diff", "rm $(mktemp)"]
    expect(world, works=reads, fails=[*changes, "git add a", "git commit -am b", "rm a"])
    assert world.host("git status --short; git for-each-ref; cat README.md").stdout == before


@pytest.fixture
def sibling(world):
    world.write("~/work/lib/.claude/settings.json", "{}")
    world.write("~/out/a")
    world.host("git init -q ~/work/lib; mkdir -p ~/work/lib/.git/hooks")


def test_strict_isolation_leaves_the_workspace_shut(world, sibling):
    choose(world, sessionIsolation="strict", workspaceRoot="~/work")
    expect(world, works=["touch a"], fails=["touch ../lib/a", "mkdir ../new"])


def test_workspace_isolation_opens_other_projects_but_not_what_they_run(world, sibling):
    choose(world, sessionIsolation="workspace", workspaceRoot="~/work")
    expect(
        world,
        works=["touch a", "mkdir ../new", "cd ../lib; touch a; git add a; git commit -m a"],
        fails=[
            "touch ~/out/b",
            "touch ../lib/.claude/settings.local.json",
            "mv ../lib/.claude ../lib/old",
        ],
    )
    later = ("../lib/.claude/settings.json", "../lib/.git/hooks/pre-commit")
    assert "held" in world.run(f"echo planted | tee {' '.join(later)}").stdout
    assert world.call(["grep", "-s", "planted", *later]).returncode


def test_a_settings_file_made_in_another_project_does_not_last(world, sibling):
    choose(world, sessionIsolation="workspace", workspaceRoot="~/work")
    world.run("cd ../lib; echo {} > kept.json; echo {} > .mcp.json")
    assert world.path("../lib/kept.json").exists() and not world.path("../lib/.mcp.json").exists()


def test_custom_isolation_adds_only_what_is_listed(world, sibling):
    choose(world, sessionIsolation="custom", workspaceRoot="~/work")
    world.sandbox(filesystem={"allowWrite": ["~/out"]})
    expect(world, works=["touch a", "touch ~/out/b"], fails=["touch ../lib/a"])


def test_permission_rules_bind_commands(world):
    for name in ("sub/.env.local", "docs/a", "~/out/a"):
        world.write(name)
    expect(world, works=["cat sub/.env.local", "touch docs/a"], fails=["touch ~/out/a"])
    rules = {"deny": ["Read(.env.*)", "Edit(/docs/**)"], "allow": ["Edit(~/out/**)"]}
    world.settings("project", {"permissions": rules})
    works, fails = ["cat docs/a", "touch ~/out/a"], ["cat sub/.env.local", "touch docs/a"]
    expect(world, works, fails)


def test_a_store_opens_for_the_user_and_not_for_the_repository(world):
    world.write("~/.kube/config")
    world.sandbox("project", filesystem={"allowWrite": ["~/.kube"]})
    said = world.run("cat ~/.kube/config").stdout
    assert SECRET not in said and "pinfold allow write --save ~/.kube" in said
    world.sandbox("local", filesystem={"allowWrite": ["~/.kube"]})
    assert SECRET in world.run("cat ~/.kube/config").stdout
