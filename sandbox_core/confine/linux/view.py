"""One mount namespace: the host's files as a plan lets commands see them.

A view only ever gets tighter. To open something, the keeper builds another, so that no running
job meets a moment between two mounts.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sandbox_core.broker.endpoints import SOCKETS
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.syscalls import (
    MOUNT_ATTR_NODEV,
    MOUNT_ATTR_NOSUID,
    MOUNT_ATTR_RDONLY,
)

Record = tuple[str, str, str]  # It has the fields of `mounts.Mount`, which is slow to import.
Copy = tuple[str, int, int]  # It has the fields of `backend.Copy`.

_FROM_THE_HOST = ("write", "read", "stand-in", "private", "same-layer", "socket", "device")
# A mount that is still in place stands for any restriction that is no stronger than itself.
_STRENGTH = {"pin": 0, "write": 0, "read": 1, "lock": 1, "link": 1}
_STRONGEST = 2


@contextmanager
def opened(path: str, folder: int = syscalls.AT_FDCWD) -> Iterator[int]:
    fd = syscalls.open_path(path, folder)
    try:
        yield fd
    finally:
        os.close(fd)


def copy_of(path: str, folder: int = syscalls.AT_FDCWD) -> int:
    """A detached copy of the mounts at and below `path`, ready to be attached elsewhere."""
    with opened(path, folder) as fd:
        return syscalls.open_tree(fd)


def attach(tree: int, path: str, flags: int = 0, folder: int = syscalls.AT_FDCWD) -> int:
    """Mount `tree` at `path` and close it. Returns the mount's id."""
    try:
        with opened(path, folder) as target:
            return _mount_on(target, tree, flags)
    finally:
        os.close(tree)


def _mount_on(target: int, tree: int, flags: int) -> int:
    syscalls.mount_setattr(tree, add=flags | MOUNT_ATTR_NOSUID)
    syscalls.move_mount(tree, target)
    return syscalls.mount_id(tree)


def unmount(mount: int) -> None:
    """Detach a mount, wherever a rename has taken it, and close its handle."""
    try:
        os.fchdir(mount)
        syscalls.detach(".")
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOENT):  # It went with its folder.
            raise
    finally:
        os.chdir("/")
        os.close(mount)


