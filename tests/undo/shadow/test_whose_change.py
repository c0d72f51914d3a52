"""Without the broker, every change is found, and its time says whose it is."""

import json
import os
import signal

import pytest

from tests.support.claude import Claude
from tests.support.live import Live, eventually, until
from tests.support.reduced import reduce
from tests.support.undoing import calls, redo, store, text, tree, undo
from tests.support.world import SECRET, linux_only

JOB = f"({until('../go')}; echo job >late; rm data; touch done; sleep 300) >/dev/null 2>&1 &"


def pad(world):
    """Makes the project too large to be walked after each call, so only the watcher helps."""
    world.host("mkdir pad; cd pad; seq 5100 | xargs touch")


@pytest.mark.parametrize("mode", ["native", "few-watches"])
def test_a_write_that_keeps_size_and_time_is_found_under_each_name(world, mode):
    pad(world)
    world.host("mkdir -p a/b c; echo mine >a/b/file; ln a/b/file c/link")
    before = tree(world.project)
    with Live(reduce(world, mode)) as live:
        live.works("touch -r c/link time; echo junk 1<>c/link; touch -r time c/link; rm time")
        live.works("cat c/link; git status")
    assert [call["files"] for call in calls(world)] == [["a/b/file", "c/link"]]
    undo(world)
    assert tree(world.project) == before
    assert world.path("c/link").samefile(world.path("a/b/file"))


@linux_only
def test_after_the_watcher_has_lost_events_it_walks(world):
    pad(world)
    world.write("deep/file", "first")
    with open("/proc/sys/fs/inotify/max_queued_events") as limit, Live(world) as live:
        live.works("true")
        for number in range(int(limit.read()) + 10):
            os.utime(world.path(f"pad/{number % 2 + 1}"))
        world.write("deep/file", "second")
        live.works("rm deep/file")
    undo(world)
    assert text(world, "deep/file") == "second"


def test_the_users_changes_between_calls_stay_and_their_version_comes_back(world):
    with Live(world) as live:
        live.works("echo call >made; git init -q nested")
        world.host("echo mine >>README.md; echo mine >draft")
        live.works("git reset -q --hard; chmod +x made")
    assert [call["files"][0] for call in calls(world)] == ["README.md", "made"]
    undo(world, "--session")
    assert sorted(os.listdir(world.project)) == [".git", "README.md", "draft"]
    assert text(world, "README.md") == "hello\nmine\n"


def test_a_name_that_differs_only_in_case_loses_no_file(world):
    world.write("notes", "mine")
    world.run("mv notes NOTES; touch other")
    undo(world)
    assert text(world, "notes") == "mine"  # A volume that ignores case keeps the new spelling.


@pytest.mark.parametrize("how", ["late", "--force"])
def test_what_changes_beside_a_job_is_uncertain(world, how):
    world.write("data", "precious")
    with Live(world) as live:
        live.works(f"echo call >early; {JOB}")
        world.host("echo mine >draft; touch ../go")
        eventually(world.path("done").exists)
        live.works("echo call >second")
        assert [call["uncertain"] for call in calls(world)] == [False, True]
        assert "uncertain whether" in " ".join(world.pinfold("review").stdout.split())
        said = undo(world, "--session")
        assert all(f"{name}: it is uncertain" in said for name in ("late", "draft", "data"))
        assert not (world.path("early").exists() or world.path("second").exists())
        assert world.path("draft").exists() and world.path("late").exists()
        undo(world, "--session", how)
        assert not world.path("late").exists()
        assert world.path("draft").exists() != (how == "--force") == world.path("data").exists()
        redo(world)
        assert (text(world, "late"), text(world, "draft")) == ("job\n", "mine\n")
    # Undo's own changes came beside the job too, and are not taken for its.
    assert not any({"early", "second"} & {*call["files"]} for call in calls(world))


def test_once_the_job_has_ended_changes_are_the_users_again(world):
    with Live(world) as live:
        live.works(f"({until('../go')}; touch late) >/dev/null 2>&1 &")
        world.write("../go")
        eventually(lambda: [*(store(world) / "records").iterdir()])
        eventually(lambda: not world.path(".mcp.json").exists())
        world.write("draft")
    assert [call["files"] for call in calls(world)] == [["late"]]


def test_edit_and_write_count_once_even_beside_a_job(host):
    world = host.world
    host.run("sleep 300 >/dev/null 2>&1 &")
    for name in ("README.md", "new/file"):
        given = {"file_path": str(world.path(name)), "content": "tool\n"}
        assert host.decision("Write", **given) != "deny"
        world.write(name, "tool\n")
    host.run("rm README.md")
    assert [(c["command"], c["uncertain"]) for c in calls(world)] == [
        ("rm README.md", False), ("Write new/file", False), ("Write README.md", False),
    ]  # fmt: skip
    undo(world, "--session")
    assert text(world, "README.md") == "hello\n" and not world.path("new").exists()


def test_a_command_in_the_background_is_a_job(enabled):
    world = enabled
    with Claude(world.project, world.env) as claude:
        claude.call("Bash", command=f"touch begun; {until('../go')}", run_in_background=True)
        eventually(world.path("begun").exists)
        world.write("draft")
        claude.bash("touch made")
        world.write("../go")
    assert "draft: it is uncertain" in undo(world, "--session")
    assert world.path("draft").exists() and not world.path("made").exists()


