"""With the watcher alone, as in a large project, the index has what a walk would find."""

import random
from contextlib import closing

import pytest

from sandbox_core.confine.platforms import new_content_watcher
from sandbox_core.fs.watcher import Once
from sandbox_core.undo.shadow.stamp_index import StampIndex
from tests.support import file_operations
from tests.support.undoing import SEEDS


def walked(top):
    (index := StampIndex([top], (), Once())).changes()
    return index


def states(index):
    """Without the ctime, which a hard link moves even if it has gone again."""
    return {
        (folder, name): side._replace(changed=0)
        for folder, table in index.folders.items()
        for name, side in table.items()
    }


@pytest.mark.parametrize("seed", range(SEEDS))
def test_after_generated_operations_it_agrees_with_a_walk_and_so_does_its_replay(
    tmp_path, monkeypatch, seed
):
    monkeypatch.chdir(tmp_path)
    chance, top = random.Random(seed), str(tmp_path.resolve())
    with closing(new_content_watcher()) as watcher:
        (index := StampIndex([top], (), watcher)).changes()
        replayed = walked(top)
        for _ in range(60):
            for _ in range(chance.choice((1, 2, 4))):
                file_operations.act(chance)
            for change in index.changes():
                replayed.replay(change.path, change.new)
            assert states(index) == states(walked(top)) == states(replayed)
    assert states(index)
