"""`pinfold undo` and `redo` as they are used, and the user's own changes."""

import os
import sqlite3
from contextlib import closing

import pytest

from tests.git.test_daily import out
from tests.support.live import Live, eventually
from tests.support.reduced import prepared
from tests.support.undoing import calls, redo, store, text, tree, undo, with_and_without_broker
from tests.support.world import PINFOLD, linux_only
from tests.writes.held.test_review import asking

pytestmark = linux_only
GIT_STATE = "git status --short; git for-each-ref; git stash list; git log --oneline; git fsck"


def test_an_undo_that_cannot_be_logged_says_so(world):
    world.run("touch made")
    audit = store(world).with_name("audit")
    world.host(f"rm -r {audit}; touch {audit}")
    assert "is missing entries" in undo(world) and not world.path("made").exists()


def test_calls_are_listed_and_undone_one_by_one_or_by_id_and_path(world):
    world.host("mkdir d; echo 1 | tee a b d/c")
    with Live(world) as live:
        live.works("echo 2 | tee a b; rm d/c; echo new >n")
        live.works("cat a; git status; : >>b; touch /tmp/$$; rm /tmp/$$")
        live.works("mv d e")
    second, first = calls(world)
    assert (first["added"], first["changed"], first["removed"]) == (1, 2, 1)
    assert "mv d e" in second["command"] and first["id"] in world.pinfold("undo", "--list").stdout
    before = tree(world.project)
    assert "\n-2\n+1\n" in undo(world, "--id", first["id"], "--dry-run")
    assert "--yes" in world.pinfold("undo").stdout and tree(world.project) == before
    undo(world, "--id", first["id"], "a")
    assert out(world, "cat a b").split() == ["1", "2"]
    undo(world)
    undo(world)
    assert out(world, "cat a b d/c; ls").split() == [*"111", "README.md", "a", "b", "d"]
    assert "nothing to undo" in undo(world)
    assert "no call has the id" in undo(world, "--id", "nonsense", status=2)
    assert "no change to undo" in undo(world, "README.md", status=2)


def test_it_asks_and_does_only_what_it_showed(world):
    world.run("echo agent >README.md")
    assert asking(world, "undo", lambda: None, b"n\n")[0] == 1
    status, said = asking(world, "undo", lambda: world.write("README.md", "mine"), b"y\n")
    assert status == 2 and "no longer as they were shown" in said
    world.write("README.md", "agent\n")
    assert asking(world, "undo", lambda: None, b"y\n")[0] == 0
    assert text(world, "README.md") == "hello\n"


def test_a_later_change_stays_and_what_is_forced_is_kept(world):
    world.run("echo earlier >older")
    world.run("echo agent | tee README.md new; mkdir d; touch d/f")
    world.host("touch -r README.md .git/t; echo yours >README.md; touch -r .git/t README.md")
    world.write("d/mine", "mine")
    said = undo(world, status=1)
    assert "README.md: it has been changed since" in said and "d/: it holds other files" in said
    assert out(world, "cat README.md; ls d; test ! -e new").split() == ["yours", "mine"]
    undo(world, "--force")
    assert text(world, "README.md") == "hello\n" and world.path("older").exists()
    world.write("README.md", "third")
    redo(world, "--force")
    assert text(world, "README.md") == "yours\n"
    undo(world)
    assert text(world, "README.md") == "third"


def test_an_edit_while_the_command_still_runs_is_the_users(world):
    with Live(world) as live:
        live.works("(echo agent >README.md; until [ -e stop ]; do sleep 0.05; done) &")
        eventually(lambda: text(world, "README.md") == "agent\n")
        journals = store(world) / "open"
        eventually(lambda: any(b"\0after " in file.read_bytes() for file in journals.iterdir()))
        world.host("echo mine >README.md; touch stop")
    undo(world, status=1)
    assert text(world, "README.md") == "mine\n"


def test_a_session_goes_back_only_as_far_as_the_users_edit(world):
    world.run("echo other >other")
    with Live(world) as live:
        live.works("echo one | tee README.md new")
        world.write("README.md", "mine\n")
        live.works("echo two | tee -a README.md new")
    assert "between two calls" in undo(world, "--session", status=1)
    assert out(world, "cat README.md other; test ! -e new").split() == ["mine", "other"]


