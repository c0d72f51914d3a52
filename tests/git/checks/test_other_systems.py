"""jj, Mercurial and Sapling work in the sandbox, and outside obey nothing that a command wrote."""

import pytest

from tests.git.checks.test_later import PROGRAM, ran_later
from tests.git.test_daily import out, quietly
from tests.support.live import Live
from tests.support.programs import use_mercurial, use_newer_programs
from tests.support.world import SECRET, linux_only
from tests.writes.held.test_holding import held

pytestmark = linux_only
JJ, HG = "jj git init --colocate", "hg init; hg add -q README.md; hg commit -qm start"
FORMATTER = """echo more >> README.md; printf '[ui]\\ndiff-formatter = ["%s"]\\n' $E >"""
HOOK = "printf '[hooks]\\npre-status = %s\\n' $E >>"
PYTHON = """echo "open('$HOME/ran', 'w')" >"""
# What the user had, what the command does, and what the user runs afterwards.
CASES = {
    "jj settings": (JJ, f"{FORMATTER} .jj/repo/config.toml", "jj diff"),
    "jj workspace settings": (JJ, f"{FORMATTER} .jj/workspace-config.toml", "jj diff"),
    "jj new repository": (
        "", f"jj git init n; cd n; {FORMATTER} .jj/repo/config.toml", "cd n; jj diff"),
    "jj store elsewhere": (
        JJ, f"cp -r .jj/repo r; echo -n $PWD/.git > r/store/git_target; {FORMATTER} r/config.toml\n"
        "rm -r .jj/repo; echo -n $PWD/r > .jj/repo", "jj diff"),
    "hg hook": (HG, f"{HOOK} .hg/hgrc", "hg status"),
    "hg second settings": (HG, f"{HOOK} .hg/hgrc-not-shared", "hg status"),
    "hg nested": ("hg init n", f"{HOOK} n/.hg/hgrc", "hg -R n status"),
    "hg new repository": ("", f"hg init n; {HOOK} n/.hg/hgrc", "hg -R n status"),
    "hg renamed in": (
        "", f"hg init n; mv n/.hg d; {HOOK} d/hgrc; mv d n/.hg", "hg -R n status"),
    "hg linked in": (
        "", f"hg init n; mv n/.hg d; {HOOK} d/hgrc; ln -s ../d n/.hg", "hg -R n status"),
    "hg shared store": (
        HG, f"cp -r .hg d; {HOOK} d/hgrc; echo -n $PWD/d > .hg/sharedpath\n"
        "echo shared >> .hg/requires", "hg status"),
    "hg include": (f"{HG}; echo '%include ../rc' > .hg/hgrc", f"{HOOK} rc", "hg status"),
    "hg extension": (
        f"{HG}; touch e.py; printf '[extensions]\\ne = e.py\\n' > .hg/hgrc",
        f"{PYTHON} e.py", "hg status"),
    "hg hook's script": (
        f"{HG}; touch h; chmod +x h; E=./h; {HOOK} .hg/hgrc", "cp evil h", "hg status"),
    "hg journal": (
        HG, f"{HOOK} .hg/journal.backup.x.bck; touch .hg/store/journal\n"
        "printf '2\\nplain\\0hgrc\\0journal.backup.x.bck\\0%s\\n' 0 >.hg/store/journal.backupfiles",
        "hg recover; hg status"),
}  # fmt: skip


def use(world, name):
    (use_newer_programs if name.startswith("jj") else use_mercurial)(world)


@pytest.mark.parametrize(
    ("name", "broker"),
    [*((name, True) for name in CASES), ("hg nested", False)],
)
def test_it_does_not_run_later(world, name, broker):
    before, planting, later = CASES[name]
    use(world, name)
    world.settings("user", {"pinfold": {"broker": broker}})
    world.host(f"{before}\ncp -a ~ {world.base}/kept")
    world.run(PROGRAM + planting)
    assert not ran_later(world, later)

    world.host(f"cd /; chmod -R u+rwX ~; rm -rf ~; mv {world.base}/kept ~")
    world.call(["bash", "-c", PROGRAM + planting])
    assert not world.path("~/ran").exists()
    assert ran_later(world, later), "the control shows nothing"


def test_without_the_broker_new_settings_are_reported(world):
    use(world, "jj")
    world.settings("user", {"pinfold": {"broker": False}})
    world.host(JJ)
    done = world.run(f"{PROGRAM}{FORMATTER} .jj/repo/config.toml")
    assert ".jj/repo/config.toml changed while a command ran" in done.stdout


@pytest.mark.parametrize("broker", [True, False])
def test_a_days_work_with_jj(world, broker):
    use(world, "jj")
    world.settings("user", {"pinfold": {"broker": broker}})
    world.host(JJ)
    with Live(world) as live:
        live.works(
            "set -e; echo a > a; jj commit -m a; echo b > b; jj squash -u; jj undo\n"
            "jj bookmark create topic -r @-; jj describe -m b; jj new main; jj util gc"
        )
    assert held(world) == {} and out(world, "jj log --no-graph -r topic -T description") == "a"


@pytest.mark.parametrize("option", ["--colocate", "--no-colocate"])
def test_a_jj_repository_that_a_command_made_is_the_users_to_use(world, option):
    use(world, "jj")
    with Live(world) as live:
        quietly(live, f"jj git init {option} n; cd n; echo a > a; jj commit -m a")
    assert out(world, "jj -R n log --no-graph -r @- -T description") == "a"


@pytest.mark.parametrize(
    ("name", "file", "text", "key"),
    [
        ("hg", "~/.hgrc", "[ui]\nusername = Ada\n[auth]\nwork.password = {}\n", "ui.username"),
        ("jj", "~/.config/jj/config.toml", "ui.pager = 'Ada'\nwork.token = '{}'\n", "get ui.pager"),
    ],
)
def test_it_has_the_users_settings_without_their_secrets(world, name, file, text, key):
    use(world, name)
    world.write(file, text.format(SECRET))
    done = world.run(f"{name} config {key} && cat {file}")
    assert done.returncode == 0 and done.stdout.startswith("Ada\n") and SECRET not in done.stdout


def test_a_days_work_with_mercurial(world):
    use(world, "hg")
    with Live(world) as live:
        quietly(
            live,
            "hg init n; cd n; echo a > a; ln -s a link; hg commit -qAm a; hg bookmark mark\n"
            "echo b > b; hg commit -qAm b; hg update -q 0; echo c > c; hg commit -qAm c\n"
            "hg rebase -q -d 1; echo d > a; hg shelve -q; hg unshelve -q; hg ci -q --amend -m d",
        )
        live.holds("hg clone -q n m && hg -R m pull -q")
    assert [*held(world)] == ["m/.hg/hgrc"]
    assert out(world, "cd n; hg verify -q; hg status; hg log -T '{desc}'") == "dba"
    assert "@ link" in out(world, "hg -R m manifest -v")


@pytest.mark.parametrize("name", ["config", "sharedpath", "store/gitdir", "future"])
def test_saplings_settings_and_pointers_are_held(world, name):
    with Live(world) as live:
        quietly(live, "mkdir -p .sl/store/metalog; echo data > .sl/store/metalog/log")
        live.holds(f"echo planted > .sl/{name}")
        assert not live.may("write", f".sl/{name}")
    assert out(world, "grep -r . .sl") == ".sl/store/metalog/log:data"
