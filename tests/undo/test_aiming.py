"""Aiming an undo: at a point in time, at some paths, at another folder, or at a call's lines."""

import json
import os
import sqlite3
from contextlib import closing

import pytest

from sandbox_core.cli.in_session import propose
from sandbox_core.policy.decision import PinfoldError
from tests.cli.test_undo_in_session import session_in
from tests.support.live import Live
from tests.support.undoing import calls, redo, text, tree, undo, with_and_without_broker
from tests.support.world import SECRET, linux_only
from tests.undo.test_undoing import _sql
from tests.writes.held.test_review import asking

pytestmark = linux_only
LINES = "".join(f"line {number}\n" for number in range(20))


def in_session(session, *words):
    return propose(session, ("undo", *words), session.place.root)


def test_listing_by_path_and_going_back_to_before_a_call(world):
    with Live(world) as live:
        live.works("echo good >one")
        before = tree(world.project)
        live.works("echo mistake >README.md; git commit -qam mistake")
        live.works("mkdir d; mv one d/two")
    world.run("echo later >>README.md")
    _, _, mistake, _ = calls(world)
    assert (mistake["added"], mistake["changed"], mistake["files"]) == (0, 1, ["README.md"])
    assert "staging area" in mistake["git"]
    _, row = undo(world, "--list", "d").splitlines()
    assert "d/two, one" in row and mistake["session"] in row
    assert len(json.loads(undo(world, "--list", "--json", "one"))["calls"]) == 2
    assert "No call" in undo(world, "--list", "nothing")
    after = tree(world.project)
    assert "Give only one" in undo(world, "--to", mistake["id"], "--session", status=2)
    assert "no call has the id" in undo(world, "--to", "nonsense", status=2)
    said = undo(world, "--to", mistake["id"])
    assert "3 calls" in said and "from 2 sessions" in said and tree(world.project) == before
    assert "undone already" in undo(world, "--to", mistake["id"], status=2)
    redo(world)
    assert tree(world.project) == after
    undo(world, "--to", mistake["id"], "README.md")
    assert text(world, "README.md") == "hello\n" and world.path("d/two").exists()


def test_only_the_calls_lines_are_taken_back_and_shown_first(world):
    for name in ("a", "b", "overlap"):
        world.write(name, LINES)
    world.run("sed -i 's/line 2$/agent/' a b overlap")
    world.host("echo mine | tee -a a b; chmod 700 a; sed -i s/agent/both/ overlap")
    edited = tree(world.project)
    status, said = asking(world, "undo", lambda: None, b"y\n")
    question = said.partition("Go ahead")[0]
    assert status == 1 and "-agent" in question and "+line 2" in question
    assert "overlap: it has been changed since" in question and "both" in text(world, "overlap")
    assert text(world, "a") == text(world, "b") == LINES + "mine\n"
    assert not os.path.samefile(world.path("a"), world.path("b"))
    assert world.path("a").stat().st_mode & 0o777 == 0o700
    redo(world)
    assert tree(world.project) == edited
    assert "+line 2" in undo(world, "a") and text(world, "a") == LINES + "mine\n"


def test_lines_are_taken_back_around_later_calls_and_edits_between_calls(world):
    world.write("a", LINES.replace("\n", "\r\n"))
    with Live(world) as live:
        live.works("sed -i 's/line 3/first/' a")
        world.host("sed -i 's/line 6/mine/' a")
        live.works("sed -i 's/line 9/second/' a")
        live.works("echo third >>a")
    _, second, first = calls(world)
    undo(world, "--id", second["id"])
    assert all(word in text(world, "a") for word in ("first", "mine", "line 9", "third"))
    undo(world, "--to", first["id"])
    expected = LINES.replace("line 6", "mine").replace("\n", "\r\n")
    assert world.path("a").read_bytes().decode() == expected


