"""Keeps a change to a hard-linked file from reaching a name that the command may not write.

pnpm and uv link one file from the user's cache into every project that has the package. So a file
with a name elsewhere gets an inode of its own before it is changed. One whose names are all here
is changed in place, as it would be outside.
"""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from sandbox_core.broker.caller import Caller
from sandbox_core.broker.judging import Judging
from sandbox_core.broker.resolving import Entry, locate
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.files import attribute_names, clone, status
from sandbox_core.host.linux.syscalls import AT_FDCWD, failure

_MAX_FILES = 200_000  # Names that a search does not reach count as being elsewhere.


class HardLinks:
    def __init__(self, caller: Caller, judging: Judging) -> None:
        self._caller, self._judging = caller, judging
        # These are only hints, by inode number: each name is looked at again before it counts.
        self._names: dict[int, set[str]] = {}
        self._linked: set[int] = set()  # Their second name was judged as a command made it.
        self._searched: set[int] = set()  # The mounts that a new search would add nothing for.

    def expect_new_names(self) -> None:
        """A command has begun, or has renamed something that may have other names."""
        self._searched.clear()

    def linked(self, old: Entry, new: Entry, found: os.stat_result) -> None:
        if len(self._names) >= _MAX_FILES:
            for each in (self._names, self._linked, self._searched):
                each.clear()
        self._names.setdefault(found.st_ino, set()).update((old.path, new.path))
        if found.st_nlink <= 1:
            self._linked.add(found.st_ino)

    def guard_removed(self, entry: Entry) -> None:
        """Refuse a file that is reached by a descriptor, has lost its name, and has another.

        That other one may be in the user's cache, or be what undo has kept.
        """
        if entry.is_itself and entry.name.endswith(" (deleted)"):
            found = os.fstat(entry.fd)
            if found.st_nlink and not entry.is_open_for_writing():
                named = status(AT_FDCWD, entry.path)
                if not (named and os.path.samestat(named, found)):
                    raise failure(errno.EACCES)

    def isolate(
        self, entry: Entry, pinned: int, found: os.stat_result, access: int = 0
    ) -> tuple[int, list[str]]:
        """Before a file is changed. Returns a handle on the one to change, and its other names.

        A call that needs `access` and lacks it fails here, so that it changes nothing.
        """
        self.guard_removed(entry)
        if found.st_nlink < 2 or not stat.S_ISREG(found.st_mode) or entry.is_held:
            return pinned, []
        mount = syscalls.mount_id(pinned)
        names = self._names_here(entry, found, mount)
        if len(names) < found.st_nlink and mount not in self._searched:
            self._search(entry.folder, mount)
            names = self._names_here(entry, found, mount)
        if len(names) >= found.st_nlink or entry.is_open_for_writing():
            return pinned, [name for name in names if name != entry.path]
        if not os.access(str(pinned), access, dir_fd=self._caller.own_fds):
            raise failure(errno.EACCES)
        try:
            return self.separate(entry, pinned, found), []
        except OSError as error:
            cause = error.strerror or ""
            raise self._judging.refusal("linked", entry.path, errno.EPERM, cause) from None

    def _names_here(self, entry: Entry, found: os.stat_result, mount: int) -> list[str]:
        """The names of this file that a command may write. A protected one is on another mount."""
        here, passes = [entry.path], self._judging.screen.passes
        for path in self._names.get(found.st_ino, set()) - {entry.path}:
            if found.st_ino in self._linked or passes(*path.rsplit("/", 1)):
                with suppress(OSError):  # The name has gone.
                    other = syscalls.open_path(path)
                    try:
                        same = os.path.samestat(os.fstat(other), found)
                        here += [path] if same and syscalls.mount_id(other) == mount else []
                    finally:
                        os.close(other)
        return here

    def _search(self, folder: str, mount: int) -> None:
        """Note each file that has several names in the writable folder around `folder`."""
        while folder and _mount_of(above := folder.rpartition("/")[0]) == mount:
            folder = above
        first_names: dict[int, str] = {}
        pending = [folder]
        while pending and len(first_names) < _MAX_FILES:
            if _mount_of(folder := pending.pop()) != mount:
                continue
            with suppress(OSError), os.scandir(folder or "/") as entries:
                for each in entries:
                    path, inode = f"{folder}/{each.name}", each.inode()
                    if each.is_dir(follow_symlinks=False):
                        pending.append(path)
                    elif (first := first_names.setdefault(inode, path)) != path:
                        self._names.setdefault(inode, set()).update((first, path))
        self._searched.add(mount)

    def separate(
        self, entry: Entry, pinned: int, found: os.stat_result, is_emptied: bool = False
    ) -> int:
        """Put an equal file in its place, or one that `is_emptied`, and return a handle on that."""
        caller = self._caller
        named = locate(caller, AT_FDCWD, entry.path) if entry.is_itself else entry
        if found.st_uid != os.geteuid():  # The copy would be the user's own.
            raise failure(errno.EPERM)
        source = caller.keep(os.open(str(pinned), os.O_RDONLY, dir_fd=caller.own_fds))
        draft = f".pinfold-{os.urandom(6).hex()}"
        copy = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=named.fd)
        try:
            if not is_emptied:
                clone(source, copy)
            self._copy_attributes(source, copy, found)
            if not os.path.samestat(os.lstat(named.name, dir_fd=named.fd), found):
                raise failure(errno.ESTALE)
            syscalls.renameat2(named.fd, draft, named.fd, named.name, 0)
        except OSError:
            os.unlink(draft, dir_fd=named.fd)
            raise
        finally:
            os.close(copy)
        return named.pin(caller)

    def _copy_attributes(self, source: int, copy: int, found: os.stat_result) -> None:
        os.fchmod(copy, 0o600)  # The umask may have taken the right to set attributes.
        if found.st_gid != os.getegid() or os.fstat(copy).st_gid != found.st_gid:
            self._judging.request("copy_group", fds=(copy, source))
        if attribute_names(source):
            self._judging.request("copy_attributes", fds=(copy, source))
        os.fchmod(copy, stat.S_IMODE(found.st_mode))
        os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))


def _mount_of(folder: str) -> int | None:
    try:
        fd = syscalls.open_folder(folder or "/")
    except OSError:
        return None
    try:
        return syscalls.mount_id(fd)
    finally:
        os.close(fd)
