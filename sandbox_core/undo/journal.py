"""Notes what each path was before a call changes it. `keeping` keeps the content.

The broker imports this as it starts, so it is plain classes. `undo/sealing.py` reads it.

A journal is a run of lines, each of three fields that end in NUL: `TAG NUMBERS`, a path, a text.

    call                   the text describes the call
    root                   a folder that the call could write
    before N TIME STATE    entry N begins. The text is a link's target
    after N STATE          the call has left it so. The text is a link's target, or a digest
    again N                the call is changing it again
    lost N                 its content could not be kept, and the text says why
    prefix N               the call appends to it. The text is a checksum of what it had
    whole N M              the folder of entry N was renamed to that of M, with all that it held
    held                   a change to the path may have been held
    skipped, gone          commands' own files in a generated folder were changed, or all removed
"""

from __future__ import annotations

import binascii
import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable

from sandbox_core.host.linux.files import status
from sandbox_core.undo.keeping import (
    ATTRIBUTES,
    NAME,
    ContentKeeper,
    copy_to,
    has_writer,
    open_to_read,
    write_attributes,
)

OPEN, FILES = "open", "files"  # These folders of a store hold the journals and the kept content.
MAX_DIGESTED = 1 << 20
AFTER = ".after"  # This ends the name of the copy of an index or a text, as the call left it.
_QUIET_NS = 1_000_000_000


def state_of(found: os.stat_result | None) -> str:
    if found is None:
        return "0 0 0 0 0"
    return f"{found.st_mode} {found.st_size} {found.st_mtime_ns} {found.st_ino} {found.st_ctime_ns}"


def is_index(path: str) -> bool:
    """Whether it is git's index, which is also kept as the call left it.

    That shows whether a later change was only an editor's refresh.
    """
    return path.endswith("/index") and ".git/" in path


def checksum(data: bytes) -> str:
    """A quick checksum. It can be forged, so no kept content is dropped on its word alone."""
    return f"{binascii.crc32(data):08x}"


def digest_of(fd: int) -> str:
    return checksum(os.pread(fd, MAX_DIGESTED, 0))


