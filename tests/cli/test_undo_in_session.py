"""Undo in a session: the file tools' writes, and the model's own `pinfold undo`."""

import json
from contextlib import contextmanager
from datetime import datetime, timezone

import pytest

from sandbox_core.cli.in_session import propose
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session
from tests.support.claude_stand_in import finished
from tests.support.live import eventually
from tests.support.undoing import calls, redo, text, tree, undo
from tests.support.world import SECRET, linux_only

pytestmark = linux_only


def write(host, name, content):
    assert host.decision("Write", file_path=str(host.world.path(name)), content=content) != "deny"
    host.world.write(name, content)


@contextmanager
def session_in(world):
    with Session.temporary(Place.find(world.project, world.env), world.env) as session:
        yield session


def test_the_model_can_only_ask(host):
    world = host.world
    host.run("rm README.md")
    assert host.decision("Bash", command="pinfold undo --list") == "allow"
    assert "rm README.md" in finished(host.start("pinfold undo --list")).stdout
    assert host.decision("Bash", command="pinfold undo --forget --yes") == "deny"
    asked = host.reply(host.event("Bash", command="pinfold undo --yes"))["hookSpecificOutput"]
    assert asked["permissionDecision"] == "ask" and "README.md" in asked["permissionDecisionReason"]
    assert "nothing ran" in finished(host.start("pinfold undo --yes")).stdout
    assert host.run("true; pinfold undo --yes").returncode and not world.path("README.md").exists()
    assert host.run("pinfold undo").returncode == 0 and text(world, "README.md") == "hello\n"


def test_a_session_with_its_file_tools_and_what_the_user_approved(host):
    world = host.world
    world.write("asked", "mine")
    world.sandbox(filesystem={"ask": ["./asked"]})
    host.run("true")  # A session's first command has the folder for worktrees made.
    before = tree(world.project)
    write(host, "deep/er/new", "new")
    host.decision("Write", file_path=str(world.path("README.md")), content="refused by the user")
    host.run("echo command >>README.md")
    edit = {"file_path": str(world.path("README.md")), "old_string": "hello", "new_string": "bye"}
    host.decision("Edit", **edit)
    world.write("README.md", "bye\ncommand\n")
    write(host, "asked", "approved")
    assert len(calls(world)) == 4
    after = tree(world.project)
    undo(world, "--session")
    assert tree(world.project) == before
    redo(world)
    assert tree(world.project) == after


def test_an_edit_straight_after_a_file_tool_is_the_users(host):
    write(host, "README.md", "agent")
    host.world.write("README.md", "mine")
    assert "README.md" in undo(host.world, status=1) and text(host.world, "README.md") == "mine"
    write(host, "a.py", "if a:\n    b()\nc()\n")
    host.world.write("a.py", "if a:\n    b()\n    c()\n")
    assert host.decision("Bash", command="pinfold undo") == "ask"  # though no file would change
    assert "a.py" in undo(host.world, status=1)


def test_a_new_session_and_the_news_of_an_undo(world):
    with session_in(world) as session:
        for name in ("before", "after"):
            session.undo.new_session()
            session.undo.before_tool(session.settings(), "NotebookEdit", str(world.path(name)), {})
            world.write(name, name)
        assert session.undo.news() == []
        undo(world, "--session")
        assert world.path("before").exists() and not world.path("after").exists()
        (news,) = session.undo.news()
        assert "after" in news and session.undo.news() == []

        stale = propose(session, ("undo",), str(world.project))
        assert "1 to remove" in stale.question
        world.run("touch later")
        with pytest.raises(PinfoldError, match="nothing was changed"):
            stale.carry_out()
        assert propose(session, ("undo",), str(world.project)).carry_out()[0] == 0
        assert world.path("before").exists() and not world.path("later").exists()


def test_a_write_that_the_user_approved_at_a_protected_path_is_undone(world):
    path = str(world.write(".vscode/tasks.json", "mine"))
    with session_in(world) as session:
        session.undo.before_tool(session.settings(), "Write", path, {"content": "approved"})
        world.write(path, "approved")
    undo(world)
    assert text(world, path) == "mine"
    redo(world)
    assert text(world, path) == "approved"


def test_the_model_is_not_shown_what_has_been_hidden_since(world):
    world.write("notes.key")
    world.run("rm notes.key README.md")
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    with session_in(world) as session:
        shown = propose(session, ("undo", "--dry-run"), str(world.project))
    _, said = shown.carry_out()
    assert "+hello" in said and SECRET not in said and not shown.question


@pytest.mark.parametrize("by_the_user", [False, True])
def test_a_change_before_the_tools_result_is_its_hooks_and_a_later_one_the_users(host, by_the_user):
    world, transcript = host.world, host.world.write("~/transcript.jsonl", "")
    event = host.event("Write", file_path=str(world.path("README.md")), content="badly    spaced")
    host.reply({**event, "tool_use_id": "toolu_1", "transcript_path": str(transcript)})
    world.write("README.md", "badly spaced")
    ended, block = datetime.now(timezone.utc), {"type": "tool_result", "tool_use_id": "toolu_1"}
    line = {"timestamp": ended.isoformat(), "message": {"content": [block]}}
    transcript.write_text(json.dumps(line))
    if by_the_user:
        later = ended.timestamp() + 0.01
        eventually(lambda: world.write("README.md", "mine").stat().st_ctime > later)
    undo(world, status=int(by_the_user))
    assert text(world, "README.md") == ("mine" if by_the_user else "hello\n")


def test_a_later_session_is_not_shown_the_keys_of_a_removed_dotenv_file(world):
    world.write("app/.env", f"API_TOKEN={SECRET}\n")
    world.write("app/code", "plain\n")
    world.run("rm -r app")
    world.pinfold("accept", "--yes")
    with session_in(world) as session:
        words = ("undo", "--dry-run", "--to", calls(world)[-1]["id"])
        _, said = propose(session, words, str(world.project)).carry_out()
    assert "+plain" in said and SECRET not in said
    assert SECRET in world.pinfold(*words).stdout


def with_result(host, tool, given, written=None, **result):
    """Has a file tool's call end, and then lets the user edit README.md."""
    world, transcript = host.world, host.world.write("~/transcript.jsonl", "")
    event = host.event(tool, file_path=str(world.path("README.md")), **given)
    host.reply({**event, "tool_use_id": "toolu_1", "transcript_path": str(transcript)})
    if written:
        world.write("README.md", written)
    ended, block = datetime.now(timezone.utc), {"type": "tool_result", "tool_use_id": "toolu_1"}
    line = {"timestamp": ended.isoformat(), "message": {"content": [block | result]}}
    transcript.write_text(json.dumps(line))
    eventually(lambda: world.write("README.md", "mine").stat().st_ctime > ended.timestamp() + 0.01)


def test_an_edit_after_a_write_that_could_not_be_predicted_is_the_users(host):
    host.world.write("README.md", "\N{LEFT DOUBLE QUOTATION MARK}quoted")
    with_result(host, "Edit", {"old_string": '"quoted', "new_string": "agent"}, "agent")
    undo(host.world, status=1)
    assert text(host.world, "README.md") == "mine"


def test_a_declined_write_is_no_call_though_the_user_then_edits_the_file(host):
    with_result(host, "Write", {"content": "agent"}, is_error=True)
    assert calls(host.world) == []
