"""The user's files, as undo reads and writes them: through pinned folders, following no link."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sandbox_core.host.linux.files import packed_attributes, status
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside
from sandbox_core.undo import journal, keeping
from sandbox_core.undo.keeping import open_to_read
from sandbox_core.undo.records import ABSENT, UNKNOWN, Side

_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
NOT_A_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_MAX_PINNED = 128
_CHUNK = 1 << 20


class PinnedTree:
    """Reaches paths through open handles on their folders, so that no swapped link can redirect it.

    A folder in `roots` that its owner may not enter or write gets those rights until `close`.
    """

    def __init__(self, roots: Iterable[str] = ()) -> None:
        self.roots = set(roots)
        self._pinned: dict[str, int | None] = {}
        self._own: dict[str, int] = {}  # These are folders of the store.
        self._writable: set[str] = set()
        self._modes: dict[str, int] = {}  # These are the folders' modes that `close` restores.

    def close(self) -> None:
        for path in sorted(self._modes, reverse=True):
            with logged(OSError):
                if (fd := self.folder(path)) is not None:
                    os.chmod(handle(fd), self._modes[path])
        self._modes.clear()
        self._writable.clear()
        while self._own:
            os.close(self._own.popitem()[1])
        self._unpin()

    def covers(self, path: str) -> bool:
        return any(inside(path, root) for root in self.roots)

    def folder(self, path: str) -> int | None:
        """A handle on the folder, or None if there is none. Any method's next call may close it."""
        if path in self._pinned:
            return self._pinned[path]
        if len(self._pinned) >= _MAX_PINNED:
            self._unpin()
        missing, way = [], path
        while way and way not in self._pinned:
            missing.append(way)
            way = way.rpartition("/")[0]
        if way not in self._pinned:
            self._pinned[""] = os.open("/", _FOLDER)
        fd = self._pinned[way]
        for way in reversed(missing):
            fd = None if fd is None else self._enter(fd, way)
            if len(self._pinned) >= 2 * _MAX_PINNED:  # A path may have thousands of folders.
                self._unpin()
            self._pinned[way] = fd
        return fd

    def beside(self, path: str, writing: bool = False) -> tuple[int, str]:
        """A handle on the folder that holds `path`, and its last name."""
        above, _, name = path.rpartition("/")
        if (fd := self.folder(above)) is None:
            raise FileNotFoundError(errno.ENOENT, "its folder is gone", path)
        if writing and above not in self._writable:
            self._open_up(fd, above, stat.S_IRWXU)
            self._writable.add(above)
        return fd, name

    def look(self, path: str) -> Side:
        above, _, name = path.rpartition("/")
        if (fd := self.folder(above)) is None or (found := status(fd, name)) is None:
            return ABSENT
        mode = found.st_mode
        if stat.S_ISDIR(mode):
            return Side(stat.S_IFDIR | self._modes.get(path, stat.S_IMODE(mode)))
        target = os.readlink(name, dir_fd=fd) if stat.S_ISLNK(mode) else ""
        times = found.st_mtime_ns, found.st_ino, found.st_ctime_ns
        return Side(mode, found.st_size, *times, target)

    def status(self, path: str) -> os.stat_result:
        folder, name = self.beside(path)
        return os.lstat(name, dir_fd=folder)

    def names(self, path: str) -> list[str]:
        if (fd := self.folder(path)) is None:
            return []
        self._open_up(fd, path, stat.S_IRUSR)
        return os.listdir(handle(fd))

    def set_folder_mode(self, path: str, mode: int) -> None:
        """Sets a folder's mode. One that would shut its owner out is only applied by `close`."""
        self._pinned_anew(path)
        if (fd := self.folder(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "it is gone", path)
        os.chmod(handle(fd), stat.S_IMODE(mode) | stat.S_IRWXU)
        self._modes.pop(path, None)
        if ~mode & stat.S_IRWXU:
            self._modes[path] = stat.S_IMODE(mode)

    def move(self, kept: str, path: str) -> None:
        """Renames `kept` to `path`. `kept` is in the store, where no command can swap a link."""
        above, _, old = kept.rpartition("/")
        if above not in self._own:
            if len(self._own) >= _MAX_PINNED:
                os.close(self._own.popitem()[1])
            self._own[above] = os.open(above, _FOLDER)
        folder, name = self.beside(path)
        os.rename(old, name, src_dir_fd=self._own[above], dst_dir_fd=folder)  # noqa: TID251

    def link(self, path: str, new: str) -> None:
        """Gives the file at `path` the further name `new`."""
        source, old = self.beside(path)
        source = os.dup(source)
        try:
            folder, name = self.beside(new)
            os.link(old, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
        finally:
            os.close(source)

    def remove_folder(self, path: str) -> None:
        fd, name = self.beside(path, writing=True)
        os.rmdir(name, dir_fd=fd)
        self._modes.pop(path, None)
        self._writable.discard(path)
        self._unpin()

    @contextmanager
    def pinned_file(self, path: str) -> Iterator[str | int]:
        """A name for the file or folder at `path`, which nothing can lead elsewhere."""
        folder, name = self.beside(path)
        fd = os.open(name, _FOLDER & ~os.O_DIRECTORY | os.O_NONBLOCK, dir_fd=folder)
        try:
            if stat.S_ISLNK(os.fstat(fd).st_mode):
                raise OSError(errno.ELOOP, "it has become a link", path)
            yield handle(fd)
        finally:
            os.close(fd)

    @contextmanager
    def reading(self, path: str) -> Iterator[int]:
        folder, name = self.beside(path)
        fd = open_to_read(folder, name)
        try:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file", path)
            yield fd
        finally:
            os.close(fd)

    def read(self, path: str, limit: int) -> bytes:
        with self.reading(path) as fd, open(fd, "rb", closefd=False) as file:
            if os.fstat(fd).st_size > limit:
                raise OSError(errno.EFBIG, f"it is larger than {limit >> 20} MiB", path)
            return file.read()

    def digest(self, path: str) -> str:
        """The file's digest, or an empty string if it is too large or cannot be read."""
        with logged(OSError), self.reading(path) as fd:
            if os.fstat(fd).st_size <= journal.MAX_DIGESTED:
                return journal.digest_of(fd)
        return ""

    def attributes(self, path: str) -> bytes:
        with self.pinned_file(path) as file:
            return packed_attributes(file)

    def has_attributes(self, path: str, saved: bytes | None) -> bool:
        """Whether `path` has the `saved` extended attributes, as far as can be told."""
        with logged(OSError):
            return saved is None or self.attributes(path) == saved
        return True

    def has_writer(self, path: str) -> bool | None:
        with logged(OSError), self.reading(path) as fd:
            return keeping.has_writer(fd)
        return None

    def have_one_content(self, first: str, second: str) -> bool:
        with logged(OSError), self.reading(first) as one, self.reading(second) as other:
            while (chunk := os.read(one, _CHUNK)) == os.read(other, _CHUNK):
                if not chunk:
                    return True
        return False

    def is_still(self, was: Side, now: Side, content: str) -> bool:
        """Whether the state `now` is still the state `was`. `now` can be read at `content`."""
        if was.mode != now.mode:
            return False
        if not was.is_file:
            return was.text == now.text
        if was.size != now.size or was.text == UNKNOWN:
            return False
        if (was.inode, was.changed) == (now.inode, now.changed):
            return True
        digest = was.text and content and self.digest(content)
        return digest == was.text if digest else was.modified == now.modified

    def _enter(self, above: int, path: str) -> int | None:
        name = path.rpartition("/")[2]
        try:
            if sys.platform != "linux":
                self._let_read(above, name, path)
            fd = os.open(name, _FOLDER, dir_fd=above)
        except OSError as error:
            if error.errno in NOT_A_FOLDER:
                return None
            raise
        self._open_up(fd, path, stat.S_IXUSR)
        return fd

    def _let_read(self, above: int, name: str, path: str) -> None:
        """Without O_PATH, only a folder that may be read can be pinned."""
        mode = os.lstat(name, dir_fd=above).st_mode
        if stat.S_ISDIR(mode) and not mode & stat.S_IRUSR and self.covers(path):
            opened = stat.S_IMODE(mode) | stat.S_IRWXU
            os.chmod(name, opened, dir_fd=above, follow_symlinks=False)
            self._modes.setdefault(path, stat.S_IMODE(mode))

    def _open_up(self, fd: int, path: str, needed: int) -> None:
        found = os.fstat(fd)
        if ~found.st_mode & needed and found.st_uid == os.geteuid() != 0 and self.covers(path):
            self._modes.setdefault(path, stat.S_IMODE(found.st_mode))
            os.chmod(handle(fd), stat.S_IMODE(found.st_mode) | stat.S_IRWXU)

    def _pinned_anew(self, path: str) -> None:
        """Forgets which folders were missing, if this one was: it has just been made."""
        if self._pinned.get(path, 0) is None:
            self._pinned = {way: fd for way, fd in self._pinned.items() if fd is not None}

    def _unpin(self) -> None:
        while self._pinned:
            if (fd := self._pinned.popitem()[1]) is not None:
                os.close(fd)


def handle(fd: int) -> str | int:
    """What to give a call that acts on a pinned file. Few of them take Linux's O_PATH."""
    return f"/proc/self/fd/{fd}" if sys.platform == "linux" else fd
