"""A large folder's rename is recorded as one operation, and undone by one where it can be."""

import os

import pytest

from tests.git.test_daily import out
from tests.support.live import Live
from tests.support.undoing import calls, history_of, redo, reverse, store, text, tree, undo
from tests.support.world import linux_only

pytestmark = linux_only


@pytest.fixture
def before(world):
    world.sandbox("user", filesystem={"denyWrite": [f"{world.project}/**/*.pem"]})
    for number in range(300):
        world.write(f"data/{number % 3}/{number}", str(number))
    world.host("ln -s 0/0 data/link")
    return tree(world.project)


def test_it_goes_back_as_the_same_folder_with_the_users_later_work(world, before):
    inode = world.path("data").stat().st_ino
    assert world.run("mkdir old; mv data old/archive").returncode == 0
    (record,) = (store(world) / "records").iterdir()
    assert record.stat().st_size < 2000 and len(calls(world)) == 1
    world.write("old/archive/0/0", "mine")
    for is_first in (True, False):
        undo(world)
        assert tree(world.project) == {**before, "data/0/0": (before["data/0/0"][0], b"mine")}
        assert world.path("data").stat().st_ino == inode or not is_first
        redo(world)
        assert text(world, "old/archive/0/0") == "mine" and not world.path("data").exists()


@pytest.mark.parametrize(
    "scripts",
    [
        ["echo x >data/0/0; rm data/1/1; mv data b; echo y >b/0/0; rm -r b/2; mkdir data"],
        ["mv data b; mv b data; mv data c", "mkdir data; mv c data/c; echo x >>data/c/0/3"],
        ["cp -a data new; echo x >new/0/0", "rm -r data; mv new data", "mv data b; rm -r b"],
    ],
)
def test_with_other_changes_around_it(world, before, scripts):
    history, states = history_of(world), [before]
    with Live(world) as live:
        for script in scripts:
            live.works(script)
            states.append(tree(world.project))
    reverse(history, session=True)
    assert tree(world.project) == before
    reverse(history, redo=True)
    for state in reversed(states):
        assert tree(world.project) == state
        if state is not before:
            reverse(history)


def test_one_file_of_it_can_be_undone_alone(world, before):
    world.run("mv data archive")
    undo(world, "data/1/4")
    assert out(world, "find data -type f") == "data/1/4"
    undo(world)
    assert tree(world.project) == before


def test_it_stays_where_the_user_has_moved_it_and_that_is_said(world, before):
    world.run("mv data archive")
    os.rename(world.path("archive"), world.path("mine"))
    assert "renamed to archive" in undo(world, status=1) and not world.path("data").exists()


def test_a_file_that_is_protected_now_does_not_go_back_with_it(world, before):
    world.run("mv data archive")
    world.sandbox(filesystem={"denyWrite": ["./data/1/4"]})
    assert "denyWrite" in undo(world, status=1)
    assert out(world, "find archive -type f") == "archive/1/4" and text(world, "data/1/7") == "7"