class View:
    """Takes over the mount namespace that the process is in, a fresh copy of the host's."""

    def __init__(self, namespace: int) -> None:
        self.namespace = namespace
        # The id and the kind of each mount that was made, by its path and whether it is a pin.
        self._made: dict[tuple[str, bool], tuple[int, str]] = {}
        self._twins: dict[str, str] = {}  # The name of each writable root's twin in the stock.
        # Each held copy is kept open, so that no other file can take its inode's number.
        self._copies: dict[str, tuple[Copy, int]] = {}
        self._names = map(str, range(2**62))
        self._stock = self._empty_file = -1
        # A folder that the host removes loses its mount. While it is held here, or by its twin, a
        # new one cannot take its number and pass for it.
        self._held: list[int] = []
        self._layers: list[tuple[str, int]] = []  # Each mount of a layer, by the layer's path.

    def build(self, records: list[Record], own: dict[str, int], dev: int) -> None:
        """Make every mount, parents first.

        `own` holds the sandbox's /dev and /proc, and `dev` is a writable handle on the former.
        """
        with opened("/") as root, ExitStack() as handles:
            syscalls.mount_setattr(root, propagation=syscalls.MS_PRIVATE)
            # Copy what is to be shown before anything covers it or makes it read-only.
            trees = {}
            for record in records:
                path, kind, source = record
                if kind in ("read", "skeleton") and os.path.isdir(path):
                    with _naming(path), suppress(FileNotFoundError):
                        self._held.append(syscalls.open_path(path))
                if kind in _FROM_THE_HOST and path != "/":
                    with _naming(path), suppress(FileNotFoundError):
                        trees[record] = copy_of(source or path)
                        handles.callback(os.close, trees[record])
            writable = ("/", "write", "") in records
            syscalls.mount_setattr(root, MOUNT_ATTR_NODEV | (0 if writable else MOUNT_ATTR_RDONLY))
            self._make_stock()
            for path, tree in own.items():
                attach(os.dup(tree), path)
            with opened("/dev") as devices:
                syscalls.mount_setattr(devices, add=MOUNT_ATTR_RDONLY)
            for path in ("/dev/shm", "/dev/pts"):
                tree = copy_of(path)
                syscalls.mount_setattr(tree, remove=MOUNT_ATTR_RDONLY)
                attach(tree, path)
            if writable:
                self._make_twin("/")
            for record in records:
                with _naming(record[0]):
                    if record in trees:
                        self._show(record, os.dup(trees[record]), records, dev)
                    elif record[1] == "skeleton":
                        self._make_skeleton(record[0], records)
                    elif record[1] == "layer":
                        with suppress(OSError):  # This view hides it.
                            self._layers.append((record[0], syscalls.open_path(record[0])))
                    elif record[1] not in (*_FROM_THE_HOST, "mountpoint"):
                        self._restrict(record)

    def ensure(self, records: list[Record]) -> None:
        """Add restrictions, and put back those that the kernel dropped with a replaced file."""
        syscalls.setns(self.namespace)
        failures = []
        for record in records:
            try:
                self._restrict(record)
            except OSError as error:  # One failure must not leave the others open.
                failures.append(OSError(error.errno, error.strerror, record[0]))
        if failures:
            raise failures[0]

    def show(self, copies: dict[str, Copy], host: int) -> None:
        """Mount these held copies and no others. In a gap, the broker guards the real path."""
        syscalls.setns(self.namespace)
        for path in sorted(self._copies, reverse=True):
            if self._copies[path][0] != copies.get(path):
                if self._shows_copy(path):
                    with suppress(OSError):  # The user has just replaced the real path.
                        syscalls.detach(path)
                os.close(self._copies.pop(path)[1])
        for path, copy in sorted(copies.items()):
            # The real path can go at any moment, and an old view may hide it.
            with _naming(path), suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if not self._shows_copy(path):
                    syscalls.setns(host)
                    try:
                        if path not in self._copies:
                            self._copies[path] = copy, syscalls.open_path(copy[0])
                        tree = copy_of(copy[0])
                    finally:
                        syscalls.setns(self.namespace)
                    self._mount_copy(tree, path)

    def remove_layer(self, path: str) -> None:
        for each in [each for each in self._layers if each[0] == path]:
            syscalls.setns(self.namespace)
            self._layers.remove(each)
            unmount(each[1])

    def close(self) -> None:
        copies = (fd for _, fd in self._copies.values())
        for fd in (self.namespace, *self._held, *(fd for _, fd in self._layers), *copies):
            os.close(fd)
        if self._stock >= 0:
            os.close(self._stock)

    def _shows_copy(self, path: str) -> bool:
        try:
            found = os.lstat(path)
        except OSError:
            return False
        return path in self._copies and (found.st_dev, found.st_ino) == self._copies[path][0][1:]

    def _mount_copy(self, tree: int, path: str) -> None:
        """What is mounted inside `path`, such as a worktree or a cover, moves into the copy."""
        mounted = {name for name, is_pin in self._made if not is_pin and _below(name, path)}
        inner = [name for name in mounted if not any(_below(name, other) for other in mounted)]
        if inner:  # It is put together out of sight, so that no job finds any of it missing.
            os.mkdir(staging := next(self._names), dir_fd=self._stock)
            attach(tree, staging, folder=self._stock)
            for name in inner:
                with suppress(FileNotFoundError):
                    attach(copy_of(name), staging + name[len(path) :], folder=self._stock)
            tree = copy_of(staging, self._stock)
        attach(tree, path, MOUNT_ATTR_NODEV)

    def _make_stock(self) -> None:
        """Make the stock: a tmpfs that holds the empty files and folders that cover hidden paths.

        The sandbox's own /dev is mounted over it, which puts it out of every command's reach.
        """
        syscalls.call("mount", b"pinfold", b"/dev", b"tmpfs", 0, b"mode=700")
        self._stock = syscalls.open_path("/dev")
        os.mkdir("folder", 0, dir_fd=self._stock)
        os.mkdir("listable", 0o555, dir_fd=self._stock)
        os.mknod("file", stat.S_IFREG, dir_fd=self._stock)
        self._held.append(empty_file := syscalls.open_path("file", self._stock))
        self._empty_file = empty_file  # It stays open, since there may be thousands to cover.

    def _show(self, record: Record, tree: int, records: list[Record], dev: int) -> None:
        path, kind, source = record
        if kind == "device":
            _make_mountpoint(path.removeprefix("/dev/"), tree, dev)
            attach(tree, path, MOUNT_ATTR_RDONLY)
        elif kind == "socket":
            alias = f"{SOCKETS}/{next(self._names)}"
            _make_mountpoint(alias.removeprefix("/dev/"), tree, dev)
            attach(tree, alias, MOUNT_ATTR_RDONLY)
            self._restrict((path, "link", alias))
        elif kind == "same-layer":
            attach(tree, path, MOUNT_ATTR_NODEV)
            self._layers.append((source, syscalls.open_path(path)))
        else:
            writable = kind in ("write", "private")
            if kind == "private" and _below(path, "/dev"):
                _make_mountpoint(path.removeprefix("/dev/"), tree, dev)
            if kind in ("private", "stand-in"):
                _furnish(tree, path, records)
            flags = MOUNT_ATTR_NODEV | (0 if writable else MOUNT_ATTR_RDONLY)
            self._made[path, False] = (attach(tree, path, flags), kind)
            if kind == "write" and os.path.isdir(path):
                self._make_twin(path)

    def _make_skeleton(self, path: str, records: list[Record]) -> None:
        """Cover a hidden folder with one that holds only the way to what is open inside it."""
        name = next(self._names)
        os.mkdir(name, 0o755, dir_fd=self._stock)
        with opened(name, self._stock) as skeleton:
            _furnish(skeleton, path, records)
        mount = attach(copy_of(name, self._stock), path, MOUNT_ATTR_RDONLY)
        self._made[path, False] = (mount, "skeleton")

    def _make_twin(self, path: str) -> None:
        """Mount a writable root a second time, where no command sees it, for pins to go in.

        The kernel refuses to rename a name that is mounted on anywhere in the namespace. A mount
        that commands could see would make `mv` and `ln` fail across it.
        """
        self._twins[path] = name = next(self._names)
        os.mkdir(name, dir_fd=self._stock)
        attach(copy_of(path), name, MOUNT_ATTR_RDONLY, self._stock)

    def _restrict(self, record: Record) -> None:
        """Cover, lock or pin a path, unless a mount that does as much is still in place."""
        path, kind, source = record
        folder, name = syscalls.AT_FDCWD, path
        if kind == "lock" and any(self._shows_copy(root) for root in self._around(path)):
            return
        if kind == "pin":
            root = max((r for r in self._twins if _below(path, r)), key=len, default=None)
            if root is None:
                return
            folder, name = self._stock, f"{self._twins[root]}/{path[len(root) :]}"
        mount, made_as = self._made.get((path, kind == "pin"), (None, kind))
        suffices = _STRENGTH.get(made_as, _STRONGEST) >= _STRENGTH.get(kind, _STRONGEST)
        if kind == "stand-in":  # The one in place is out of date, unless it is a held copy.
            mount = None
            if self._shows_copy(path):
                return
        try:
            with opened(name, folder) as target:
                if mount is None or not suffices or syscalls.mount_id(target) != mount:
                    tree = self._cover(target, kind, source)
                    try:
                        mount = _mount_on(target, tree, MOUNT_ATTR_RDONLY)
                    finally:
                        os.close(tree)
                    self._made[path, kind == "pin"] = (mount, kind)
        except (FileNotFoundError, NotADirectoryError):
            pass  # It has gone since the survey, or lies inside something that is hidden whole.

    def _around(self, path: str) -> Iterator[str]:
        return (root for root in self._copies if root == path or _below(path, root))

    def _cover(self, target: int, kind: str, source: str) -> int:
        if kind in ("pin", "lock"):
            return syscalls.open_tree(target)
        if kind == "stand-in":
            with suppress(FileNotFoundError):  # It is hidden instead.
                return copy_of(source)
        if kind == "link":
            name = next(self._names)
            os.symlink(source, name, dir_fd=self._stock)
            return copy_of(name, self._stock)
        if stat.S_ISDIR(syscalls.known_mode(target)):
            return copy_of(source or "folder", self._stock)
        return syscalls.open_tree(self._empty_file)


def _furnish(folder: int, path: str, records: list[Record]) -> None:
    """Give `folder`, which is about to cover `path`, a place for each thing shown below it."""
    for inner, kind, source in records:
        if kind == "mountpoint" and source == path:
            with suppress(FileNotFoundError), opened(inner) as model:
                _make_mountpoint(inner[len(path) + 1 :], model, folder)


def _make_mountpoint(name: str, model: int, folder: int) -> None:
    """Make `name` as the same type as `model`. It follows no link, as commands write `folder`."""
    first, _, rest = name.partition("/")
    with suppress(FileExistsError):
        if rest or stat.S_ISDIR(os.fstat(model).st_mode):
            os.mkdir(first, 0o755, dir_fd=folder)
        else:
            os.mknod(first, stat.S_IFREG, dir_fd=folder)
    if rest:
        with opened(first, folder) as inner:
            _make_mountpoint(rest, model, inner)


def _below(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip("/") + "/")


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
