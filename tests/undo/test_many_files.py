"""Hundreds of removals are undone like a few."""

import os

import pytest

from tests.git.test_daily import out
from tests.support.undoing import calls, redo, store, text, tree, undo
from tests.support.world import linux_only

pytestmark = linux_only
REMOVALS = ("rm -r d", "find d -type f -delete")


def fill(world, then=":"):
    for number in range(600):
        world.write(f"d/{number % 3}/{number % 2}/f{number}", f"file {number}")
    world.host(f"mkdir -m 750 d/0/empty; chmod 711 d/2; chmod +x d/1/1/f1; {then}")
    return tree(world.project)


@pytest.mark.parametrize("removal", REMOVALS)
def test_they_are_listed_shown_undone_and_redone(world, removal):
    before = fill(world, "ln -s f1 d/1/1/link; ln d/0/0/f0 d/2/twin; touch d/1/0/config")
    modified = world.path("d/2/1/f5").stat().st_mtime
    world.run(removal)
    after = tree(world.project)
    assert calls(world)[0]["removed"] == 602 + (removal == "rm -r d")
    shown = undo(world, "--dry-run")
    assert "restore  d/2/1/f599\n" in shown and "+++ d/2/1/f599 (-rw-r--r--)\n" in shown
    assert "+file 599\n" in shown and tree(world.project) == after
    for _ in range(2):
        assert " restored." in undo(world) and tree(world.project) == before and not calls(world)
        assert world.path("d/0/0/f0").samefile(world.path("d/2/twin"))
        found = world.path("d/2/1/f5").stat()
        assert (found.st_mtime, found.st_nlink) == (modified, 1)
        redo(world)
        assert tree(world.project) == after
    undo(world, "--forget")
    assert not os.listdir(store(world) / "files")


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
    (kept,) = (file for file in store(world).glob("files/*/*") if file.read_text() == "file 599")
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
    assert text(world, "d/2/1/f5") == "file 5"


def test_and_its_flags(world):
    fill(world)
    world.run("rm -r d")
    if world.call(["sh", "-c", "chattr +d ."]).returncode:
        pytest.skip("this file system has no flags")
    undo(world)
    assert "No_Dump" in out(world, "lsattr -dl d/2/1")
