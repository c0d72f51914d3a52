"""Keeps a file tool's path leading where it led when the gate judged it.

Read, Write and their kin run in Claude Code's process, outside the sandbox, and open their path
some time after the gate has answered. A job that put a link on the way meanwhile would lead them
anywhere. So the gate *pins* each name on the way, and the judge lets no link arrive at a pinned
name until the call has ended.

A pin is a file in a folder that all of the user's sessions share. It counts while the supervisor
that made it holds a lock on it, so a crash leaves none in force.
"""

from __future__ import annotations

import fcntl
import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sandbox_core.fs import nofollow
from sandbox_core.host.folders import Folders
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import fold, inside
from sandbox_core.writes.terms import Refusal

# A call takes milliseconds unless it waits for the user, and its result reaches the transcript a
# moment later. The broker serves nobody while the judge waits, so this has to stay short.
_WAIT_SECONDS = 3
_LONGEST_CALL_SECONDS = 2  # assumed only where no transcript can tell, and less than that wait
_POLL_SECONDS = 0.01
_MOVED_ON = b"\n"
_RULE = Origin(Scope.BUILTIN, "a file tool's path leads where it led when it was checked")


class Pin(NamedTuple):
    """The names that one call relies on. They are folded, as a volume may ignore case."""

    names: list[str]
    trees: list[str]  # A search relies on every name below these.
    call_id: str
    transcript: str
    transcript_size: int  # The call's result will come after this offset.
    began: float

    def is_disturbed_by(self, path: str, source_folder: str) -> bool:
        """Whether a link would come to a pinned name, if a link or a folder were put at `path`."""
        folded = fold(path)
        if any(inside(folded, tree) or inside(tree, folded) for tree in self.trees):
            return True
        if not source_folder:
            # Claude Code writes to NAME.tmp.SUFFIX, and then renames that.
            return any(folded == name or folded.startswith(f"{name}.tmp.") for name in self.names)
        below = [name[len(folded) :] for name in self.names if name.startswith(f"{folded}/")]
        return any(_may_hold_link(source_folder, way) for way in below)

    def has_ended(self, agent_moved_on: bool) -> bool:
        """Whether the call is over. One that fails or is declined gets a result like any other."""
        try:
            return result_of(self.call_id, self.transcript, self.transcript_size) is not None
        except FileNotFoundError:
            # A session can run without a transcript. A later call alone proves nothing, since an
            # agent's reading calls run side by side.
            return agent_moved_on and time.time() - self.began > _LONGEST_CALL_SECONDS


def result_of(call_id: str, transcript: str, offset: int) -> dict[str, Any] | None:
    """The block with a call's result, if the transcript has it after `offset`. Raises OSError.

    It gains the `timestamp` of its line. Each line is parsed, since the model can put any text and
    any key in a call's input.
    """
    with open(transcript, "rb") as lines:
        lines.seek(offset)
        for line in (line for line in lines if call_id.encode() in line):
            # It may be another kind of line, or only half written.
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                fields = json.loads(line)
                for block in fields["message"]["content"]:
                    if block["type"] == "tool_result" and block["tool_use_id"] == call_id:
                        return {**block, "timestamp": fields.get("timestamp")}
    return None


class PinFile:
    """A pin that this process has put in force, until `release`."""

    def __init__(self, folders: Folders, pin: Pin) -> None:
        self._pin, self._agent_moved_on = pin, False
        self._path = _folder(folders) / os.urandom(8).hex()
        if not self._path.parent.is_dir():
            folders.make_private(self._path.parent)
        self._file = open(self._path, "xb")  # noqa: SIM115  `release` closes it.
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._append(json.dumps(pin).encode())

    def has_ended(self) -> bool:
        return self._pin.has_ended(self._agent_moved_on)

    def note_later_call(self) -> None:
        """Record, for every session's judge, that the same agent has begun another call."""
        if not self._agent_moved_on:
            self._agent_moved_on = True
            self._append(_MOVED_ON)

    def release(self) -> bool:
        """End the pin. Returns False if a judge had broken it, as it may that of a search."""
        with self._file:
            try:
                self._path.unlink()
            except FileNotFoundError:
                return False
        return True

    def _append(self, data: bytes) -> None:
        """Write all of `data` or raise, since the judges pass over a pin that is cut short."""
        self._file.write(data)
        self._file.flush()


def make_way(folders: Folders, path: str, source_folder: str = "") -> None:
    """Wait until a link, or else `source_folder`, may be put at `path`. Raises Refusal.

    A search that is still running then loses its pin instead, and its result is withheld. It
    relies on a whole tree, so refusing would break any install that ran beside it.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while disturbed := dict(_in_force(folders, lambda p: p.is_disturbed_by(path, source_folder))):
        if time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        elif all(pin.trees for pin in disturbed.values()):
            for file in disturbed:
                with suppress(FileNotFoundError):
                    os.unlink(file)
        else:
            reason = "it would put a link on the path of a Read, Edit or Write that has not ended"
            fix = "Run it again when that call has its result."
            raise Refusal("make", path, reason, fix, rule=_RULE)


def let_calls_finish(folders: Folders, folder: str) -> None:
    """Wait a while for the calls whose path passes through a folder that is about to move.

    Claude Code writes through a descriptor on the folder, which could carry the file to a
    protected name. A call that outlasts the wait is waiting for the user, and has opened nothing.
    """
    deadline, folded = time.monotonic() + _WAIT_SECONDS, fold(folder)
    while time.monotonic() < deadline and any(_in_force(folders, lambda p: folded in p.names)):
        time.sleep(_POLL_SECONDS)


def _in_force(folders: Folders, matters: Callable[[Pin], bool]) -> Iterator[tuple[str, Pin]]:
    """Each pin that matters and whose call has not ended, with its file."""
    try:
        files = [entry.path for entry in os.scandir(_folder(folders))]
    except FileNotFoundError:
        return
    for file in files:
        # A pin that is half written needs no heed, since its call has yet to be judged.
        with suppress(FileNotFoundError, json.JSONDecodeError):
            text = _text_in_force(file)
            pin = Pin(*json.loads(text))
            if matters(pin) and not pin.has_ended(_MOVED_ON in text):
                yield file, pin


def _text_in_force(file: str) -> bytes:
    """The text of a pin, or nothing if its supervisor has ended. Such a pin is removed."""
    with open(file, "rb") as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return opened.read()
        if opened.read():  # An empty one is about to be locked.
            os.unlink(file)
    return b""


def _may_hold_link(folder: str, below: str) -> bool:
    """Whether there is a link at `below` in `folder`, in any spelling, or it cannot be told."""
    places = [folder]
    try:
        for name in below.split("/")[1:]:
            places = [f"{at}/{each}" for at in places for each in _names(at) if fold(each) == name]
        return any(stat.S_ISLNK(os.lstat(place).st_mode) for place in places)
    except OSError:
        return True


def _names(folder: str) -> list[str]:
    try:
        fd = nofollow.open_folder(folder)
    except NotADirectoryError:
        return []
    try:
        return os.listdir(fd)
    finally:
        os.close(fd)


def _folder(folders: Folders) -> Path:
    return folders.private / "pins"
