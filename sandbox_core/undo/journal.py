"""Notes what each path was before a call changes it, and keeps the content that would be lost.

The broker imports this as it starts, so it is plain classes. `undo/sealing.py` reads it.

A journal is a run of lines, each of three fields that end in NUL: `TAG NUMBERS`, a path, a text.

    call                   the text describes the call
    root                   a folder that the call could write
    before N TIME STATE    entry N begins. The text is a link's target
    after N STATE          the call has left it so. The text is a link's target, or a digest
    again N                the call is changing it again
    lost N                 its content could not be kept, and the text says why
    skipped, gone          a folder that is not recorded was written, or removed
"""

from __future__ import annotations

import binascii
import errno
import fcntl
import os
import stat
import time

from sandbox_core.host.linux.files import clone, status

# These folders of a store hold the journals, the kept content, and unused copies.
OPEN, FILES, SPARE = "open", "files", "spare"
# A file's *fate* is what is about to happen to it. At NAME, only its name or mode changes, so its
# content need not be kept.
NAME, WRITE, REMOVE = 0, 1, 2
# These are the reasons why content could not be kept.
TOO_LARGE, FULL, NO_SPACE, UNREADABLE = "size", "full", "space", "unreadable"
MAX_COPY = 256 << 20  # No larger file is copied, since the command waits meanwhile.
MAX_DIGESTED = SPARED_FROM = 1 << 20
BLOCK = 4096
AFTER = ".after"  # This ends the name of the copy of git's index as the call left it.

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_F_SETSIG, _F_SETLEASE, _SIGURG = 10, 1024, 23
_BETWEEN_LOOKS = 8 << 20  # The disk's free space is checked again after this many bytes.
_QUIET_NS = 1_000_000_000

Identity = tuple[int, int]


def state_of(found: os.stat_result | None) -> str:
    if found is None:
        return "0 0 0 0 0"
    return f"{found.st_mode} {found.st_size} {found.st_mtime_ns} {found.st_ino} {found.st_ctime_ns}"


def is_index(path: str) -> bool:
    """Whether it is git's index, which is also kept as the call left it.

    That shows whether a later change was only an editor's refresh.
    """
    return path.endswith("/index") and ".git/" in path


def spare_name(inode: int, changed: int, size: int) -> str:
    return f"{inode}-{changed}.{size}"


def digest_of(fd: int) -> str:
    """A quick checksum. A command that forged one would only have its own change undone."""
    return f"{binascii.crc32(os.pread(fd, MAX_DIGESTED, 0)):08x}"


