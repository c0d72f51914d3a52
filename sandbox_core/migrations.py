"""Brings what earlier releases stored into today's formats, so that the rest knows only those."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sandbox_core.fs.walk import remove_tree
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import inside, join
from sandbox_core.report.audit.audit_log import History, timestamp
from sandbox_core.writes.held.store import QUARANTINED, HeldStore, Kept
from sandbox_core.writes.held.versions import Scanner

# A name in the quarantine is the local time of the move, a random part, and the file's own name.
_NAME = re.compile(r"(\d{8}-\d{6})-[0-9a-f]{6}-(.+)", re.DOTALL)
_KEPT_OF_A_NAME = 50


def migrate_quarantine(place: Place) -> None:
    """Moves the project's quarantine, if it has one, into the store of held changes.

    The first release moved protected names there, among them some of the user's own. Each file,
    link and empty folder is renamed into an entry that already has its record, so a kill loses
    nothing, and the next run does the rest. In the sandbox, the quarantine is hidden.
    """
    key = place.folders.project_state(place.root).name
    if not os.path.isdir(quarantine := place.folders.private / f"quarantine-{key}"):
        return
    refusals = [
        (record["time"], str(record.get("subject")))
        for record in History(place.folders.project_state(place.root)).unread()
        if record["kind"] == "refusal" and record.get("action") == "write"
    ]
    store = HeldStore(place)
    with store.locked():
        for moved in sorted(quarantine.glob("*")):
            origin = _origin(moved.name, refusals, place)
            tree = Scanner(str(moved), is_own=True).scan()
            holders = {os.path.dirname(below).rstrip("/") for below in tree if below}
            for below in sorted(tree.keys() - holders):
                # The name sorts by time, and is the same if this runs again.
                digest = hashlib.sha256(os.fsencode(moved.name + below)).hexdigest()[:16]
                folder = store.new_folder(f"kept-{moved.name[:15]}-{digest}")
                store.mark(kept := Kept(folder, origin + below, QUARANTINED, told=True))
                os.rename(f"{moved}{below}", kept.content)  # noqa: TID251
            for below in sorted(holders, reverse=True):
                with logged(OSError):  # What the scan passed over is moved next time, with this.
                    os.rmdir(f"{moved}{below}")
        with logged(OSError):
            quarantine.rmdir()


def quarantined(place: Place) -> list[Path]:
    """Where each item of the first release's quarantine is now, oldest first."""
    # The store is hidden in the sandbox, and `pinfold changes` reports one that is damaged.
    with logged(OSError, PinfoldError):
        migrate_quarantine(place)
        if not (store := HeldStore(place)).is_empty():
            with store.locked():
                return [kept.content for kept in store.kept if kept.reason == QUARANTINED]
    return []


def migrate_undo_record(fields: list[Any], content: str) -> list[Any]:
    """Turns the fields of an undo record of version 1 or 2 into those of version 3.

    In version 2, one row could stand for a batch of other removals in its folder, and a removed
    folder's files lay in a tree named `N.shelf` in the folder `content`. Each now gets a row and a
    file of its own. That can be repeated, so a kill loses nothing.
    """
    about, rows, *batches = fields
    owners, absent = {row[0]: row for row in rows}, [0, 0, 0, 0, 0, ""]
    for owner, names, states in batches:
        _, undone_at, path, before, after, state, *_, sources, _ = owners[owner]
        is_folder = stat.S_ISDIR(before[0]) or stat.S_ISDIR(after[0])
        folder, tree = path if is_folder else os.path.dirname(path), f"{content}/{owner}.shelf"
        for name, numbers in zip(names.split("\0"), states.split(","), strict=True):
            mode, size, modified, inode, changed, when, number, *own = map(int, numbers.split())
            path, is_file = f"{folder}/{name.removesuffix('/')}", stat.S_ISREG(mode)
            plain = [state, "", -1, False, False]
            if sources:  # This is the record of an undo, which put the batch back.
                source, side = sources[0][0], [mode, size, modified, 0, 0, ""]
                link = [[source, number]], f"/files/{source}/{number}" if is_file else ""
                rows.append([own[0], undone_at, path, absent, side, *plain, *link])
                continue
            side = [mode, size, modified, inode, changed, ""]
            rows.append([number, when, path, side, absent, *plain, None, ""])
            if is_file:
                with suppress(FileNotFoundError):
                    os.rename(f"{tree}/{name}", f"{content}/{number}")  # noqa: TID251
        remove_tree(tree)
    return [about, [[*row, ""] for row in rows]]


def _origin(name: str, refusals: list[tuple[str, str]], place: Place) -> str:
    """The path that `name` was moved from. Only the audit log has it.

    If the log has expired, it is taken to have been at the project's top.
    """
    if not (parts := _NAME.fullmatch(name)):
        return join(place.root, name)
    moved = time.mktime(time.strptime(parts[1], "%Y%m%d-%H%M%S"))
    named = [each for each in refusals if os.path.basename(each[1])[:_KEPT_OF_A_NAME] == parts[2]]
    then = [each for each in named if timestamp(moved) <= each[0] <= timestamp(moved + 2)]
    # In another time zone the name's time misleads, and only an unambiguous file name will do.
    paths = {subject for _, subject in then or named}
    path = paths.pop() if len(paths) == 1 else join(place.root, parts[2])
    path = place.home + path[1:] if inside(path, "~") else path
    return re.sub(r"(/config(?:\.worktree)?)\.changed\Z", r"\1", path)
