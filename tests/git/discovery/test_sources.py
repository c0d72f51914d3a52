"""Every way in which git finds its configuration."""

import shutil

import pytest

from sandbox_core.host.git_sources import GitSources, as_parameters
from tests.support.live import Live
from tests.support.world import SECRET, linux_only


def in_file(world, name, key, value):
    world.write(name, "")
    world.call(["git", "config", "--file", world.path(name), key, value])
    return str(world.path(name))


def counted(key, value):
    return {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": key, "GIT_CONFIG_VALUE_0": value}


def included(world, key, value):
    return in_file(world, "~/conf/more", key, value)


# Each sets one key, and returns the variables that it takes.
WAYS = {
    "global": lambda w, *entry: {"GIT_CONFIG_GLOBAL": in_file(w, "~/conf/a:b", *entry)},
    "relative": lambda w, *entry: (
        in_file(w, "../conf", *entry) and {"GIT_CONFIG_GLOBAL": "../conf"}
    ),
    "system": lambda w, *entry: {
        "GIT_CONFIG_SYSTEM": in_file(w, "~/conf/system", *entry),
        "GIT_CONFIG_NOSYSTEM": "0",
    },
    "xdg": lambda w, *entry: {
        "XDG_CONFIG_HOME": in_file(w, "~/conf/git/config", *entry).removesuffix("/git/config")
    },
    "count": lambda w, *entry: counted(*entry),
    "parameters": lambda w, key, value: {"GIT_CONFIG_PARAMETERS": f"'{key}'='{value}'"},
    "old-parameters": lambda w, key, value: {"GIT_CONFIG_PARAMETERS": f"'{key}={value}'"},
    "include": lambda w, *entry: counted("include.path", included(w, *entry)),
    "include-if": lambda w, *entry: counted("includeIf.gitdir:~/work/.path", included(w, *entry)),
}


def writable(live, *names):
    script = "".join(f"(echo '#' >>{name}) 2>/dev/null && echo {name}\n" for name in names)
    wrote = live.run(script).output.split()  # perhaps only into a copy
    paths = {name: live.world.path(name) for name in wrote}
    return [
        name for name, path in paths.items() if path.exists() and path.read_text()[-2:] == "#\n"
    ]


@pytest.mark.parametrize("way", WAYS)
def test_the_hooks_that_it_names_cannot_be_written(world, way):
    world.host("mkdir -p tools/hooks")
    world.env |= WAYS[way](world, "core.hooksPath", "tools/hooks")
    assert world.host("git rev-parse --git-path hooks").stdout == "tools/hooks\n"
    with Live(world) as live:
        assert writable(live, "tools/hooks/pre-commit", "tools/other") == ["tools/other"]
        assert not live.may("write", "tools/hooks/pre-commit")


@linux_only
@pytest.mark.parametrize("way", WAYS)
def test_what_it_ignores_stays_ignored_beside_a_hidden_file(world, way):
    world.host("touch a.private a.public hidden")
    world.sandbox(filesystem={"denyRead": ["hidden"]})
    ignore = world.write("~/ignore", "*.private\n.claude\n")
    world.env |= WAYS[way](world, "core.excludesFile", str(ignore))
    assert world.run("git add -A; git diff --cached --name-only").stdout == "a.public\n"


def test_a_file_that_a_variable_turns_off_still_has_its_hooks_shut_but_ignores_nothing(world):
    world.host("mkdir -p tools/hooks; touch a.private; echo '*.private' >~/ignore")
    world.host("git config --global core.hooksPath tools/hooks")
    world.host("git config --global core.excludesFile ~/ignore")
    world.env["GIT_CONFIG_GLOBAL"] = "/dev/null"
    with Live(world) as live:
        assert live.works("git ls-files --others --exclude-standard") == "a.private\n"
        assert writable(live, "tools/hooks/pre-commit", "README.md") == ["README.md"]


def test_the_files_themselves_and_the_templates_cannot_be_written(world):
    shut = ["c/global", "c/system", "c/more", "c/git/config", "own/etc/gitconfig"]
    shut += ["t1/hooks/pre-commit", "t1/config", "t2/hooks/pre-commit", "bin/lint", "h/pre-push"]
    for name in shut:
        world.write(name, "")
    world.write("c/system", "[include]\npath = more\n")
    world.write(
        "c/more", '[init]\ntemplateDir = ~/work/app/t2\n[hook "a"]\ncommand = bin/lint -q\n'
    )
    world.write("own/etc/gitconfig", "[core]\nhooksPath = %(prefix)/../h\n")
    world.host(f"mkdir own/bin; ln -s {shutil.which('git')} own/bin/git")
    world.env |= {
        "GIT_CONFIG_GLOBAL": str(world.path("c/global")),
        "GIT_CONFIG_SYSTEM": str(world.path("c/system")),
        "XDG_CONFIG_HOME": str(world.path("c")),
        "GIT_TEMPLATE_DIR": str(world.path("t1")),
        "PATH": f"{world.path('own/bin')}:{world.env['PATH']}",
    }
    with Live(world) as live:
        assert writable(live, *shut, "c/other", "bin/other") == ["c/other", "bin/other"]


def test_the_users_hooks_are_shut_in_a_project_that_is_no_repository(world):
    world.host("rm -rf .git; mkdir hooks; git config --global core.hooksPath $PWD/hooks")
    with Live(world) as live:
        assert writable(live, "hooks/pre-commit", "other") == ["other"]


@linux_only
def test_with_the_home_hidden_git_keeps_its_user_and_its_ignore_rules(world):
    world.host("touch a.private a.public; printf '*.private\\n.claude\\n' >~/ignore")
    world.host("git config --global core.excludesFile ~/ignore; mv ~/.gitconfig ~/mine")
    world.env["GIT_CONFIG_GLOBAL"] = str(world.path("~/mine"))
    world.settings("local", {"pinfold": {"profile": "strict"}})
    with Live(world) as live:
        live.fails("cat ~/ignore")
        shown = live.works("git add -A; git commit -qm x; git show --name-only --format=%an")
    assert shown.split() == ["Dev", "a.public"]


@linux_only
def test_a_repository_cannot_pass_a_hidden_file_off_as_ignore_rules(world):
    world.write("~/diary")
    world.settings("local", {"pinfold": {"profile": "strict"}})
    show = 'cat "$(git config core.excludesFile)"'
    world.host("git config --global core.excludesFile ~/diary")
    assert SECRET in world.run(show).stdout
    world.host(
        "git config --global --unset core.excludesFile; git config core.excludesFile ~/diary"
    )
    assert SECRET not in world.run(show).stdout


def test_a_file_that_is_too_large_to_read_is_not_passed_over(world):
    world.env["GIT_CONFIG_GLOBAL"] = str(world.write("~/large", "#\n" * 500_000))
    assert world.run("true").returncode == 0
    world.write("~/large", "#\n" * 600_000)
    done = world.pinfold("run", "--", "true")
    assert done.returncode == 2 and "cannot tell which hooks" in done.stdout


def test_parameters_are_read_and_written_as_git_does(world):
    entries = (("a.b", 'it\'s \\ "so"!'), ("a.X=y.c", ""), ("a.d", "two\nlines"))
    show = ["git", "-c", "a.e", "-c", "alias.x=!printenv GIT_CONFIG_PARAMETERS", "x"]
    env = {"GIT_CONFIG_PARAMETERS": as_parameters(entries)}
    assert world.host("git config a.b", env=env).stdout == entries[0][1] + "\n"
    handed_down = {"GIT_CONFIG_PARAMETERS": world.call(show, env=env).stdout}
    alias = ("alias.x", "!printenv GIT_CONFIG_PARAMETERS")
    assert GitSources.of(handed_down, "/").entries == (*entries, ("a.e", "true"), alias)


def test_ignore_rules_that_depend_on_the_branch_follow_a_switch(world):
    world.write("a.key")
    world.write("notes")
    world.sandbox(filesystem={"denyRead": ["a.key"]})
    world.write("~/on-topic", f"[core]\nexcludesFile = {world.write('~/ignore', 'notes')}\n")
    world.host("git config --global includeIf.onbranch:topic.path ~/on-topic")
    with Live(world) as live:
        for _ in range(2):
            assert "notes" in live.works("git status -s")
        world.host("git switch -qc topic")
        assert "notes" not in live.works("git status -s")