@with_and_without_broker
def test_a_renamed_file_that_the_user_then_edits_is_not_lost(world, broker):
    world.run("mv README.md moved")
    world.write("moved", "mine")
    undo(world, status=1)
    assert text(world, "moved") == "mine"
    undo(world, "--force")
    assert text(world, "README.md") == "mine"


def test_a_job_and_a_second_session_keep_their_own_changes(world):
    world.host("echo 1 | tee a b c")
    with Live(world) as one, Live(world) as other:
        one.works("(until [ -e go ]; do sleep 0.05; done; rm a; sleep 600) >/dev/null 2>&1 &")
        other.works("rm b")
        one.works("rm c")
        world.write("go", "")
        eventually(lambda: not world.path("a").exists())
        assert [call["running"] for call in calls(world)] == [False, False, True]
        undo(world, "--session")
        assert out(world, "ls a c; test ! -e b").split() == ["a", "c"]
        undo(world)
        assert text(world, "b") == "1\n"


def test_git_comes_back_with_its_refs_objects_and_index(world):
    world.host(
        "git branch topic; echo s >README.md; git stash -q; git tag v1; git init -q lib\n"
        "git -C lib commit -q --allow-empty -m lib; echo lib >.gitignore\n"
        "echo staged >README.md; git add README.md; echo more >>README.md"
    )
    before, files = out(world, GIT_STATE), tree(world.project)
    for script in (
        "git reset -q --hard; git clean -qffdx; git branch -qD topic; git stash drop -q\n"
        "git reflog expire --expire=now --all; git gc -q --prune=now\n"
        "git remote add o https://a.test",
        "rm -rf .git lib README.md 2>/dev/null; test ! -e .git/HEAD",
    ):
        assert world.run(script).returncode == 0
        world.call(["git", "status"])
        undo(world)
        assert (out(world, GIT_STATE), tree(world.project)) == (before, files)
        assert out(world, "git remote; git -C lib log --format=%s") == "lib"


def test_a_refresh_of_the_index_is_no_change_and_staging_is(world):
    with Live(world) as live:
        live.works("echo new >new; git add new")
        world.host("touch -d 2001-01-01 README.md")
        live.works("git status")
    world.host("touch -d 2002-01-01 README.md; git status")
    undo(world)
    assert out(world, "git status --short") == ""
    redo(world)
    world.host("echo mine >README.md; git add README.md")
    assert ".git/index" in undo(world, status=1)


def test_the_users_later_commits_stay_whole(world):
    world.run("git switch -qc topic; echo new >new; git add new; git commit -qm agent")
    world.run("git init -q lib; cd lib; git commit -q --allow-empty -m agent")
    world.host("git commit -q --allow-empty -m mine; git -C lib commit -q --allow-empty -m mine")
    undo(world, status=1)
    undo(world, status=1)
    log = "git fsck --no-dangling; git log --format=%s"
    expected = ["mine", "agent", "start", "mine", "agent"]
    assert out(world, f"{log}; cd lib; {log}").split() == expected


@with_and_without_broker
def test_a_new_repository_goes_whole(world, broker):
    before = tree(world.project)
    assert world.run("git clone -q . copy; git worktree add -q tree").returncode == 0
    undo(world)
    assert tree(world.project) == before and len(out(world, "git worktree list").splitlines()) == 1
    redo(world)
    assert out(world, "git -C copy status --short; git -C tree log --format=%s") == "start"


def _sql(statement, then=""):
    code = f"c = sqlite3.connect('db'); c.execute('{statement}'); c.commit(); {then}"
    return f'python3 -c "import os, sqlite3; {code}"'


def test_a_database_and_its_log_are_one(world):
    def rows():
        with closing(sqlite3.connect(world.path("db"))) as database:
            return [row for (row,) in database.execute("select * from t")]

    leave_the_log = "os._exit(0)"
    world.host(f"{_sql('pragma journal_mode=wal')}; {_sql('create table t (a)')}")
    world.run(_sql("select * from t"))
    assert not calls(world)
    world.host(_sql("insert into t values (1)", leave_the_log))
    world.run(_sql("insert into t values (2)"))
    undo(world, "db")
    assert rows() == [1]
    world.run(_sql("insert into t values (3)"))
    world.host(_sql("insert into t values (4)", leave_the_log))
    undo(world, status=1)
    assert rows() == [1, 3, 4]
    undo(world, "--force")
    assert rows() == [1]


