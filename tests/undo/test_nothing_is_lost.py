"""For generated sessions, each version of a file that only the user had can be got back.

Commands fail, jobs run beside them, the user edits meanwhile, and the store is over its limit. For
odd seeds it is on a disk of its own, which is full now and then.
"""

import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from sandbox_core.host.place import Place
from sandbox_core.undo import records
from sandbox_core.undo.timeline import UndoRequest
from sandbox_core.undo.undo_store import CALL, UndoStore
from tests.support.live import Live, eventually
from tests.support.reduced import prepared
from tests.support.undoing import SEEDS, history_of, operations, store, with_and_without_broker
from tests.support.world import linux_only

pytestmark = linux_only
FOLDERS = ("src", "build", "node_modules/a", ".cache", "large")
SIZES = (10, 10, 5000, 300_000)


def accident(chance, paths, seed):
    one, other, folder = *chance.choices(paths, k=2), chance.choice(FOLDERS)
    return chance.choice((
        f"rm {one}", f": >{one}", f"echo more >>{one}", f"echo junk 1<>{one}",
        f"sed -i 1d {one}", f"mv {one} {other}", f"ln -f {one} {other}", f"rm -r {folder}",
        f"mv -T {folder} {chance.choice(FOLDERS)}", f"mv {folder} {folder}.old",
        f"perl -e 'rename \"{folder}\", \"{one}\"; rename \"{one}\", \"{folder}\"'; : >{one}",
        f"rmdir {one}; rm {one}/; exit 1", "head -c 900k /dev/zero >scratch", "rm scratch",
        f"({operations('.', seed, 8)})",
    ))  # fmt: skip


def contents(folder):
    return {p.read_bytes() for p in folder.rglob("*") if p.is_file() and not p.is_symlink()}


def still_to_be_undone(world):
    """What undo has, but could not put back, since the user has made a folder in its place."""
    kept = UndoStore(Place.find(world.project, world.env))
    calls = (records.load(kept, each) for each in kept.listed() if each.kind == CALL)
    files = (Path(e.kept) for call in calls for e in call.pending() if not e.lost)
    return {file.read_bytes() for file in files if file.exists()}


def with_a_full_disk(live, disk):
    with suppress(OSError), open(disk / "filler", "wb") as filler:
        filler.write(bytes(40 << 20))
    assert live.run("touch anything").status == 0
    (disk / "filler").unlink()


@pytest.mark.parametrize("seed", range(max(SEEDS // 3, 2)))
@with_and_without_broker
def test_no_content_that_only_the_user_had_is_lost(world, broker, seed):
    chance, top, mine = random.Random(seed), world.path("work"), []
    # Without the broker, the limit must also hold a copy of each file.
    world.settings("user", {"pinfold": {"undo": {"maxMB": 1 if broker else 8}}})
    paths = [f"{folder}/{name}" for folder in FOLDERS for name in "xy"]

    def save(path):
        """The user saves a new file, and so destroys nothing of their own."""
        file = top / path
        if not file.exists() and not file.is_symlink():
            with suppress(OSError):  # A command has put a file in its folder's place.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content := chance.randbytes(chance.choice(SIZES)))
                mine.append(content)

    for path in paths:
        save(path)
    for number in range(220):
        world.write(top / f"large/many/{number}", "")
    if has_own_disk := seed % 2:
        store(world).mkdir(parents=True)
        world.wrapper = prepared(f"mount -t tmpfs -o size=32m t {store(world)}")
    with Live(world) as live:
        disk = Path(f"/proc/{live.pid}/root{store(world)}")
        for turn in range(14):
            scripts = [accident(chance, paths, f"{seed}.{turn}.{n}") for n in range(3)]
            job = f"(cd work; {scripts[0]}); touch done{turn}"
            live.works(f"({job}) >/dev/null 2>&1 &")
            live.run(f"cd work; {scripts[1]}; {scripts[2]}")
            eventually(world.path(f"done{turn}").exists)
            save(chance.choice(paths))
            if has_own_disk and turn % 5 == 4:
                with_a_full_disk(live, disk)
        if has_own_disk:
            shutil.copytree(disk, store(world), dirs_exist_ok=True)
    history, found = history_of(world), contents(top)
    world.settings("user", {})
    for call in history.calls()[0]:
        history.carry_out(UndoRequest(call=call.id, force=True))
        found |= contents(top)
    found |= still_to_be_undone(world)
    lost = [number for number, content in enumerate(mine) if content not in found]
    assert not lost, f"seed {seed}"
