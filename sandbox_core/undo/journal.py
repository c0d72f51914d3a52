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

OPEN, FILES, SPARE = "open", "files", "spare"  # in a store: journals, content, and unused copies
NAME, WRITE, REMOVE = 0, 1, 2  # what is about to happen to a file: its content stays only at NAME
TOO_LARGE, FULL, NO_SPACE, UNREADABLE = "size", "full", "space", "unreadable"
MAX_COPY = 256 << 20  # the call waits for a copy
MAX_DIGESTED = SPARED_FROM = 1 << 20
BLOCK = 4096
AFTER = ".after"  # ends the name of an index as it was left

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_F_SETSIG, _F_SETLEASE, _SIGURG, _FICLONE = 10, 1024, 23, 0x40049409
_BETWEEN_LOOKS = 8 << 20  # at the disk's free space
_QUIET_NS = 1_000_000_000

Identity = tuple[int, int]


def state_of(found: os.stat_result | None) -> str:
    if found is None:
        return "0 0 0 0 0"
    return f"{found.st_mode} {found.st_size} {found.st_mtime_ns} {found.st_ino} {found.st_ctime_ns}"


def is_index(path: str) -> bool:
    """git's, which is also kept as the call left it: an editor's refresh is no change."""
    return path.endswith("/index") and ".git/" in path


def spare_name(inode: int, changed: int, size: int) -> str:
    return f"{inode}-{changed}.{size}"


def digest_of(fd: int) -> str:
    """It tells accidents apart. A command that forged one would only have its own change undone."""
    return f"{binascii.crc32(os.pread(fd, MAX_DIGESTED, 0)):08x}"


def room(folder: int | str) -> int:
    """What may still be kept, before the disk counts as nearly full."""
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
    """`name` appears whole, or not at all."""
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


def clone(source: int, target: int) -> None:
    """Give the empty `target` the content of `source`."""
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:  # Most file systems cannot share blocks.
        pour(source, target)


def pour(source: int, target: int) -> None:
    """All of `source`, wherever its position is."""
    at = 0
    while count := os.sendfile(target, source, at, 1 << 24):
        at += count


def status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


class Journal:
    """It is locked while it may grow. Whoever has the brokers' turn may take it away.

    Each `folder` is a handle outside any view, since no link can be made across mounts.
    """

    def __init__(self, store: int, call: str, roots: list[str], limit: int) -> None:
        """`call` is the start of its name, a space, and its description."""
        prefix, _, description = call.partition(" ")
        self.name = f"{prefix}-{time.time_ns():016x}"
        self.seen: dict[str, int] = {}  # each path's latest entry
        self.unsettled: dict[str, int] = {}  # those with no `after`
        self._store, self._limit = store, limit
        self._count = self._kept = self._room = 0
        self._settled: dict[int, tuple[str, str]] = {}
        self._waiting: dict[Identity, list[tuple[int, int]]] = {}  # entries and sizes, uncopied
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
        return not os.fstat(self._fd).st_nlink

    def needs_a_look(self, path: str, fate: int) -> bool:
        """If not, `touch` would do nothing."""
        return path not in self.unsettled or bool(fate and self._waiting)

    def write(self, head: str, path: str, text: str = "") -> None:
        line = f"{head}\0{path}\0{text}\0".encode("utf-8", "surrogateescape")
        if os.write(self._fd, line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def absent(self, path: str) -> None:
        """Before a name that is free is taken."""
        self.touch(-1, "", path, NAME)

    def touch(self, folder: int, name: str, path: str, fate: int) -> None:
        """Before `path`, which is `name` in `folder`, is changed."""
        found = status(folder, name) if name else None
        number = self.seen.get(path)
        if number is not None and path not in self.unsettled:
            if self._is_as_left(number, folder, name, found):
                self.write(f"again {number}", "")
            else:  # someone else has changed it, and theirs is kept too
                number = None
        if number is None:
            number = self._begin(folder, name, path, found)
        self.unsettled[path] = number
        if fate and found and (waiting := self._waiting.pop((found.st_dev, found.st_ino), None)):
            for number, size in waiting:
                if size == found.st_size and (why := self._keep(folder, name, number, found, fate)):
                    self.write(f"lost {number}", "", why)
                fate = WRITE  # one link is enough

    def unshare(self, folder: int, name: str, path: str) -> None:
        """After a removal that failed: what is kept must not be a name of a file in use."""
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
            fd = os.open(name, _READ, dir_fd=folder)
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

    def beat(self) -> None:
        """After a kill, a file that is newer than its journal is taken for the user's."""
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
        fd = os.open(name, _READ, dir_fd=folder)
        try:
            return digest_of(fd) == text
        finally:
            os.close(fd)

    def _keep(self, folder: int, name: str, number: int, found: os.stat_result, fate: int) -> str:
        """Returns why it could not."""
        if why := self._make_room(found.st_size):
            return why
        try:
            fd = os.open(name, _READ, dir_fd=folder)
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
        """A database is opened for writing by every query, and need be copied only once."""
        spare = f"{SPARE}/{spare_name(found.st_ino, found.st_ctime_ns, found.st_size)}"
        try:
            os.rename(spare, str(number), src_dir_fd=self._store, dst_dir_fd=self._files)  # noqa: TID251
        except FileNotFoundError:
            return False
        return True
