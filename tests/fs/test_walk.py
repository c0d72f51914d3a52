"""The walker stays in its tree, whatever a command does to that meanwhile."""

import os

import pytest

from sandbox_core.fs.walk import remove_tree, walk


def test_removal_follows_no_link(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "tree/inner").mkdir(parents=True)
    for link in ("tree/inner/link", "link"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    (tmp_path / "tree/inner").chmod(0)
    for name in ("tree", "link", "absent"):
        remove_tree(tmp_path.resolve() / name)
    assert [os.listdir(tmp_path), os.listdir(tmp_path / "kept")] == [["kept"], ["file"]]


def test_a_walk_does_not_come_up_in_a_folder_that_it_was_moved_to(tmp_path):
    for name in ("tree/a", "tree/b", "outside/a", "outside/b"):
        (tmp_path / name).mkdir(parents=True)
    visits = walk(str(tmp_path.resolve() / "tree"), None)
    next(visits).enter += [("a", None), ("b", None)]
    (tmp_path / "tree" / next(visits).way[0]).rename(tmp_path / "outside/moved")
    with pytest.raises(OSError, match="has just been moved"):
        next(visits)
