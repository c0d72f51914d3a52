"""Keeps the content that a call is about to destroy, in the cheapest way that no program can see.

| Before        | A small file                 | A large one                                    |
|---------------|------------------------------|------------------------------------------------|
| a removal     | is copied, so that it ends   | is linked, which takes no space                |
| a truncation  | is copied                    | is linked, and its name gets a new, empty file |
| an append     | is copied                    | has only a checksum noted (see `appends`)      |
| another write | is copied                    | is copied, up to a limit                       |

A reflink takes the place of a large copy where the file system has them. The broker imports this as
it starts, so it is plain classes.
"""

from __future__ import annotations

import binascii
import errno
import fcntl
import os
import stat
import sys
import time
from collections.abc import Callable

from sandbox_core.host.linux.files import (
    attribute_names,
    clone,
    packed_attributes,
    reflink_to,
    status,
)

SPARE = "spare"  # This folder of a store holds large copies that were not needed.
IS_FULL = "full"  # While a store has a file of this name, it takes no more large copies.
# A file's *fate* is what is about to happen to it. At NAME, only its name or mode changes, and at
# ATTRIBUTES only its extended attributes, so its content need not be kept.
NAME, ATTRIBUTES, WRITE, APPEND, TRUNCATE, REMOVE, REMOVE_FOLDER = range(7)
# These are the reasons why content could not be kept.
TOO_LARGE, FULL, NO_SPACE, UNREADABLE = "size", "full", "space", "unreadable"
NO_COPY = "uncopied"  # Without the broker, the copy from before the call had not been made.
MAX_COPY = 512 << 20  # No larger file is copied, since the command waits meanwhile.
SMALL, BLOCK = 1 << 20, 4096
# This ends the name of the file that has an entry's earlier attributes, if it had any.
SAVED_ATTRIBUTES = ".attributes"
LINKED = ".linked"  # This ends the name of a kept link until the removal has succeeded.

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_F_SETSIG, _F_SETLEASE, _SIGURG = 10, 1024, 23
_BETWEEN_LOOKS = 8 << 20  # The disk's free space is checked again after this many bytes.
# A larger file is not copied before an append, or before a truncation, if there is another way.
_COPIED_TO_APPEND, _COPIED_TO_TRUNCATE = 8 << 20, 64 << 20
_COPIED_REMOVALS = 200  # In each second, so many small files are copied where a link would do.
_SAMPLE = 1 << 16
_STORE = "../.."  # This leads from a journal's own folder to the top of the store.

Identity = tuple[int, int]


def spare_name(inode: int, changed: int, size: int) -> str:
    return f"{inode}-{changed}.{size}"


def prefix_digest(fd: int, length: int) -> str:
    """A checksum of both ends of a file's first `length` bytes."""
    size = min(length, _SAMPLE)
    return f"{binascii.crc32(os.pread(fd, size, 0) + os.pread(fd, size, length - size)):08x}"


def space_of(found: os.stat_result) -> int:
    """How many bytes a file takes, without its holes."""
    return min(found.st_size, found.st_blocks * 512)


def room(folder: int | str, share: float = 1) -> int:
    """How many bytes may be kept before the disk is nearly full, with a `share` of its reserve."""
    disk = os.statvfs(folder)
    reserve = min(1 << 30, disk.f_blocks * disk.f_frsize // 20)
    return disk.f_bavail * disk.f_frsize - int(reserve * share)


def has_writer(fd: int, or_reader: bool = False) -> bool | None:
    """Whether any process has the file open for writing. None if the kernel will not say."""
    if sys.platform != "linux":
        return None
    try:
        fcntl.fcntl(fd, _F_SETSIG, _SIGURG)  # An open meanwhile would send SIGIO, which kills.
        fcntl.fcntl(fd, _F_SETLEASE, fcntl.F_WRLCK if or_reader else fcntl.F_RDLCK)
        fcntl.fcntl(fd, _F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return False


def copy_to(source: int, name: str, folder: int | None = None, length: int | None = None) -> None:
    """Copies the open file `source`, or `length` bytes of it, to `name`: whole or not at all."""
    # On Linux, `clone` tries a reflink. macOS clones only to a new name.
    if sys.platform == "darwin" and share_blocks(source, name, folder, length):
        return
    draft = f"{name}.draft"
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    target = os.open(draft, flags, 0o600, dir_fd=folder)
    try:
        os.fchmod(target, 0o600)  # The broker has its caller's umask.
        clone(source, target, length)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)  # noqa: TID251
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise
    finally:
        os.close(target)


def share_blocks(
    source: int, name: str, folder: int | None = None, length: int | None = None
) -> bool:
    """As `copy_to`, but only by a reflink, which takes no time or space whatever the size."""
    draft = f"{name}.draft"
    if os.access(draft, os.F_OK, dir_fd=folder):  # A kill has left it.
        os.unlink(draft, dir_fd=folder)
    if not reflink_to(source, draft, folder):
        return False
    if length not in (None, os.lstat(draft, dir_fd=folder).st_size):
        os.unlink(draft, dir_fd=folder)
        return False
    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)  # noqa: TID251
    return True


