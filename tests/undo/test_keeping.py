"""What is kept, for how long, and after a kill or damage."""

import binascii
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time

import pytest

from sandbox_core.undo import sealing
from sandbox_core.undo.undo_store import DAY_NS, Name
from tests.git.test_daily import out
from tests.support.live import Live, descendants, eventually, running
from tests.support.reduced import prepared
from tests.support.undoing import calls, history_of, redo, store, text, tree, undo
from tests.support.world import PINFOLD, linux_only

pytestmark = linux_only


def limit(world, **values):
    world.settings("user", {"pinfold": {"undo": values}})


def test_what_commands_install_is_not_kept_and_it_says_so(world):
    with Live(world) as live:
        live.works("mkdir -p node_modules/a; echo 1 >node_modules/a/f; echo 1 >node_modules/b.js")
        live.works("cd node_modules; echo 2 >a/f; mv a/f a/g; mkdir b; mv b c")
        assert not calls(world) and not os.listdir(store(world) / "files")
        live.works("rm -r node_modules README.md")
    assert "node_modules/: what commands install" in undo(world)
    assert text(world, "README.md") == "hello\n"


@pytest.mark.parametrize("folder", ["dist", "vendor", ".cache", "node_modules/a", "__pycache__"])
def test_the_users_file_is_kept_whatever_its_folder_is_called(world, folder):
    top = folder.partition("/")[0]
    world.write(".gitignore", f"{top}/\n")
    with Live(world) as live:
        live.works(f"mkdir -p {folder}; echo built | tee {folder}/out {folder}/patched")
        world.write(f"{folder}/patched", "my patch")
        world.write(f"{folder}/notes", "my notes")
        live.works(f"rm -r {top}")
    undo(world)
    assert out(world, f"cd {folder}; cat patched notes") == "my patchmy notes"


def test_the_users_files_in_temp_are_kept_and_a_commands_are_not(world):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, Live(world) as live:
        for name in ("removed", "emptied"):
            world.write(f"{folder}/{name}", name)
        live.works(f"echo scratch >{folder}/own")
        live.works(f"cd {folder}; echo more >>own; rm own")
        assert not calls(world)
        live.works(f"cd {folder}; rm removed; : >emptied")
        undo(world)
        assert out(world, f"cat {folder}/*") == "emptiedremoved"


def test_a_run_that_only_refreshes_a_tools_cache_is_no_call(world):
    world.host("mkdir .pytest_cache __pycache__; echo 1 | tee .pytest_cache/ids __pycache__/a.pyc")
    world.run("echo 2 >.pytest_cache/ids; rm __pycache__/a.pyc; echo 2 >__pycache__/b.pyc")
    assert not calls(world)


def test_a_full_store_drops_what_can_be_had_again_and_never_the_users_only_copy(world):
    limit(world, maxMB=1)
    world.host(
        "for f in mine tracked edited; do head -c 400k /dev/urandom >$f; done\n"
        "git add tracked edited; git commit -qm files; echo more >>edited; seq 400000 >big"
    )
    before = tree(world.project)
    with Live(world) as live:
        live.works("mv mine renamed")
        assert not live.run("rm renamed tracked edited big").notes
        for _ in range(4):
            live.works("head -c 700k /dev/zero >scratch")
            live.works("rm scratch")
    assert "tracked: git has it" in undo(world, "--session", status=1)
    assert tree(world.project) == {name: before[name] for name in before if name != "tracked"}
    undo(world, "--forget")
    assert not calls(world) and not out(world, f"find {store(world)} -type f")


def test_a_large_write_in_place_that_a_full_store_cannot_copy_says_so(world):
    limit(world, maxMB=3)
    world.host("for f in a b c d; do seq 300000 >$f; done")
    before = tree(world.project)
    with Live(world) as live:
        for name in "ab":
            assert not live.run(f"echo x 1<>{name}").notes
        assert "could not be kept" in "".join(live.run("echo x 1<>c").notes)
        assert not live.run("echo x >d; echo x >README.md").notes
    assert "c: a copy would have passed" in undo(world, "--session", status=1)
    assert {**tree(world.project), "c": before["c"]} == before


