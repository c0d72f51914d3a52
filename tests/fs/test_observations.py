"""A kept answer stands only while the disk would give it again."""

import stat
import subprocess
import time

import pytest

from sandbox_core.fs.lookup import Lookup
from sandbox_core.fs.observations import Observations


def shell(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    time.sleep(0.03)  # a stamp from this very tick counts as changed


@pytest.fixture
def watch(tmp_path):
    shell(tmp_path, "mkdir -p a/git b/git; touch a/git/HEAD")
    watch = Observations()
    assert watch.kind(f"{tmp_path}/a/git") == stat.S_IFDIR
    assert watch.kind(f"{tmp_path}/a/git/HEAD") == stat.S_IFREG
    assert watch.kind(f"{tmp_path}/a/git/objects") == 0
    watch.add(f"{tmp_path}/a/git/commondir")
    return watch


@pytest.mark.parametrize(
    "change",
    [
        "touch a/git/commondir",
        "mkdir a/git/objects",
        "rm a/git/HEAD",
        "ln -sf x a/git/HEAD",
        "mv a/git a/old; ln -s old a/git",
        "touch b/git/HEAD; mv a old; ln -s b a",
    ],
)
def test_work_in_a_folder_is_no_change_and_hides_none(tmp_path, watch, change):
    shell(tmp_path, "cd a/git; touch index HEAD.lock; mv HEAD.lock HEAD")
    assert not watch.changed()
    shell(tmp_path, change)
    assert watch.changed() and watch.changed()


def test_a_folder_that_is_then_listed_counts_every_name(tmp_path, watch):
    watch.add(f"{tmp_path}/a/git")
    assert not watch.changed()
    shell(tmp_path, "touch a/git/index")
    assert watch.changed()


@pytest.mark.parametrize("change", ["touch a/new", "rm a/file", "mv a b; ln -s b a"])
def test_a_lookup_tells_new_stamps_from_names_that_lead_elsewhere(tmp_path, change):
    shell(tmp_path, "mkdir a; touch a/file")
    lookup, file = Lookup(), f"{tmp_path}/a/file"
    assert lookup.stamp(file) and not lookup.stamp(f"{tmp_path}/a/new")
    assert file not in lookup.changes()
    shell(tmp_path, "echo more >>a/file")
    assert lookup.changes()[file].size == 5
    shell(tmp_path, change)
    assert lookup.changes() is None