def room(folder: int | str) -> int:
    """How many bytes may still be kept before the disk counts as nearly full."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize - min(1 << 30, disk.f_blocks * disk.f_frsize // 20)


def has_writer(fd: int) -> bool | None:
    """Whether any process has the file open for writing. None if the kernel will not say."""
    try:
        fcntl.fcntl(fd, _F_SETSIG, _SIGURG)  # an open meanwhile would send SIGIO, which kills
        fcntl.fcntl(fd, _F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, _F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return False


def copy_to(source: int, name: str, folder: int | None = None, draft: str = "") -> None:
    """Copies the open file `source` to `name`, which appears whole or not at all."""
    draft = draft or f"{name}.draft"
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    target = os.open(draft, flags, 0o600, dir_fd=folder)
    try:
        os.fchmod(target, 0o600)  # the broker has its caller's umask
        clone(source, target)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)  # noqa: TID251
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise
    finally:
        os.close(target)


def open_to_read(folder: int, name: str) -> int:
    """Open a file for reading. A command must not find its access time changed by that."""
    try:
        return os.open(name, _READ | getattr(os, "O_NOATIME", 0), dir_fd=folder)
    except PermissionError:  # Only the file's owner may ask for that.
        return os.open(name, _READ, dir_fd=folder)


class Journal:
    """Writes one call's journal, and keeps the content that the call is about to destroy.

    The file is locked while it may grow. An undo, which holds the brokers' lock, may take it away.
    Each `folder` is a handle outside any view, since no link can be made across mounts.
    """

    def __init__(self, store: int, call: str, roots: list[str], limit: int) -> None:
        """`call` is the start of its name, a space, and its description."""
        prefix, _, description = call.partition(" ")
        self.name = f"{prefix}-{time.time_ns():016x}"
        self.seen: dict[str, int] = {}  # each path's latest entry
        self.unsettled: dict[str, int] = {}  # The paths whose entries have no `after` line yet.
        self._store, self._limit = store, limit
        self._count = self._kept = self._room = 0
        self._settled: dict[int, tuple[str, str]] = {}
        # For each file whose content has not been kept yet, its entries and their sizes.
        self._waiting: dict[Identity, list[tuple[int, int]]] = {}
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

    def is_taken(self) -> bool:
        """Whether an undo has sealed this journal, so that further changes need another."""
        return not os.fstat(self._fd).st_nlink

    def needs_a_look(self, path: str, fate: int) -> bool:
        """Whether `touch` would do anything. If not, the caller need not open the folder."""
        return path not in self.unsettled or bool(fate and self._waiting)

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
        self.unsettled[path] = number
        if fate and found and (waiting := self._waiting.pop((found.st_dev, found.st_ino), None)):
            for number, size in waiting:
                if size == found.st_size and (why := self._keep(folder, name, number, found, fate)):
                    self.write(f"lost {number}", "", why)
                fate = WRITE  # Only one entry may keep the file itself. Any others get copies.

    def unshare(self, folder: int, name: str, path: str) -> None:
        """Drops the kept link to a file whose removal has failed, since it may yet be written."""
        if found := status(folder, name):
            number = self.seen.get(path, -1)
            kept = status(self._files, str(number))
            if kept and os.path.samestat(kept, found):
                os.unlink(str(number), dir_fd=self._files)
                self._waiting[found.st_dev, found.st_ino] = [(number, found.st_size)]

    def settle(self, folder: int, name: str, path: str) -> bool:
        """Note how the call has left `path`, so that a later change is known to be another's.

        False if the call may not have finished with it.
        """
        found, text = status(folder, name) if name else None, ""
        if found and stat.S_ISLNK(found.st_mode):
            text = os.readlink(name, dir_fd=folder)
        elif found and stat.S_ISREG(found.st_mode):
            fd = open_to_read(folder, name)
            try:
                if has_writer(fd) is not False:
                    return False
                found = os.fstat(fd)
                if found.st_nlink > 1:  # it may yet be written through another name
                    return False
                if found.st_size <= MAX_DIGESTED:
                    text = digest_of(fd)
                elif time.time_ns() - found.st_ctime_ns < _QUIET_NS:  # its times may yet be set
                    return False
                if is_index(path):
                    copy_to(fd, f"{self.unsettled[path]}{AFTER}", self._files)
            finally:
                os.close(fd)
        number, state = self.unsettled.pop(path), state_of(found)
        self.write(f"after {number} {state}", "", text)
        self._settled[number] = state, text
        return True

    def heartbeat(self) -> None:
        """Touches the journal. After a kill, a newer file is taken for the user's own edit."""
        os.utime(self._fd)

    def close(self) -> None:
        os.close(self._files)
        os.close(self._fd)

    def _begin(self, folder: int, name: str, path: str, found: os.stat_result | None) -> int:
        number, self._count = self._count, self._count + 1
        kind = stat.S_IFMT(found.st_mode) if found else 0
        target = os.readlink(name, dir_fd=folder) if kind == stat.S_IFLNK else ""
        self.write(f"before {number} {time.time_ns()} {state_of(found)}", path, target)
        self.seen[path] = number
        if found and kind == stat.S_IFREG:
            identity = found.st_dev, found.st_ino
            self._waiting.setdefault(identity, []).append((number, found.st_size))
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

    def _keep(self, folder: int, name: str, number: int, found: os.stat_result, fate: int) -> str:
        """Keeps a file's content, by a link if that is safe. Returns why not, if it could not."""
        if why := self._make_room(found.st_size):
            return why
        try:
            fd = open_to_read(folder, name)
        except PermissionError:
            return "" if fate == REMOVE and self._link(folder, name, number, found) else UNREADABLE
        try:
            # Whoever can still write the file could change what is kept under a second name.
            if (
                fate == REMOVE
                and has_writer(fd) is False
                and self._link(folder, name, number, found)
            ):
                return ""
            if found.st_size > MAX_COPY:
                return TOO_LARGE
            if not (found.st_size >= SPARED_FROM and self._take_spare(number, found)):
                copy_to(fd, str(number), self._files)
        except OSError as error:
            return NO_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT) else UNREADABLE
        finally:
            os.close(fd)
        return ""

    def _make_room(self, size: int) -> str:
        """Counts `size` against the limits. Returns why there is no room, if there is none."""
        cost = size + BLOCK
        if size > self._limit:
            return TOO_LARGE
        if self._kept + cost > self._limit:
            return FULL
        if cost > self._room:
            self._room = min(room(self._files), cost + _BETWEEN_LOOKS)
            if cost > self._room:
                return NO_SPACE
        self._kept, self._room = self._kept + cost, self._room - cost
        return ""

    def _link(self, folder: int, name: str, number: int, found: os.stat_result) -> bool:
        if found.st_nlink > 1:
            return False
        try:
            os.link(
                name, str(number), src_dir_fd=folder, dst_dir_fd=self._files, follow_symlinks=False
            )
        except OSError:  # the store is on another file system, or the file is another user's
            return False
        return True

    def _take_spare(self, number: int, found: os.stat_result) -> bool:
        """Reuses an earlier call's copy, since each query opens a database for writing."""
        spare = f"{SPARE}/{spare_name(found.st_ino, found.st_ctime_ns, found.st_size)}"
        try:
            os.rename(spare, str(number), src_dir_fd=self._store, dst_dir_fd=self._files)  # noqa: TID251
        except FileNotFoundError:
            return False
        return True