def test_a_store_of_many_records_is_held_to_its_limit_too(world):
    limit(world, maxMB=1)
    world.write("mine", "mine")
    world.run("rm mine")
    world.run("touch new")
    record = max((store(world) / "records").iterdir())
    name = Name.parse(record.name.partition(".")[0])
    for number in range(1, 400):
        later = name._replace(started=name.started + number, call=f"{number:08x}")
        shutil.copy(record, record.with_name(f"{later}.call.5000"))
    world.run("touch last")
    assert len(os.listdir(record.parent)) < 260
    undo(world, "mine")


def test_a_jump_of_the_clock_is_one_day_and_days_of_use_add_up(world, monkeypatch):
    world.run("rm README.md")
    history, now = history_of(world), time.time_ns()
    for day in (400, 0, 1, 2, 3, 4, 5, 9):
        monkeypatch.setattr(time, "time_ns", lambda day=day: now + day * DAY_NS)
        assert history.calls()[0], day
    for day in range(10, 13):
        monkeypatch.setattr(time, "time_ns", lambda day=day: now + day * DAY_NS)
        listed = history.calls()[0]
    assert not listed


def test_records_expire(world):
    world.run("rm README.md")
    (record,) = (store(world) / "records").iterdir()
    name = Name.parse(record.name.partition(".")[0])
    older = name._replace(part=name.part - 8 * DAY_NS)
    record.rename(record.with_name(record.name.replace(str(name), str(older))))
    (store(world) / f"files/{name}").rename(store(world) / f"files/{older}")
    limit(world, days=9)
    assert len(calls(world)) == 1
    limit(world, days=7)
    world.run("true")
    assert not out(world, f"find {store(world)}/*/ -type f")


def test_on_another_disk_it_copies_and_gives_way_when_that_is_nearly_full(world):
    world.host("mkdir -p ~/.local/share d; head -c 1M /dev/urandom | tee a d/b >/dev/null")
    before = tree(world.project)
    script = """
        pinfold run -- sh -c 'rm a; mv d e; echo new >README.md'
        pinfold undo --yes; pinfold redo --yes; pinfold undo --yes; cmp a d/b
        cp a c; pinfold undo --forget --yes
        pinfold run -- rm c; pinfold run -- cp a own; pinfold run -- rm own
        room=$(df --output=avail -k ~/.local/share | tail -1)
        head -c $((room - 600))k /dev/zero >~/.local/share/other
        pinfold run -- true; test $(find ~/.local/share/pinfold -size 1024k | wc -l) = 1
        pinfold undo c --yes; cmp a c; rm c
    """
    done = world.call(
        [*prepared("mount -t tmpfs -o size=20m t ~/.local/share"), "sh", "-ec", script]
    )
    assert done.returncode == 0 and tree(world.project) == before, done.stdout


@pytest.mark.parametrize("damage", ["records/*", "files/*/1"])
def test_a_damaged_record_is_an_error_and_changes_nothing(world, damage):
    world.host("touch older; echo 1 | tee a b")
    world.run("rm older")
    world.run("rm a b")
    file = max(store(world).glob(damage))
    file.write_bytes(file.read_bytes().replace(b"/a", b"/x")[:-1] + b"]]")
    before = tree(world.project)
    assert "is damaged" in undo(world, status=2) and tree(world.project) == before
    undo(world, "--forget")
    assert not calls(world)


def test_records_of_version_1_are_undone_and_redone(world):
    world.run("true")
    file = [33188, 2, 1798733088932436904]
    removal, undone, its_undo = (
        f"{time.time_ns():016x}-s-{n}-{time.time_ns():016x}" for n in "abc"
    )
    about = {"command": "rm", "roots": [str(world.project)], "skipped": []}
    of_undo = {**about, "of": ["b"], "idle": [], "forced": [], "halves": []}
    was, absent, plain = [*file, 19, 17, ""], [0, 0, 0, 0, 0, ""], ["", -1, False, False]
    a, d, c = (str(world.path(name)) for name in ("d/a", "d", "c"))
    stored = {
        f"{removal}.call": [about, [
            [0, 1, a, was, absent, 0, *plain, None, ""],
            [1, 2, d, [16877, 0, 0, 0, 0, ""], absent, 0, *plain, None, ""],
        ]],
        f"{undone}.call": [about, [[0, 3, c, was, absent, 2, *plain, None, ""]]],
        f"{its_undo}.undo": [of_undo, [
            [0, 4, c, absent, [*file, 0, 0, "efdcc385"], 0, *plain, [[undone, 0]],
             f"/files/{undone}/0"],
        ]],
    }  # fmt: skip
    for name, fields in stored.items():
        body = json.dumps(fields)
        head = f"pinfold-undo 1 {binascii.crc32(body.encode())}"
        world.write(store(world) / f"records/{name}.9000", f"{head}\n{body}")
        (store(world) / f"files/{name[:-5]}").mkdir()
    world.write(store(world) / f"files/{removal}/0", "a\n")
    world.write("c", "c\n")
    redo(world)
    assert not world.path("c").exists()
    undo(world, "--session")
    assert out(world, "cat d/a c").split() == ["a", "c"]