def open_to_read(folder: int, name: str) -> int:
    """Open a file for reading. A command must not find its access time changed by that."""
    try:
        return os.open(name, _READ | getattr(os, "O_NOATIME", 0), dir_fd=folder)
    except PermissionError:  # Only the file's owner may ask for that.
        return os.open(name, _READ, dir_fd=folder)


def write_attributes(target: int, source: int) -> None:
    os.write(target, packed_attributes(source))


class ContentKeeper:
    """Keeps content for one journal's entries, in `files`, their open folder in the store.

    Each `folder` is a handle outside any view, since no link can be made across mounts.
    """

    def __init__(
        self,
        files: int,
        limit: int,
        write: Callable[[str, str, str], None],
        save_attributes: Callable[[int, int], None],
    ) -> None:
        """Its large copies may take `limit` bytes in all. `write` adds a line to the journal."""
        self._files, self._limit = files, limit
        self._write, self._save_attributes = write, save_attributes
        # For each file whose content has not been kept yet, its entries and their sizes.
        self.waiting: dict[Identity, list[tuple[int, int]]] = {}
        self._copied = self._room = 0
        self._second = self._removals = 0  # So many files were removed within this second.
        self._appended: set[int] = set()  # These entries have a checksum.
        self._logs: set[int] = set()  # These are the inodes of their files.
        self._lacking_attributes: set[int] = set()  # No attributes have been saved for these.
        # The entry that has linked the file which is about to go, and all that waited for the file.
        self._linked: tuple[int, Identity, list[tuple[int, int]]] | None = None

    def watch(self, number: int, found: os.stat_result) -> None:
        """Takes on a new entry, whose path has the status `found`."""
        if is_file := stat.S_ISREG(found.st_mode):
            identity = found.st_dev, found.st_ino
            self.waiting.setdefault(identity, []).append((number, found.st_size))
        if is_file or stat.S_ISDIR(found.st_mode):
            self._lacking_attributes.add(number)

    def keep(self, folder: int, name: str, number: int, found: os.stat_result, fate: int) -> None:
        """Keeps what `fate` would destroy."""
        if fate in (ATTRIBUTES, REMOVE_FOLDER):
            self._keep_attributes_of(folder, name, number, found, even_none=fate == ATTRIBUTES)
        elif fate == APPEND:
            self._before_append(folder, name, found)
        else:
            self._keep_for_all(folder, name, found, fate)

    @property
    def has_linked(self) -> bool:
        """Whether the last `keep` kept the file itself, which then must not be written."""
        return self._linked is not None

    def removed(self, succeeded: bool) -> None:
        """Confirms the link to a file that has gone, or drops it if the file may yet be written.

        A link keeps a file from ending, so its rename is what tells the file's watchers.
        """
        if self._linked:
            (number, identity, waiting), self._linked = self._linked, None
            link, files = f"{number}{LINKED}", self._files
            if succeeded:
                os.rename(link, str(number), src_dir_fd=files, dst_dir_fd=files)  # noqa: TID251
            else:
                self.waiting[identity] = waiting
                os.unlink(link, dir_fd=files)

    def _before_append(self, folder: int, name: str, found: os.stat_result) -> None:
        """Notes a checksum, by which undo can take the earlier content from the longer file.

        The descriptor could still truncate it, so a file that is quick to copy is copied too, once.
        """
        waiting = self.waiting.get((found.st_dev, found.st_ino), ())
        if not (fresh := [n for n, size in waiting if size == found.st_size]):
            return
        try:
            fd = open_to_read(folder, name)
        except PermissionError:
            self._keep_for_all(folder, name, found, WRITE)
            return
        try:
            for number in set(fresh) - self._appended:
                self._write(f"prefix {number}", "", prefix_digest(fd, found.st_size))
                self._keep_attributes(fd, number)
                self._appended.add(number)
        finally:
            os.close(fd)
        cost = space_of(found)
        is_first = found.st_ino not in self._logs
        self._logs.add(found.st_ino)
        if is_first and cost <= _COPIED_TO_APPEND and not self._why_no_copy(cost):
            self._keep_for_all(folder, name, found, WRITE)

    def _keep_for_all(self, folder: int, name: str, found: os.stat_result, fate: int) -> None:
        """Keeps a file's content for the entries that have waited for it to be destroyed."""
        identity = found.st_dev, found.st_ino
        if not (waiting := self.waiting.pop(identity, None)):
            return
        # What the last of those that were appended to keeps, begins with what the others had.
        grown = [n for n, size in waiting if n in self._appended and size < found.st_size]
        for number in [n for n, size in waiting if size == found.st_size] or grown[-1:]:
            # Only one entry may keep the file itself. Any others get copies.
            outcome = self._keep(folder, name, number, found, WRITE if self._linked else fate)
            if outcome == LINKED:
                self._linked = number, identity, waiting
            elif outcome:
                self._write(f"lost {number}", "", outcome)

    def _keep(self, folder: int, name: str, number: int, found: os.stat_result, fate: int) -> str:
        """Keeps a file's content, and returns LINKED, why it could not, or nothing for a copy."""
        try:
            fd = open_to_read(folder, name)
        except PermissionError:
            is_linked = fate == REMOVE and self._link(folder, name, number, found)
            return LINKED if is_linked else UNREADABLE
        try:
            cost = space_of(found)
            why = self._why_no_copy(cost)
            if cost > SMALL and fate != REMOVE and share_blocks(fd, str(number), self._files):
                why = ""
            elif self._is_better_linked(fd, found, fate, can_copy=not why) and self._link(
                folder, name, number, found
            ):
                return LINKED
            elif not why:
                if not (found.st_size >= SMALL and self._take_spare(number, found)):
                    copy_to(fd, str(number), self._files, found.st_size)
                self._copied += cost * (cost > SMALL)
                self._room -= cost + BLOCK
            self._keep_attributes(fd, number)
        except OSError as error:
            return NO_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT) else UNREADABLE
        finally:
            os.close(fd)
        return why

    def _is_better_linked(self, fd: int, found: os.stat_result, fate: int, can_copy: bool) -> bool:
        """Whether to keep the file itself. That takes no time or space, but a program can tell."""
        if fate == TRUNCATE:  # Whoever has it open would not see it emptied.
            is_wanted = not can_copy or space_of(found) > _COPIED_TO_TRUNCATE
            return is_wanted and has_writer(fd, or_reader=True) is False
        if fate != REMOVE:
            return False
        if self._second != (second := int(time.monotonic())):
            self._second, self._removals = second, 0
        self._removals += 1
        is_cheap = found.st_size <= SMALL and self._removals <= _COPIED_REMOVALS
        if can_copy and is_cheap and found.st_gid == os.getegid():
            return False
        return has_writer(fd) is False  # A writer could change what is kept.

    def _why_no_copy(self, cost: int) -> str:
        """Why `cost` bytes cannot be copied, if so. No limit but the disk's stops a small file."""
        if cost > MAX_COPY:
            return TOO_LARGE
        if cost > SMALL:
            if self._copied + cost > self._limit or status(self._files, f"{_STORE}/{IS_FULL}"):
                return FULL
            return NO_SPACE if cost > room(self._files) else ""
        if cost + BLOCK > self._room:
            self._room = min(room(self._files, share=1 / 16), _BETWEEN_LOOKS)
        return NO_SPACE if cost + BLOCK > self._room else ""

    def _link(self, folder: int, name: str, number: int, found: os.stat_result) -> bool:
        if found.st_nlink > 1:
            return False
        link = f"{number}{LINKED}"
        try:
            os.link(name, link, src_dir_fd=folder, dst_dir_fd=self._files, follow_symlinks=False)
        except OSError:  # The store is on another file system, or the file is another user's.
            return False
        return True

    def _keep_attributes_of(
        self, folder: int, name: str, number: int, found: os.stat_result, even_none: bool
    ) -> None:
        can_have = stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)
        if can_have and number in self._lacking_attributes:
            fd = open_to_read(folder, name)
            try:
                self._keep_attributes(fd, number, even_none)
            finally:
                os.close(fd)

    def _keep_attributes(self, fd: int, number: int, even_none: bool = False) -> None:
        """Saves an entry's access lists and other extended attributes, the first time."""
        if number in self._lacking_attributes and (even_none or attribute_names(fd)):
            self._lacking_attributes.remove(number)
            name = f"{number}{SAVED_ATTRIBUTES}"
            target = os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self._files)
            try:
                os.fchmod(target, 0o600)
                self._save_attributes(target, fd)
            finally:
                os.close(target)

    def _take_spare(self, number: int, found: os.stat_result) -> bool:
        """Reuses an earlier call's copy, since each query opens a database for writing."""
        spare = f"{_STORE}/{SPARE}/{spare_name(found.st_ino, found.st_ctime_ns, found.st_size)}"
        try:
            os.rename(spare, str(number), src_dir_fd=self._files, dst_dir_fd=self._files)  # noqa: TID251
        except FileNotFoundError:
            return False
        return True
