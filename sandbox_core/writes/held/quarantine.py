"""The folder into which earlier releases moved protected names. Nothing is added to it."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from sandbox_core.fs import disk
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, join, lineage
from sandbox_core.report.audit.audit_log import History, timestamp
from sandbox_core.writes.held import versions
from sandbox_core.writes.held.versions import FOLDER, PathItem

_NAME = re.compile(r"(\d{8}-\d{6})-[0-9a-f]{6}-(.+)", re.DOTALL)
_KEPT_OF_A_NAME = 50


def listed(place: Place) -> list[str]:
    """Oldest first, since each name begins with its time."""
    try:
        return sorted(map(str, place.folders.quarantine(place.root).iterdir()))
    except OSError:  # nothing was ever moved, or this is the sandbox, where it is hidden
        return []


def entries(place: Place) -> Iterator[tuple[Path, str]]:
    """Each file, link and empty folder, with the path that it had."""
    if not (moved := listed(place)):
        return
    refusals = [
        (record["time"], str(record.get("subject")))
        for record in History(place.folders.project_state(place.root)).unread()
        if record["kind"] == "refusal" and record.get("action") == "write"
    ]
    for source in moved:
        origin = _origin(os.path.basename(source), refusals, place)
        tree = versions.Scanner(source, is_own=True).scan()
        holders = {os.path.dirname(below).rstrip("/") for below in tree if below}
        yield from (
            (Path(source + below), origin + below) for below in sorted(tree.keys() - holders)
        )


def put_back(source: Path, path: str, item: PathItem | None, store: Path) -> None:
    """Raises FileExistsError if something else is there now."""
    there = versions.read(path)
    if item is None or item.kind == versions.OTHER:
        raise OSError(errno.EINVAL, f"it has to be moved by hand, from {source}")
    if there is None:
        for folder in reversed(list(lineage(os.path.dirname(path)))):
            if not disk.kind(folder):
                versions.put(folder, PathItem(FOLDER))
        versions.put(path, item)
    elif there.version != item.version:
        raise FileExistsError
    discard(source, store)


def discard(source: Path, store: Path) -> None:
    versions.put(str(source), None)
    with logged(OSError):  # the first folder that still holds something ends it
        for folder in source.parents:
            if folder == store:
                break
            folder.rmdir()


def _origin(label: str, refusals: list[tuple[str, str]], place: Place) -> str:
    """Only the audit log has the path. Without it, the name is taken to be the project's own."""
    if not (parts := _NAME.fullmatch(label)):
        return join(place.root, label)
    moved = time.mktime(time.strptime(parts[1], "%Y%m%d-%H%M%S"))
    named = [each for each in refusals if os.path.basename(each[1])[:_KEPT_OF_A_NAME] == parts[2]]
    then = [each for each in named if timestamp(moved) <= each[0] <= timestamp(moved + 2)]
    # In another time zone the label's time misleads, and only an unambiguous name will do.
    paths = {subject for _, subject in then or named}
    path = paths.pop() if len(paths) == 1 else join(place.root, parts[2])
    path = place.home + path[1:] if inside(path, "~") else path
    return re.sub(r"(/config(?:\.worktree)?)\.changed\Z", r"\1", path)