def test_hard_links_come_back_as_one_file(world):
    world.host("echo old >a; ln a b")
    world.run("echo new >>a; rm a")
    undo(world)
    assert text(world, "b") == "old\n" and os.path.samefile(world.path("a"), world.path("b"))


@with_and_without_broker
def test_an_ordinary_user_gets_back_what_was_shut(world, broker):
    world.wrapper = prepared(":")
    world.host("mkdir -p d/e r; echo 1 | tee d/e/f r/g; chmod 555 r")
    before = tree(world.project)
    assert world.run("chmod u+w r; rm -r r; echo 2 >d/e/f; chmod 0 d/e/f d/e d").returncode == 0
    for _ in range(2):
        undo(world)
        assert tree(world.project) == before
        redo(world)
        assert not os.lstat(world.path("d")).st_mode & 0o777


def test_a_renamed_repository_goes_back_with_the_users_hooks(world):
    world.host("git init -q lib; git -C lib config core.pager less; touch lib/.git/hooks/update")
    before = tree(world.project / "lib", skip=())
    assert world.run("mv lib other").returncode == 0
    undo(world)
    assert tree(world.project / "lib", skip=()) == before and not world.path("other").exists()


def test_a_database_that_was_open_is_undone_at_the_next_try(world):
    world.host(_sql("create table t (a)"))
    world.run("echo earlier >older")
    world.run(
        _sql("insert into t values (1)").replace(
            "c.commit()", "c.commit(); open('db-journal', 'w')"
        )
    )
    with closing(sqlite3.connect(world.path("db"))) as database:
        assert "has this database open" in undo(world, status=1)
        undo(world, status=1)
        assert database.execute("select * from t").fetchall() == [(1,)]
    undo(world)
    assert world.path("older").exists() and not world.path("db-journal").exists()


@pytest.mark.parametrize(
    ("agent", "user", "reason"),
    [
        ("git switch -q topic", "git commit -q --allow-empty -m mine", "changed since"),
        ("git branch new", "git switch -q new", "switched to this branch"),
        ("git switch -qc new", "git pack-refs --all", "packed it"),
    ],
)
def test_the_user_stays_on_the_branch_that_they_have_used_since(world, agent, user, reason):
    world.host("git branch topic")
    world.run(agent)
    world.host(user)
    state = "git symbolic-ref HEAD; git for-each-ref; git log --oneline"
    before = out(world, state)
    assert reason in undo(world, status=1)
    assert out(world, state) == before


def test_a_renamed_repository_that_the_user_has_used_stays_in_one_piece(world):
    world.host("git clone -q . lib")
    world.run("mv lib other")
    world.host("git -C other commit -q --allow-empty -m mine")
    undo(world, status=1)
    assert out(world, "git -C other status --short") == "" and not world.path("lib").exists()


def test_the_way_to_force_it_keeps_to_the_paths_that_were_named(world):
    world.run("echo agent | tee 'a b' c")
    world.write("a b", "mine")
    assert f"--force '{world.path('a b')}'" in undo(world, "a b", status=1)


def test_a_first_repository_comes_back_with_its_samples(world):
    world.host("rm -rf .git")
    assert world.run("git init -q").returncode == 0
    before = tree(world.project, skip=())
    undo(world)
    assert not world.path(".git").exists()
    redo(world)
    assert tree(world.project, skip=()) == before


def test_in_a_folder_that_was_removed_it_says_where_to_go(world):
    said = world.call(["sh", "-c", 'mkdir d; cd d; rmdir ../d; "$@" undo', "sh", *PINFOLD])
    assert said.returncode == 2 and "has been removed" in said.stdout


@with_and_without_broker
def test_a_write_that_keeps_size_time_and_checksum_is_undone(world, broker):
    world.write("data", "plumless")
    world.run("touch -r data time; printf buckeroo >data; touch -r time data; rm time")
    undo(world)
    assert text(world, "data") == "plumless"