def test_a_command_that_outlasts_the_models_turn_becomes_a_job(host):
    world = host.world
    command = host.start(f"touch begun; {until('../go')}")
    eventually(world.path("begun").exists)
    host.reply({"hook_event_name": "Stop", "cwd": str(world.project)})
    world.write("draft")
    world.write("../go")
    command.wait()
    assert "draft: it is uncertain" in undo(world)
    assert world.path("draft").exists() and not world.path("begun").exists()


def test_another_session_takes_no_copy_that_a_running_call_needs(world):
    world.write("data", "precious")
    with Live(world) as other, Live(world) as live:
        other.works("true")
        live.works("true")
        live.works(f"({until('../go')}; rm data; touch done; sleep 300) >/dev/null 2>&1 &")
        os.kill(live.pid, signal.SIGSTOP)
        world.write("../go")
        eventually(world.path("done").exists)
        other.works("true")
        os.kill(live.pid, signal.SIGCONT)
    undo(world, "data")
    assert text(world, "data") == "precious"


def test_another_session_leaves_the_copies_of_a_folder_that_only_this_one_opened(world):
    data = world.write("~/extra/data", "precious")
    with Live(world) as live:
        live.ask("grant", "write", str(data.parent))
        live.works(f"({until('../go')}; rm {data}; touch done; sleep 300) >/dev/null 2>&1 &")
        with Live(world) as other:
            other.works("true")
            live.works("true")
            other.works("true")
        world.write("../go")
        eventually(world.path("done").exists)
    world.sandbox(filesystem={"allowWrite": ["~/extra"]})
    undo(world, data)
    assert data.read_text() == "precious"


def test_what_calls_install_is_not_kept_but_the_users_file_beside_it_is(world):
    world.write("node_modules/patched/index.js", "mine")
    with Live(world) as live:
        live.works("mkdir node_modules/new; echo installed >node_modules/new/index.js")
        assert calls(world) == []
        live.works("rm -r node_modules")
    undo(world)
    assert tree(world.path("node_modules")).keys() == {"patched", "patched/index.js"}


def test_an_opened_folder_is_covered_and_a_hidden_file_is_not_copied(world):
    world.write("~/notes/file", "mine")
    world.write("site.key")
    world.sandbox("user", filesystem={"denyRead": [f"{world.project}/*.key"]})
    with Live(world) as live:
        live.works("true")
        live.ask("grant", "write", str(world.path("~/notes")))
        live.works("rm ~/notes/file")
    kept = [path.read_bytes() for path in store(world).rglob("*") if path.is_file()]
    assert b"mine" in kept and SECRET.encode() not in kept
    undo(world)
    assert text(world, "~/notes/file") == "mine"


@linux_only
def test_a_folder_that_could_not_be_read_has_no_new_files_once_it_can(world):
    world.write("closed/file", "mine")
    world.path("closed").chmod(0o300)
    reduce(world, "non-root").run("chmod 700 closed; mv closed open")
    world.pinfold("undo", "--yes")
    assert "mine" in {path.read_text() for path in world.project.glob("*/file")}


def test_review_shows_the_sessions_files(world):
    world.run("echo more >>README.md; echo new >new")
    files = json.loads(world.pinfold("review", "--json").stdout)["files"]
    assert [(each["path"], each["change"]) for each in files] == [
        ("README.md", "changed"), ("new", "added"),
    ]  # fmt: skip


def test_the_suggested_force_spares_what_the_user_did_beside_a_job(world):
    with Live(world) as live:
        live.works("echo call >made; sleep 300 >/dev/null 2>&1 &")
        world.host("echo mine >made; echo mine >draft; git add draft; git commit -qm Mine")
        live.works("true")
    said = undo(world, status=1)
    world.host(f"{said.partition(' too, run: ')[2].splitlines()[0]} --yes")
    assert not world.path("made").exists() and text(world, "draft") == "mine\n"
    assert world.host("git log -1 --format=%s").stdout == "Mine\n"


def test_review_names_all_that_may_be_the_users(world):
    with Live(world) as live:
        live.works("echo call >>README.md; sleep 300 >/dev/null 2>&1 &")
        world.host("echo mine >>README.md; git commit -qam Mine")
        live.works("echo call >>README.md; git commit -qam Calls")
    found = json.loads(world.pinfold("review", "--json").stdout)
    note = " ".join(found["notes"])
    assert "README.md" in note and f"commit {found['commits'][0]['id'][:8]}" in note
    assert found["commits"][1]["id"][:8] not in note


def test_the_undo_that_review_suggests_spares_what_the_user_did_beside_a_job(world):
    world.host("for name in a b c d; do echo mine >$name; done")
    with Live(world) as live:
        live.works("rm a b c d; sleep 300 >/dev/null 2>&1 &")
        world.write("draft", "mine\n")
        live.works("true")
    assert "draft (uncertain; kept)" in undo(world, ".", "--dry-run")
    (removal,) = json.loads(world.pinfold("review", "--json").stdout)["removals"]
    world.host(f"{removal['settle'][0]} --yes")
    assert text(world, "d") == text(world, "draft") == "mine\n"
