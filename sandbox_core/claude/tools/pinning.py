"""Pins the path of each file tool's call before it is judged. `writes.pins` says why."""

from __future__ import annotations

import errno
import threading
import time
import unicodedata
from functools import partial

from sandbox_core.broker.lock import brokers_paused
from sandbox_core.claude.protocol import ToolCall
from sandbox_core.claude.tools.file_tools import PATH_KEYS
from sandbox_core.fs import disk
from sandbox_core.fs.links import UNSEEN, link_target, resolve
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import fold, tilde
from sandbox_core.writes.held.store import HeldStore
from sandbox_core.writes.pins import Pin, PinFile

_MAX_CALLS = 256  # This is far more than run at once, and each holds a descriptor.
_MAX_ROUTES = 64


class PinnedCalls:
    """The calls of one session that hold a pin. Thread-safe."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._lock = threading.Lock()
        self._pins: dict[tuple[str, str], PinFile] = {}  # by agent and call id, oldest first

    def pin(self, call: ToolCall, action: str, path: str, files: FileRules) -> Decision | None:
        """Pin `path` until the call ends. Returns a refusal if no pin could keep it safe."""
        self.release(call)
        transcript = disk.status(call.transcript) if call.transcript else None
        size = transcript.st_size if transcript else 0
        subject = tilde(path, files.home)
        # Under the brokers' lock, no link is on its way that was judged before the pin.
        with brokers_paused(HeldStore(self._place).turn, shared=True):
            try:
                routes = [_Routes(spelling, files) for spelling in _spellings(path)]
            except OSError:
                return Decision(False, action, subject, UNSEEN)
            names = [fold(name) for each in routes for name in each.names]
            # Grep and Glob walk a whole tree, in which they could meet a link at any name.
            trees = [] if call.tool in PATH_KEYS else [fold(e) for r in routes for e in r.ends]
            pin = Pin(names, trees, call.id, call.transcript, size, time.time())
            file = PinFile(self._place.folders, pin)
        with self._lock:
            self._pins[call.agent, call.id] = file
            if len(self._pins) > _MAX_CALLS:
                self._pins.pop(next(iter(self._pins))).release()
        judge = files.read if action == "read" else files.write
        for real, *others in (each.ends for each in routes):
            if not all(judge(other).allowed for other in others):
                reason = "it would lead to a protected place if a job removed a link on its way"
                return Decision(False, action, subject, reason, fixes=(f"Name it as {real}.",))
        return None

    def release(self, call: ToolCall) -> bool:
        """End the pin of a call. Returns whether it had one that held until now."""
        with self._lock:
            file = self._pins.pop((call.agent, call.id), None)
        return file is not None and file.release()

    def before_call(self, agent: str) -> None:
        """Drop the pins of calls that have ended. The judges already pass over those."""
        with self._lock:
            for key, file in [*self._pins.items()]:
                if file.has_ended():
                    self._pins.pop(key).release()
                elif key[0] == agent:
                    file.note_later_call()

    def release_all(self, agent: str | None = None) -> None:
        """End the pins of an agent whose turn is over, or else those of every agent."""
        with self._lock:
            for key in [key for key in self._pins if agent in (None, key[0])]:
                self._pins.pop(key).release()


class _Routes:
    """Every way that a path can take. Raises OSError if part of one cannot be seen.

    There is more than one if it passes through a link in a writable folder, since the broker
    removes a link without asking. `ends` has where each leads, beginning with today's.
    """

    def __init__(self, path: str, files: FileRules) -> None:
        self.names: set[str] = set()
        self.ends: list[str] = []
        cases: list[frozenset[str]] = [frozenset()]
        for removed in cases:
            route = resolve(path, partial(_target, removed), stop=self.names.add)
            self.ends.append(route.path)
            removable = (link for link in route.links if files.access(link) == "write")
            cases += {removed | {link} for link in removable} - {*cases}
            if len(cases) > _MAX_ROUTES:
                raise PinfoldError("refused a path with so many links. Name it by its real path.")


def _spellings(path: str) -> set[str]:
    """Claude Code may open the composed spelling in place of the given one."""
    return {path, unicodedata.normalize("NFC", path)}


def _target(removed: frozenset[str], path: str) -> str | None:
    """As `link_target`, but a name that cannot be seen is an error, since it may be a link."""
    if path in removed:
        return None
    return link_target(path, unless=(errno.EACCES, errno.ENAMETOOLONG))
