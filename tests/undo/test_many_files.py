"""Many removals are kept in batches, which changes how long an undo takes and nothing else."""

import itertools
import os
import random
import re
import shutil
from dataclasses import replace

import pytest

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.undo import batch_content, batches, records, reversal
from sandbox_core.undo.timeline import UndoRequest
from sandbox_core.undo.undo_store import UndoStore
from tests.git.test_daily import out
from tests.support.live import Live
from tests.support.undoing import (
    SEEDS,
    calls,
    history_of,
    killed_at,
    operations,
    redo,
    reverse,
    store,
    text,
    tree,
    undo,
)
from tests.support.world import linux_only

pytestmark = linux_only
REMOVALS = ("rm -r d", "find d -type f -delete")


def fill(world, then=":"):
    for number in range(600):
        world.write(f"d/{number % 3}/{number % 2}/f{number}", f"file {number}")
    world.host(f"mkdir -m 750 d/0/empty; chmod 711 d/2; chmod +x d/1/1/f1; {then}")
    return tree(world.project)


def in_batches(world):
    return any(path.read_bytes()[:15] == b"pinfold-undo 2 " for path in store(world).glob("rec*/*"))


def batch_all(world):
    kept = UndoStore(Place.find(world.project, world.env))
    for listed in kept.listed():
        batches.save_in_batches(records.load(kept, listed))


@pytest.mark.parametrize("removal", REMOVALS)
def test_they_are_listed_shown_undone_and_redone(world, removal):
    before = fill(world, "ln -s f1 d/1/1/link; ln d/0/0/f0 d/2/twin; touch d/1/0/config")
    inode, modified = (world.path("d/2/1/f5").stat().st_ino, world.path("d/2/1/f5").stat().st_mtime)
    world.run(removal)
    after = tree(world.project)
    assert in_batches(world) and calls(world)[0]["removed"] == 602 + (removal == "rm -r d")
    shown = undo(world, "--dry-run")
    assert "restore  d/2/1/f599\n" in shown and "+++ d/2/1/f599 (-rw-r--r--)\n" in shown
    assert "+file 599\n" in shown and tree(world.project) == after
    for _ in range(2):
        assert " restored." in undo(world) and tree(world.project) == before and not calls(world)
        assert world.path("d/0/0/f0").samefile(world.path("d/2/twin"))
        found = world.path("d/2/1/f5").stat()
        assert (found.st_ino, found.st_mtime, found.st_nlink) == (inode, modified, 1)
        redo(world)
        assert tree(world.project) == after and in_batches(world)
    undo(world, "--forget")
    assert not os.listdir(store(world) / "files")


def test_a_removed_folder_comes_back_by_a_few_moves_also_after_a_question(world):
    before, history = fill(world, "touch d/1/0/config"), history_of(world)
    world.run("rm -r d")
    mark = history.preview(UndoRequest()).mark
    assert not killed_at(30, lambda: history.carry_out(UndoRequest(), mark))
    assert tree(world.project) == before


@pytest.mark.parametrize("removal", REMOVALS)
def test_one_file_or_folder_of_many_is_undone_alone(world, removal):
    before = fill(world)
    world.run(removal)
    undo(world, "d/1/0/f10", "d/1/1/f1")
    assert out(world, "find d -type f | sort").split() == ["d/1/0/f10", "d/1/1/f1"]
    undo(world, "d/2")
    assert len(out(world, "find d -type f").split()) == 202 and calls(world)[0]["removed"] == 398
    undo(world)
    assert tree(world.project) == before


@pytest.mark.parametrize("removal", REMOVALS)
def test_what_the_user_has_made_there_since_stays(world, removal):
    before = fill(world)
    world.run(removal)
    world.write("d/1/0/f10", "mine")
    assert "d/1/0/f10: it has been changed since" in undo(world, status=1)
    assert tree(world.project) == {**before, "d/1/0/f10": ("-rw-r--r--", b"mine")}
    world.write("d/2/1/f5", "edited")
    assert "d/2/1/f5: it has been changed since" in redo(world, status=1)
    assert out(world, "cat $(find d -type f | sort)") == "mineedited"


@pytest.mark.parametrize("removal", REMOVALS)
def test_and_so_does_what_they_make_during_the_undo(world, removal, monkeypatch):
    before, put_each = fill(world), batch_content.put_each
    world.run(removal)

    def after_the_user(owner, tree):
        world.write("d/1/0/f10", "mine")
        return put_each(owner, tree)

    monkeypatch.setattr(batch_content, "put_whole", lambda *_: False)
    monkeypatch.setattr(batch_content, "put_each", after_the_user)
    assert history_of(world).carry_out(UndoRequest()).status == 1
    assert text(world, "d/1/0/f10") == "mine" and text(world, "d/2/1/f5") == "file 5"
    undo(world, "--force")
    assert tree(world.project) == before


@pytest.mark.parametrize("removal", REMOVALS)
def test_a_rule_that_has_come_since_holds_for_each_of_them(world, removal):
    fill(world)
    world.run(removal)
    world.sandbox(filesystem={"denyWrite": ["./d/1/0/f10", "**/f59?"]})
    world.host("git config core.hooksPath d/2/0")
    said = undo(world, "--force", status=1)
    assert "denyWrite" in said and "would run outside" in said
    assert not out(world, "find d -name f10 -o -name 'f59?' -o -path 'd/2/0/*'")
    assert text(world, "d/1/0/f16") == "file 16"


