"""Changes how git compares single entries of an index with their files (gitformat-index(5)).

It sets stat data and the skip-worktree bit, and never changes what an entry stages.
"""

from __future__ import annotations

import hashlib
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from sandbox_core.git.formats import index
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.process import GitError

CONFLICTED = "conflicted"
_HEADER = struct.Struct(">4sII")  # These are the signature, the version and the number of entries.
# These are ctime and mtime in seconds and nanoseconds, device, inode, mode, owner, group and size.
_STAT = struct.Struct(">10I")
_MODIFIED, _MODE, _SIZE = 2, 6, 9
_EXTENDED, _STAGE, _NAME_LENGTH = 0x4000, 0x3000, 0xFFF
_SKIP_WORKTREE = 0x4000  # It is one of the extended flags.


@dataclass
class _WholeEntry:
    stat: list[int]
    blob: bytes
    flags: int
    extended: int
    name: bytes

    def packed(self) -> bytes:
        flags = self.flags & ~_EXTENDED | _EXTENDED * bool(self.extended)
        extended = self.extended.to_bytes(2, "big") if self.extended else b""
        body = _STAT.pack(*self.stat) + self.blob + flags.to_bytes(2, "big") + extended + self.name
        return body + bytes(8 - len(body) % 8)


def may_skip(data: bytes) -> bool:
    """Whether an index that begins with `data` is of a version that has the skip-worktree bit."""
    return data[:8] > b"DIRC\0\0\0\2"


class IndexEditor:
    """An index in memory. Empty `data` stands for none. Raises GitError if git refuses it.

    `private` is a folder for temporary files.
    """

    def __init__(self, data: bytes, repository: Repository, private: Path) -> None:
        self._repository, self._private = repository, private
        self._is_compressed = data.startswith(b"DIRC\0\0\0\4")
        self._entries: list[_WholeEntry] = []
        self._extensions = b""
        self.is_changed = False
        size = hashlib.new(repository.object_format).digest_size
        # A file system monitor's word that a file is unchanged would outweigh new stat data.
        if data and (index.parse_plain(data, size) is None or b"FSMN" in data):
            data = index.in_version(3, data, repository, private)
        try:
            self._parse(data, size)
        except (struct.error, ValueError):
            raise GitError("the index is cut short.") from None
        self._named = {entry.name: entry for entry in self._entries}

    def staged(self, name: bytes) -> str:
        """The mode and the object of `name`, as text. That is empty if it has no entry."""
        if (entry := self._named.get(name)) is None:
            return ""
        return CONFLICTED if entry.flags & _STAGE else f"{entry.stat[_MODE]:o} {entry.blob.hex()}"

    def names(self) -> set[bytes]:
        return {*self._named}

    def skipped(self) -> set[bytes]:
        """The names that have the skip-worktree bit."""
        return {entry.name for entry in self._entries if entry.extended & _SKIP_WORKTREE}

    def compare(self, name: bytes, found: os.stat_result | None, *, skip: bool) -> None:
        """Have git take a file with the status `found` for unchanged, or with `skip`, any.

        With neither, git reads the file to find out.
        """
        if (entry := self._named.get(name)) is None or entry.flags & _STAGE:
            return
        mode = entry.stat[_MODE]
        fields = [0] * _MODE + [mode, 0, 0, 0]
        if found:
            times = (*divmod(found.st_ctime_ns, 10**9), *divmod(found.st_mtime_ns, 10**9))
            rest = (found.st_dev, found.st_ino, mode, found.st_uid, found.st_gid, found.st_size)
            fields = [each & 0xFFFFFFFF for each in (*times, *rest)]
        extended = entry.extended & ~_SKIP_WORKTREE | _SKIP_WORKTREE * skip
        self.is_changed |= (fields, extended) != (entry.stat, entry.extended)
        entry.stat, entry.extended = fields, extended

    def compare_as(self, other: IndexEditor, name: bytes) -> None:
        """Have git compare `name` as it does in `other`, or read the file if the entries differ."""
        if self.staged(name) in ("", CONFLICTED) or self.staged(name) != other.staged(name):
            self.compare(name, None, skip=False)
            return
        entry, model = self._named[name], other._named[name]
        self.is_changed |= (entry.stat, entry.extended) != (model.stat, model.extended)
        entry.stat, entry.extended = model.stat, model.extended

    def distrust_since(self, second: int) -> None:
        """Have git read the files that were modified from `second` on, as its index's time did.

        That has to be done before the index is given a later time (see git's racy-git).
        """
        for entry in self._entries:
            if entry.stat[_MODIFIED] >= second:
                entry.stat[_SIZE], self.is_changed = 0, True

    def content(self) -> bytes:
        version = 3 if any(entry.extended for entry in self._entries) else 2
        header = _HEADER.pack(b"DIRC", version, len(self._entries))
        data = b"".join((header, *map(_WholeEntry.packed, self._entries), self._extensions))
        data += hashlib.new(self._repository.object_format, data).digest()
        if self._is_compressed:
            return index.in_version(4, data, self._repository, self._private)
        return data

    def _parse(self, data: bytes, id_size: int) -> None:
        at = _HEADER.size
        for _ in range(_HEADER.unpack_from(data)[2] if data else 0):
            after_id = at + _STAT.size + id_size
            flags, extended = struct.unpack_from(">HH", data, after_id)
            start, extended = (after_id + 4, extended) if flags & _EXTENDED else (after_id + 2, 0)
            end = data.index(b"\0", start + (flags & _NAME_LENGTH))
            fields, blob = [*_STAT.unpack_from(data, at)], data[at + _STAT.size : after_id]
            self._entries.append(_WholeEntry(fields, blob, flags, extended, data[start:end]))
            at += (end - at + 8) & ~7
        self._extensions = data[at:-id_size]
