"""Undo and review as they run on macOS, on models of FSEvents and clonefile."""

import json

import pytest

from tests.confine.macos.posing import in_python
from tests.support.reduced import MODES
from tests.support.undoing import operations, redo, store, text, tree, undo
from tests.support.world import linux_only

pytestmark = linux_only  # On a Mac, tests/undo/shadow runs on the real thing.


@pytest.mark.parametrize("clones", ["yes", ""])
def test_generated_operations_are_reviewed_undone_and_redone(mac, clones):
    mac.env["CLONES"] = clones
    mac.host(f"mkdir work; {operations('work', 'start', 80)}; mkfifo pipe; echo x >a1; ln a1 a2")
    before = tree(mac.project)
    mac.run(f"{operations('work', clones, 60)}; rm pipe a1 a2")
    after = tree(mac.project)
    assert any((store(mac) / "shadow" / ("clones" if clones else "copies")).iterdir())
    assert "work/a1" in {
        f["path"] for f in json.loads(mac.pinfold("review", "--json").stdout)["files"]
    }
    undo(mac)
    assert tree(mac.project) == before != after
    redo(mac)
    assert tree(mac.project) == after


def test_the_users_later_edit_is_merged_around(mac):
    mac.write("file", "one\ntwo\nthree\n")
    mac.run("sed -i s/one/call/ file; git add file; git commit -qm call")
    mac.write("file", "call\ntwo\nmine\n")
    undo(mac)
    assert text(mac, "file") == "one\ntwo\nmine\n"
    assert mac.host("git log --format=%s").stdout == "start\n"


def test_an_ordinary_user_gets_back_a_folder_that_was_shut(mac):
    mac.write("shut/inner/file", "mine")
    before = tree(mac.project)
    mac.wrapper = [*MODES["non-root"], *mac.wrapper]
    mac.run("echo junk >shut/inner/file; chmod 0 shut/inner/file shut/inner shut")
    undo(mac)
    assert tree(mac.project) == before


def test_fsevents_narrows_the_search_and_lost_events_widen_it(mac):
    mac.host("mkdir -p quiet busy/deep; echo 1 | tee busy/deep/file quiet/file")
    code = """
from sandbox_core.confine.platforms import new_content_watcher
from sandbox_core.undo.shadow import stamp_index
listed, names_in = [], stamp_index.PinnedTree.names
stamp_index.PinnedTree.names = lambda tree, path: listed.append(path) or names_in(tree, path)
index = stamp_index.StampIndex([os.getcwd()], [os.getcwd() + "/.git"], new_content_watcher())
index.changes()
for names in ([], ["busy/deep/file"], ["overflow", "quiet/file"]):
    listed.clear()
    for name in names:
        with open(name, "a") as file:
            file.write("more")
    print(*sorted(os.path.relpath(each.path) for each in index.changes()), len(listed))
"""
    assert in_python(mac, code).splitlines() == ["0", "busy/deep/file 1", "overflow quiet/file 4"]
    assert mac.host("find . -name '*.lock'").stdout == ""
