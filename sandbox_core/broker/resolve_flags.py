"""Resolves a path under the RESOLVE_* flags of openat2(2).

The kernel cannot be left to do it, since /proc/self would then mean the broker. So the path is
walked one name at a time, as the kernel's own namei.c walks it.
"""

from __future__ import annotations

import errno
import os
import stat

from sandbox_core.broker import resolving
from sandbox_core.broker.caller import Caller
from sandbox_core.broker.resolving import Entry
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.syscalls import (
    RESOLVE_BENEATH,
    RESOLVE_IN_ROOT,
    RESOLVE_NO_MAGICLINKS,
    RESOLVE_NO_SYMLINKS,
    RESOLVE_NO_XDEV,
    failure,
)

_SCOPED = RESOLVE_BENEATH | RESOLVE_IN_ROOT


def locate_restricted(
    caller: Caller, start: int, text: str, resolve: int, follows: bool, creates: bool
) -> Entry:
    """The last name of `text`, which need not exist. With `follows`, a link there is followed."""
    if not text:
        raise failure(errno.ENOENT)
    return _Walk(caller, start, text, resolve).to_last_name(text, follows, creates)


class _Walk:
    def __init__(self, caller: Caller, start: int, text: str, resolve: int) -> None:
        self._caller, self._resolve = caller, resolve
        from_the_root = text[0] == "/" and not resolve & RESOLVE_IN_ROOT
        if from_the_root and resolve & RESOLVE_BENEATH:
            raise failure(errno.EXDEV)
        # The folders on the way down from the start. In a scoped walk, `..` goes back along them,
        # so that a folder that is moved meanwhile cannot lead out.
        self._way = [self._root() if from_the_root else caller.folder(start)]

    def to_last_name(self, text: str, follows: bool, creates: bool) -> Entry:
        caller, pending = self._caller, _names(text)
        slash = "/" if text.endswith("/") else ""
        while True:
            entry = resolving.entry_in(caller, self._way[-1], pending.pop())
            if entry.name in resolving.DOTS:
                self._step_by_dots(entry)
                if pending:
                    continue
                return resolving.entry_of(caller, self._way[-1])
            kind = entry.kind()
            if not pending and creates and slash:
                raise failure(errno.EISDIR)
            if kind == stat.S_IFLNK and (pending or slash or follows):
                target = self._read_link(entry)
                if isinstance(target, str):
                    slash = slash or ("/" if not pending and target.endswith("/") else "")
                    pending += _names(target)
                    continue
                entry, kind = target, target.kind()
            if kind or pending:
                pinned = self._on_this_mount(entry.pin(caller))
                if (pending or slash) and kind != stat.S_IFDIR:
                    raise failure(errno.ENOTDIR)
                self._way.append(pinned)
            if not pending:
                return entry

    def _step_by_dots(self, entry: Entry) -> None:
        self._caller.keep(os.open(".", os.O_PATH, dir_fd=entry.fd))  # It must be searchable.
        if entry.name == ".":
            return
        if not self._resolve & _SCOPED:
            self._way.append(self._on_this_mount(entry.pin(self._caller)))
        elif len(self._way) > 1:
            self._way.pop()
        elif self._resolve & RESOLVE_BENEATH:
            raise failure(errno.EXDEV)

    def _read_link(self, link: Entry) -> str | Entry:
        """Its text, or the file that a link in /proc leads to. An absolute one moves the walk."""
        resolve = self._resolve
        if resolve & RESOLVE_NO_SYMLINKS:
            raise failure(errno.ELOOP)
        target = resolving.link_target(self._caller, link)
        if not isinstance(target, str):
            if resolve & (RESOLVE_NO_MAGICLINKS | _SCOPED):
                raise failure(errno.ELOOP if resolve & RESOLVE_NO_MAGICLINKS else errno.EXDEV)
        elif target[0] == "/":
            if resolve & RESOLVE_BENEATH:
                raise failure(errno.EXDEV)
            top = self._way[0] if resolve & RESOLVE_IN_ROOT else self._root()
            self._way = [self._on_this_mount(top)]
        return target

    def _on_this_mount(self, fd: int) -> int:
        stays = self._resolve & RESOLVE_NO_XDEV
        if stays and syscalls.mount_id(fd) != syscalls.mount_id(self._way[-1]):
            raise failure(errno.EXDEV)
        return fd

    def _root(self) -> int:
        return self._caller.keep(syscalls.open_folder("/"))


def _names(text: str) -> list[str]:
    """Last first, to be taken off the end."""
    return [name for name in reversed(text.split("/")) if name] or ["."]