class Journal:
    """Writes one call's journal, and has its `content` keep what the call is about to destroy.

    The file is locked while it may grow. An undo, which holds the brokers' lock, may take it away.
    Each `folder` is a handle outside any view, since no link can be made across mounts.
    """

    def __init__(
        self,
        store: int,
        call: str,
        roots: list[str],
        limit: int,
        save_attributes: Callable[[int, int], None] = write_attributes,
    ) -> None:
        """`call` is the start of its name, a space, and its description.

        Its large copies may take `limit` bytes in all.
        """
        prefix, _, description = call.partition(" ")
        self.name = f"{prefix}-{time.time_ns():016x}"
        self.seen: dict[str, int] = {}  # This has each path's latest entry.
        # The paths whose entries have no `after` line yet, oldest first, each with its entry and
        # the time since which it has waited.
        self.unsettled: dict[str, tuple[int, float]] = {}
        self._count = 0
        self._settled: dict[int, tuple[str, str]] = {}
        files = f"{FILES}/{self.name}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        self._fd = os.open(f"{OPEN}/{self.name}", flags, 0o600, dir_fd=store)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            os.fchmod(self._fd, 0o600)
            self.write("call", "", description)
            for root in roots:
                self.write("root", root)
            os.mkdir(files, dir_fd=store)
            os.chmod(files, 0o700, dir_fd=store)
            self._files = os.open(files, os.O_RDONLY, dir_fd=store)
        except OSError:
            os.close(self._fd)
            os.unlink(f"{OPEN}/{self.name}", dir_fd=store)
            raise
        self.content = ContentKeeper(self._files, limit, self.write, save_attributes)

    def is_taken(self) -> bool:
        """Whether an undo has sealed this journal, so that further changes need another."""
        return not os.fstat(self._fd).st_nlink

    def needs_a_look(self, path: str, fate: int) -> bool:
        """Whether `touch` would do anything. If not, the caller need not open the folder."""
        return (
            path not in self.unsettled or fate == ATTRIBUTES or bool(fate and self.content.waiting)
        )

    def write(self, head: str, path: str, text: str = "") -> None:
        line = f"{head}\0{path}\0{text}\0".encode("utf-8", "surrogateescape")
        if os.write(self._fd, line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def absent(self, path: str) -> None:
        """Notes that `path` does not exist, before the call creates it."""
        self.touch(-1, "", path, NAME)

    def touch(self, folder: int, name: str, path: str, fate: int) -> None:
        """Notes what `path`, which is `name` in `folder`, is before the call changes it."""
        found = status(folder, name) if name else None
        number = self.seen.get(path)
        if number is not None and path not in self.unsettled:
            if self._is_as_left(number, folder, name, found):
                self.write(f"again {number}", "")
            else:  # Someone else has changed it since, so a new entry keeps their version too.
                number = None
        if number is None:
            number = self._begin(folder, name, path, found)
        self.unsettled.setdefault(path, (number, time.monotonic()))
        if found and fate:
            self.content.keep(folder, name, number, found, fate)

    def recall(
        self, path: str, when: int, state: tuple[int, ...], text: str, keep: Callable[[int], str]
    ) -> None:
        """Notes the `state` that `path` had at `when`, though the call has changed it already.

        `keep` takes the entry's number, keeps its content, and returns why it could not.
        """
        number, self._count = self._count, self._count + 1
        lost = keep(number)
        self.write(f"before {number} {when} {' '.join(map(str, state))}", path, text)
        if lost:
            self.write(f"lost {number}", "", lost)

    def postpone(self, path: str) -> None:
        """Sends an unsettled path to the end of the line."""
        self.unsettled[path] = self.unsettled.pop(path)[0], time.monotonic()

    def forget(self, path: str) -> None:
        """Has the next change to `path` begin a new entry."""
        self.unsettled.pop(path, None)
        self._settled.pop(self.seen.pop(path), None)

    def settle(self, folder: int, name: str, path: str, at_once: bool = False) -> bool:
        """Note how the call has left `path`, so that a later change is known to be another's.

        False if the call may not have finished with it, unless it has to be noted `at_once`.
        """
        found, text = status(folder, name) if name else None, ""
        if found and stat.S_ISLNK(found.st_mode):
            text = os.readlink(name, dir_fd=folder)
        elif found and stat.S_ISREG(found.st_mode):
            fd = open_to_read(folder, name)
            try:
                if not (at_once or _is_finished(fd)):
                    return False
                found = os.fstat(fd)
                if found.st_size <= MAX_DIGESTED:
                    text = digest_of(fd)
                if is_index(path):
                    copy_to(fd, f"{self.unsettled[path][0]}{AFTER}", self._files)
            finally:
                os.close(fd)
        number, state = self.unsettled.pop(path)[0], state_of(found)
        self.write(f"after {number} {state}", "", text)
        self._settled[number] = state, text
        return True

    def heartbeat(self, when: int = 0) -> None:
        """Touches the journal. After a kill, a newer file is taken for the user's own edit."""
        os.utime(self._fd, ns=(when or time.time_ns(),) * 2)

    def close(self) -> None:
        os.close(self._files)
        os.close(self._fd)

    def _begin(self, folder: int, name: str, path: str, found: os.stat_result | None) -> int:
        number, self._count = self._count, self._count + 1
        kind = stat.S_IFMT(found.st_mode) if found else 0
        target = os.readlink(name, dir_fd=folder) if kind == stat.S_IFLNK else ""
        self.write(f"before {number} {time.time_ns()} {state_of(found)}", path, target)
        self.seen[path] = number
        if found:
            self.content.watch(number, found)
        return number

    def _is_as_left(self, number: int, folder: int, name: str, now: os.stat_result | None) -> bool:
        state, text = self._settled.pop(number, ("", ""))
        if state == state_of(now):
            return True
        if now is None or not state.startswith(f"{now.st_mode} "):
            return False
        if not stat.S_ISREG(now.st_mode):
            return not stat.S_ISLNK(now.st_mode) or os.readlink(name, dir_fd=folder) == text
        if not (text and state.startswith(f"{now.st_mode} {now.st_size} ")):
            return False
        fd = open_to_read(folder, name)
        try:
            return digest_of(fd) == text
        finally:
            os.close(fd)


def _is_finished(fd: int) -> bool:
    """Whether the call that has changed this file seems to be done with it."""
    if has_writer(fd) is not False:
        return False
    found = os.fstat(fd)
    if found.st_nlink > 1:  # It may yet be written through another name.
        return False
    # Without a digest, the setting of its times would pass for someone else's change.
    return found.st_size <= MAX_DIGESTED or time.time_ns() - found.st_ctime_ns >= _QUIET_NS