@pytest.mark.parametrize("everything", [False, True])
def test_after_a_kill_in_the_middle_of_a_command(world, everything):
    world.host("mkdir d; for n in $(seq 300); do echo $n >d/$n; done")
    before = tree(world.project)
    script = "exec 3>README.md; rm d/1*; while :; do echo x >d/$((++n)); mv d/$n d/m$n; done"
    with subprocess.Popen(
        [*PINFOLD, "run", "--", "bash", "-c", script], cwd=world.project, env=world.env
    ) as process:
        eventually(world.path("d/m30").exists)
        family = descendants(process.pid)
        for pid in (process.pid, *(family if everything else ())):
            subprocess.run(["kill", f"-{signal.SIGKILL}", str(pid)], capture_output=True)
    eventually(lambda: not any(map(running, family)))
    (journal,) = (store(world) / "open").iterdir()
    # Until then, a change may still be the killed command's.
    deadline = journal.stat().st_mtime_ns + sealing._HEARTBEAT_NS
    eventually(lambda: world.write("README.md", "mine").stat().st_ctime_ns > deadline)
    assert "README.md" in undo(world, status=1)
    assert tree(world.project) == {**before, "README.md": (before["README.md"][0], b"mine")}
    redo(world)
    assert world.path("d/m30").exists()


def test_the_user_is_told_when_much_goes_that_git_cannot_restore(world):
    fill = "mkdir {0}; for n in $(seq 20); do echo $n >{0}/$n; done"
    world.host(f"{fill.format('src')}; git add src; git commit -qm src; {fill.format('data')}")
    with Live(world) as live:
        assert not live.run("git rm -rq src; git gc -q; rm data/1").notes
        (note,) = live.run("rm -r data").notes
    assert "19 files" in note and "pinfold undo" in note and "\n" not in note


@pytest.mark.parametrize("broker", [True, False])
def test_where_it_is_off_it_says_so(world, broker):
    setting = {"undo": {"enabled": False}}
    world.settings("user", {"pinfold": {"broker": broker}})
    world.settings("project", {"pinfold": setting})
    world.host("git add -A; git commit -qm settings")
    world.run("touch new")
    assert len(calls(world)) == 1  # a repository cannot switch it off
    undo(world)
    world.settings("user", {"pinfold": setting})
    world.run("rm README.md")
    assert "Undo is off here" in undo(world)
    assert json.loads(world.pinfold("status", "--json").stdout)["undo"]["available"] is False
    assert "not available" in world.pinfold("status").stdout


def test_a_large_undo_does_not_push_out_the_calls_before_it(world):
    limit(world, maxMB=1)
    world.run("rm README.md")
    world.run("head -c 2M /dev/zero >big")
    assert "over pinfold.undo.maxMB" in undo(world, "--dry-run")
    undo(world)
    world.run("touch later")
    undo(world, "README.md")
    assert text(world, "README.md") == "hello\n"


def test_names_that_only_look_like_a_builds_or_a_databases_are_kept(world):
    world.write(".gitignore", "build/\n!src/build/\n")
    world.write("src/build/f", "source")
    world.write("notes-shm", "no database")
    for script in ("rm -r src", "rm notes-shm"):
        world.run(script)
        undo(world)
    assert (text(world, "src/build/f"), text(world, "notes-shm")) == ("source", "no database")


def test_a_look_at_the_store_in_finder_does_no_harm(world):
    world.run("rm README.md")
    for folder in ("files", "spare", "records", "open"):
        (store(world) / folder / ".DS_Store").touch()
    assert world.run("touch new").returncode == 0
    undo(world, "--to", calls(world)[-1]["id"])
    assert world.path("README.md").exists()
    undo(world, "--forget")