def test_damage_to_one_of_them_is_an_error_and_changes_nothing(world):
    fill(world)
    world.run("rm -r d")
    (kept,) = store(world).rglob("f599")
    kept.write_text("")
    assert "is damaged" in undo(world, status=2) and not world.path("d").exists()


def test_a_restored_folder_gets_the_access_list_that_its_place_hands_down(world):
    fill(world)
    world.run("rm -r d")
    entries = ((0x01, 7), (0x04, 5), (0x20, 0))  # the owner, the group and others
    listed = b"\2\0\0\0" + b"".join(bytes([tag, 0, may, 0]) + b"\xff" * 4 for tag, may in entries)
    try:
        os.setxattr(world.project, "system.posix_acl_default", listed)
    except OSError:
        pytest.skip("this file system has no access lists")
    undo(world)
    assert os.getxattr(world.path("d/2/1"), "system.posix_acl_default") == listed
    assert text(world, "d/2/1/f5") == "file 5" and not [*store(world).rglob("*.shelf")]


def test_and_its_flags(world):
    fill(world)
    world.run("rm -r d")
    if world.call(["sh", "-c", "chattr +d ."]).returncode:
        pytest.skip("this file system has no flags")
    undo(world)
    assert "No_Dump" in out(world, "lsattr -dl d/2/1")


def removing(world, live, seed):
    """A generated tree, and three calls, each of which also removes a part of it."""
    folder, chance = world.path("tree"), random.Random(seed)
    history_of(world).forget()
    if folder.exists():
        world.host("chmod -R u+rwx tree")
        shutil.rmtree(folder)
    for way in itertools.product("abc", repeat=3):
        world.write(folder.joinpath(*way), "".join(way))
    world.host(operations(folder, f"start{seed}", 15))
    start = tree(folder)
    for call in range(3):
        part = chance.choice(("a", "b", "c", "a/b", "b/*", "*"))
        removal = chance.choice((f"rm -rf {part}", f"rm -rf {part}", f"rm -f {part}/* {part}/*/*"))
        script = operations(folder, f"{seed}.{call}", chance.choice((0, 0, 4)))
        live.works(f"{script}; {removal}; true")
    return folder, start


def outcomes(world, live, seed, monkeypatch, threshold):
    folder, _ = removing(world, live, seed)
    history, chance, seen = history_of(world), random.Random(seed), []
    monkeypatch.setattr(batches, "FROM_ENTRIES", threshold)
    batch_all(world)
    was_batched = in_batches(world)
    for turn in range(6):
        if chance.random() < 0.3:
            world.host(operations(folder, f"user{seed}.{turn}", 3))
        listed = history.calls()[0]
        way = chance.choices("abc", k=chance.randint(1, 3))
        request = chance.choice((
            UndoRequest(), UndoRequest(session=True), UndoRequest(redo=True),
            UndoRequest(paths=(str(folder.joinpath(*way)),)),
            UndoRequest(call=listed[-1].id if listed else ""),
        ))  # fmt: skip
        request = replace(request, force=chance.random() < 0.2)
        try:
            shown = history.preview(request, bool)
            done = history.carry_out(request, shown and shown.mark)
            said = shown and shown.as_question() + done.as_outcome()
        except PinfoldError as error:
            said = str(error)
        counts = [(call.added, call.changed, call.removed) for call in listed]
        seen.append((counts, re.sub(r"\b[0-9a-f]{8}\b", "ID", said or ""), tree(folder)))
    return was_batched, seen


def test_for_generated_histories_all_is_said_and_done_as_without_batches(world, monkeypatch):
    monkeypatch.setattr(reversal, "MAX_DIGESTS", 0)  # as for any undo of many files
    batched = 0
    with Live(world) as live:
        for seed in (*range(SEEDS), 577):  # there, the plan replaces the step of a batch's owner
            was_batched, seen = outcomes(world, live, seed, monkeypatch, 2)
            assert (False, seen) == outcomes(world, live, seed, monkeypatch, 10**9), f"seed {seed}"
            batched += was_batched
    assert batched > SEEDS // 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of a fork beside pytest's own threads
@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_a_kill_at_any_step_loses_none_of_them(world, seed, monkeypatch):
    history = history_of(world)
    with Live(world) as live:
        folder, start = removing(world, live, seed)
    end = tree(folder)
    monkeypatch.setattr(batches, "FROM_ENTRIES", 2)
    if seed % 3 == 2:
        monkeypatch.setattr(batch_content, "put_whole", lambda *_: False)
    killed_at(seed * 3, lambda: batch_all(world))
    for count in itertools.count(seed % 3, 3):
        killed = killed_at(count, lambda: history.carry_out(UndoRequest(session=True)))
        history.carry_out(UndoRequest(session=True))
        assert tree(folder) == start, count
        reverse(history, redo=True)
        assert tree(folder) == end and in_batches(world), count
        reverse(history, session=True)
        killed |= killed_at(count, lambda: history.carry_out(UndoRequest(redo=True)))
        history.carry_out(UndoRequest(redo=True))
        assert tree(folder) == end, count
        if not killed:
            break
    assert count > 12
