"""Undo writes with the user's rights, so it is held to the rules for commands."""

import pytest

from sandbox_core.undo.reversal import Reversal
from sandbox_core.undo.timeline import UndoRequest
from tests.git.test_daily import out
from tests.support.live import Live, eventually
from tests.support.undoing import calls, history_of, redo, store, text, undo
from tests.support.world import linux_only
from tests.writes.held.test_holding import held

pytestmark = linux_only


def test_commands_can_neither_read_nor_remove_what_is_kept(world):
    world.run("rm README.md")
    script = f"grep -r hello {store(world)}; rm -rf {store(world)}; pinfold undo --forget --yes"
    said = world.run(f"env | grep PINFOLD_CALL; {script}").stdout
    assert "hello\n" not in said and "PINFOLD_CALL" not in said and "sandbox's reach" in said
    assert "hello" in out(world, f"grep -rh hello {store(world)}/files")
    undo(world)
    assert text(world, "README.md") == "hello\n"


def test_what_is_kept_cannot_be_written_through_a_descriptor_or_another_name(world):
    world.host("echo old | tee read open linked; ln linked other; truncate -s 2M read")
    with Live(world) as live:
        job = "until [ -e go ]; do sleep 0.05; done; echo junk >&3; touch /tmp/$$; rm /tmp/$$ go"
        live.works(f"exec 3>>open; ({job}) >/dev/null 2>&1 &")
        live.works("exec 3<README.md; echo control >/proc/self/fd/3")
        live.works(
            "exec 3<read; rm read open linked; echo junk >>other\n"
            "! echo junk >/proc/self/fd/3 && ! ln -L /proc/self/fd/3 again"
        )
        world.write("go", "")
        eventually(lambda: not world.path("go").exists())
    undo(world)
    assert out(world, "head -qn1 read open linked other").split() == ["old"] * 4


@pytest.mark.parametrize("force", [(), ("--force",)])
def test_a_link_that_a_later_command_made_is_not_followed(world, force):
    world.write("d/f", "inside")
    outside = world.write("~/outside/g", "outside").parent
    world.run("rm d/f; touch d/g")
    world.run(f"rm -r d; ln -s {outside} d")
    first = calls(world)[1]["id"]
    undo(world, "--id", first, *force, status=1)
    assert out(world, f"cd {outside}; ls; cat g").split() == ["g", "outside"]
    undo(world)
    undo(world, "--id", first)
    assert text(world, "d/f") == "inside"


@pytest.mark.parametrize("is_swapped", [True, False])
def test_a_file_that_becomes_a_link_during_the_undo_stays(world, monkeypatch, is_swapped):
    outside = world.write("~/outside", "outside")
    outside.chmod(0o600)
    before, expect = outside.stat(), Reversal._expect
    world.run("mv README.md moved")

    def expect_and_swap(reversal, step, live):  # Without the broker, a job runs on meanwhile.
        expect(reversal, step, live)
        if is_swapped:
            world.host(f"ln -sf {outside} moved")

    monkeypatch.setattr(Reversal, "_expect", expect_and_swap)
    report = history_of(world).carry_out(UndoRequest())
    assert (outside.stat().st_mode, outside.stat().st_mtime) == (before.st_mode, before.st_mtime)
    assert report.status == world.path("moved").is_symlink() == is_swapped
    assert world.path("README.md").exists() != is_swapped
    assert not any(path.is_symlink() for path in store(world).rglob("*"))


def test_a_commands_content_is_not_put_where_it_would_now_run(world):
    world.run("mkdir hooks; echo theirs | tee hooks/pre-commit .env plain")
    world.run("rm plain hooks/pre-commit")
    world.host("git config core.hooksPath hooks")
    assert "would run outside" in undo(world, "--force", status=1)
    assert text(world, "plain") == "theirs\n" and not world.path("hooks/pre-commit").exists()
    undo(world)
    assert not world.path(".env").exists()


def test_git_is_given_nothing_that_its_checks_would_refuse(world):
    harmful = "printf '[core]\\nfsmonitor = ./run\\n' >x/config"
    bare = "mkdir x/objects x/refs; echo 'ref: refs/heads/main' >x/HEAD"
    making = f"mkdir -p x/hooks; {harmful}; touch x/hooks/update x/description"
    assert world.run(making).returncode == 0
    world.run("rm x/config x/hooks/update x/description")
    assert world.run(bare).returncode == 0
    said = undo(world, "--id", calls(world)[1]["id"], "--force", status=1)
    assert (
        "core.fsmonitor" in said
        and out(world, "ls x/hooks x/description").split()[0] == "x/description"
    )
    assert not world.path("x/config").exists() and not world.path("x/hooks/update").exists()

    undo(world)
    assert world.run(harmful).returncode == 0
    assert "would become a repository" in redo(world, status=1)
    assert not world.path("x/refs").exists()


def test_a_calls_held_changes_are_dropped_and_never_applied(world):
    world.write(".vscode/a", "mine")
    world.run("echo earlier | tee .vscode/c .vscode/d")
    world.run("echo theirs | tee .vscode/a .vscode/c plain; cp plain b; mv b .vscode/b")
    said = undo(world)
    assert "2 held changes dropped" in said and "pinfold changes" in said
    assert not world.path("plain").exists() and [*held(world)] == [".vscode/c", ".vscode/d"]
    redo(world)
    undo(world, "--id", calls(world)[1]["id"])
    assert out(world, "cat .vscode/*") == "mine" and not held(world)


def test_a_granted_folder_is_covered_and_a_new_denial_holds(world):
    world.host("mkdir ~/reports; echo old | tee ~/reports/a ~/reports/b")
    with Live(world) as live:
        live.ask("grant", "write", str(world.path("~/reports")))
        live.works("rm ~/reports/*")
    world.sandbox(filesystem={"denyWrite": ["~/reports/b"]})
    assert "denyWrite" in undo(world, status=1)
    assert out(world, "ls ~/reports") == "a"


def test_a_renamed_link_that_may_not_go_back_is_not_removed(world):
    world.host("git init -q lib; ln -s /bin/true lib/.git/info/own; ln -s x lib/plain")
    assert world.run("mv lib other").returncode == 0
    undo(world, status=1)
    assert world.path("other/.git/info/own").is_symlink()
    assert world.path("lib/plain").is_symlink()


def test_the_users_remote_comes_back_unless_a_command_could_have_filled_it(world):
    world.host(
        "git clone -q . ../sibling; git clone -q ../sibling lib; git clone -q lib near\n"
        "git -C near remote set-url origin ../lib/../later"
    )
    before = text(world, "lib/.git/config")
    assert world.run("rm -rf lib").returncode == 0
    undo(world)
    assert text(world, "lib/.git/config") == before
    assert world.run("rm -rf near").returncode == 0
    assert "remote.origin.url" in undo(world, "near", status=1)