def test_a_file_tools_lines_are_taken_back_though_nobody_saw_its_result(world):
    path = str(world.write("a", LINES))
    with session_in(world) as session:
        edit = {"old_string": "line 3", "new_string": "agent"}
        session.undo.before_tool(session.settings(), "Edit", path, edit)
        world.write("a", LINES.replace("line 3", "agent") + "mine\n")
        assert "-agent" in in_session(session).details
        world.sandbox(filesystem={"denyRead": ["./a"]})
        assert "line" not in in_session(session).details
        world.sandbox(filesystem={"denyRead": []})
        assert in_session(session).carry_out()[0] == 0
    assert text(world, "a") == LINES + "mine\n"


def test_old_versions_are_written_into_a_folder(world):
    world.host("mkdir d; echo 1 >d/a; chmod 750 d/a; echo 2 >d/b; ln -s a d/link")
    before = tree(world.project / "d")
    world.run("echo agent | tee d/a d/new; mv d/b moved; rm d/link")
    world.write("d/a", "mine")
    now, rescued = tree(world.project), world.path("~/rescued")
    assert "d/a -> ~/rescued/d/a" in undo(world, "d", "--into=~/rescued", "--dry-run")
    assert "no such file before" in undo(world, "d/new", "--into", rescued, status=2)
    assert "needs a path" in undo(world, "--into", rescued, status=2) and not rescued.exists()
    undo(world, "d", "--into", rescued)
    assert tree(rescued / "d") == before and tree(world.project) == now
    assert "exists already" in undo(world, "d", "--into", ".", status=2)
    assert tree(world.project) == now
    undo(world, "--force")
    assert tree(world.project / "d") == before


def test_a_database_is_written_with_its_log(world):
    world.host(f"{_sql('pragma journal_mode=wal')}; {_sql('create table t (a)')}")
    world.host(_sql("insert into t values (7)", "os._exit(0)"))
    world.run(_sql("drop table t"))
    world.write("~/stale/db-journal", "")
    assert "exists already" in undo(world, "db", "--into=~/stale", status=2)
    undo(world, "db", "--into=~/rescued")
    assert sorted(os.listdir(world.path("~/rescued"))) == ["db", "db-wal"]
    with closing(sqlite3.connect(world.path("~/rescued/db"))) as database:
        assert database.execute("select * from t").fetchall() == [(7,)]


@with_and_without_broker
def test_a_session_copies_only_what_a_command_could(world, broker):
    for name in ("notes.key", "renamed", "prod.env"):
        world.write(name)
    world.host("echo {} >tasks.json; echo x >pre-commit; ln -s ~ home; mkdir locked")
    world.run("rm notes.key prod.env tasks.json pre-commit README.md; mv renamed now.key")
    world.sandbox(filesystem={"denyRead": ["**/*.key"], "denyWrite": ["./locked"]})
    before = tree(world.project, skip=())
    with session_in(world) as session:
        for path, folder, reason in (
            ("notes.key", "out", "hidden"),
            ("renamed", "out", "hidden"),
            (".", "out", "hidden"),
            ("prod.env", "out", "may hold keys"),
            ("README.md", "~/out", "outside the writable"),
            ("README.md", "home/out", "outside the writable"),
            ("README.md", "locked", "protected"),
            ("tasks.json", ".vscode", "protected"),
            ("pre-commit", ".git/hooks", "protected"),
        ):
            with pytest.raises(PinfoldError, match=reason) as refusal:
                in_session(session, path, "--into", folder).carry_out()
            assert SECRET not in str(refusal.value)
        assert tree(world.project, skip=()) == before and not world.path("~/out").exists()
        swapped, asked = (in_session(session, "README.md", "--into", to) for to in ("swap", "out"))
        world.host("ln -s ~ swap")
        with pytest.raises(PinfoldError):
            swapped.carry_out()
        assert not world.path("~/README.md").exists()
        assert "README.md -> out/README.md" in asked.details and not world.path("out").exists()
        assert asked.carry_out()[0] == 0 and text(world, "out/README.md") == "hello\n"
    undo(world, "notes.key", "--into=~/out")
    assert SECRET in text(world, "~/out/notes.key")
