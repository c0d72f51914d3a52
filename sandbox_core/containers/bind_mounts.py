"""Tells of what differs in a bind mount, when a container first meets it."""

from __future__ import annotations

import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sandbox_core.confine.backend import ProcessTable
from sandbox_core.containers.files import GAVE_AWAY, OPENED_WAL
from sandbox_core.containers.root import FILES

_OWNERS = (
    "pinfold: a container gave a file in a bind mount another owner. Containers see that owner"
    " until their engine ends, and on the disk the file stays the user's. A database's folder needs"
    " a named volume, as in: -v data:/var/lib/postgresql/data"
)
_WAL = (
    "pinfold: a container opened a SQLite database in WAL mode in a bind mount. Containers and"
    " other programs cannot have it open at once: whichever comes second finds it locked, or fails"
    " with 'locking protocol'. Reach it through docker exec, or use PRAGMA journal_mode=DELETE."
)
_WATCHER = (
    "pinfold: a program in a container watches a bind mount by inotify, which shows it no edit from"
    " outside the containers. Have it poll, as with CHOKIDAR_USEPOLLING=1, WATCHPACK_POLLING=true"
    " or WATCHFILES_FORCE_POLLING=1."
)
_ROUND_SECONDS, _RARELY = 1, 30
_SERVED = re.compile(rb"(?m)^\d+ \d+ 0:(\d+) .* - fuse pinfold ")
_WATCHED = re.compile(rb"(?m)^inotify .* sdev:(\w+) ")


class BindMountNotes:
    """Gives each note once for a run of the engine. `table` has the containers' processes too."""

    def __init__(self, table: ProcessTable, tell: Callable[[str], object]) -> None:
        self._table, self._tell = table, tell
        self._ended = threading.Event()
        self._untold = {GAVE_AWAY: _OWNERS, OPENED_WAL: _WAL}

    def hear(self, output: bytes) -> None:
        """Take the end of what the file server has printed."""
        for line in [line for line in self._untold if line in output]:
            self._tell(self._untold.pop(line))

    def start(self, job: int) -> Callable[[], None]:
        """Look for a watcher among the job's processes. Returns the function that ends this."""
        threading.Thread(target=self._look, args=(job,), name="watchers", daemon=True).start()
        return self._ended.set

    def _look(self, job: int) -> None:
        """No request tells a FUSE server of a watch. Programs mostly set theirs as they start."""
        rounds = Counter[int]()
        while not self._ended.wait(_ROUND_SECONDS):
            pids = (member.pid for member in self._table.scan() if member.job == job)
            rounds = Counter({pid: rounds[pid] + 1 for pid in pids})
            due = (pid for pid, n in rounds.items() if n.bit_count() == 1 or not n % _RARELY)
            if any(map(_watches_a_bind_mount, due)):
                self._tell(_WATCHER)
                return


def _watches_a_bind_mount(pid: int) -> bool:
    with suppress(OSError):  # It has ended, or is one of pinfold's own.
        mounts = Path(f"/proc/{pid}/mountinfo").read_bytes()
        # Only the engine's own programs have that folder.
        if (served := _SERVED.search(mounts)) and os.fsencode(FILES) not in mounts:
            for file in Path(f"/proc/{pid}/fdinfo").iterdir():
                with suppress(FileNotFoundError):
                    if b"%x" % int(served[1]) in _WATCHED.findall(file.read_bytes()):
                        return True
    return False
