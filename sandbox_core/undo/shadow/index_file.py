"""A session's index on the disk, from which the changes of a call that was killed can be found.

It is lines of JSON: the whole index, and then each later change and each change of `Span`. It is
locked while its session lives. Its time is that of the last comparison during a span, or else 0.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sandbox_core.fs import atomic
from sandbox_core.fs.walk import remove_tree
from sandbox_core.fs.watcher import Once
from sandbox_core.log import logged
from sandbox_core.undo.records import Side
from sandbox_core.undo.shadow.stamp_index import PathStates, StampIndex
from sandbox_core.undo.undo_store import SHADOW_SESSIONS, UndoStore

VERSION = 1
_SLACK = 1 << 20  # It is written anew once it has doubled, and grown by this many bytes.
_RESERVE = 1 << 18  # These bytes are given up to write a journal on a full disk.


class Span(NamedTuple):
    """A stretch of time whose changes are one call's, or if `is_uncertain` may be.

    `call` is the call's description, as `Journal` takes it.
    """

    call: str
    is_uncertain: bool = False


class Abandoned(NamedTuple):
    """What a killed session knew. Its journal has the paths in `noted` already."""

    stamps: StampIndex
    span: Span
    noted: set[str]
    compared: int


class IndexFile:
    """Writes one session's index. Create it under the store's lock, lest it look abandoned."""

    def __init__(self, store: UndoStore) -> None:
        self._store = store
        self._folder = f"{store.folder}/{SHADOW_SESSIONS}/{os.urandom(8).hex()}"
        store.place.folders.make_private(Path(self._folder))
        self.draft = f"{self._folder}/copy"
        self._lock = os.open(self._folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._path = f"{self._folder}/index"
        self._room = -1  # So many more bytes may be added. If none, the file is outdated.
        self._span: Span | None = None

    def is_gone(self) -> bool:
        """Whether `pinfold undo --forget` has removed it."""
        return not os.path.lexists(self._folder)

    def begin(self, index: StampIndex, span: Span | None) -> None:
        """Says whose the changes are from now on."""
        self._span = span
        self._save(index, [["span", span]], time.time_ns())

    def add(self, index: StampIndex, changes: Sequence[PathStates], compared: int) -> None:
        """Adds the `changes` that `index` has just had, once the span's journal has them."""
        lines = [["changes", [(each.path, each.new) for each in changes]]]
        self._save(index, lines * bool(changes), compared)

    def give_up_reserve(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/reserve")
        self._room = -1

    def take_reversed(self) -> set[str]:
        """The paths that an undo or a redo has changed since this was last asked."""
        with suppress(FileNotFoundError):
            paths = os.fsdecode((file := Path(self._folder, "reversed")).read_bytes())
            file.unlink()
            return {*paths.split("\0")}
        return set()

    def others_tops(self) -> set[str]:
        """The folders that the other sessions cover."""
        tops: set[str] = set()
        for folder in {*_sessions(self._store)} - {self._folder}:
            with suppress(FileNotFoundError):
                tops.update(os.fsdecode(Path(folder, "tops").read_bytes()).split("\0"))
        return tops - {""}

    def others_compared(self) -> int:
        """A time by which every other session has noted the changes that it needs copies for."""
        times = [time.time_ns()]
        for folder in _sessions(self._store):
            with suppress(FileNotFoundError):
                times += [os.stat(f"{folder}/index").st_mtime_ns] * (folder != self._folder)
        return min(filter(None, times))

    def close(self, is_finished: bool) -> None:
        """Unless all has been noted, it stays for `recovery`."""
        if is_finished:
            with logged(OSError):
                remove_tree(self._folder)
        os.close(self._lock)

    def _save(self, index: StampIndex, lines: Sequence[object], compared: int) -> None:
        try:
            if index.is_reshaped or self._room < 0:
                self._write_whole(index)
            elif lines:
                with open(self._path, "ab") as file:
                    self._room -= file.write(_encoded(lines))
            os.utime(self._path, ns=(compared if self._span else 0,) * 2)
        except OSError:  # An outdated index would give a later call's changes to an earlier one.
            self._room = -1
            with suppress(FileNotFoundError):
                os.unlink(self._path)

    def _write_whole(self, index: StampIndex) -> None:
        tables = index.top_states, index.folders, index.unlisted
        data = _encoded([[VERSION, index.tops, [*index.skipped], *tables], ["span", self._span]])
        Path(draft := f"{self._path}.draft").write_bytes(data)
        os.rename(draft, self._path)  # noqa: TID251
        self._room, index.is_reshaped = len(data) + _SLACK, False
        with logged(OSError):
            atomic.replace(f"{self._folder}/tops", os.fsencode("\0".join(index.tops)))
            Path(self._folder, "reserve").write_bytes(os.urandom(_RESERVE))


def note_reversed(store: UndoStore, paths: Iterable[str]) -> None:
    """Tells the sessions that an undo is about to change `paths`, which is no job's doing."""
    data = os.fsencode("".join(f"{path}\0" for path in paths))
    for folder in _sessions(store):
        with logged(OSError), open(f"{folder}/reversed", "ab") as file:
            file.write(data)


def abandoned(store: UndoStore) -> Iterator[Abandoned]:
    """Yields each session that was killed in a span, and then removes it. Needs the lock."""
    for folder in filterfalse(_is_alive, _sessions(store)):
        found = None
        with suppress(FileNotFoundError), open(f"{folder}/index", "rb") as file:
            if re.match(rb"\[(?!%d,)\d" % VERSION, file.peek(16)):
                continue  # It is a later release's.
            with logged(ValueError, TypeError):
                found = _read(file)
        if found:
            yield found
        remove_tree(folder)


def _read(file: BinaryIO) -> Abandoned | None:
    _, tops, skipped, top_states, folders, unlisted = json.loads(file.readline())
    index, span, noted = StampIndex(tops, skipped, Once()), None, set[str]()
    index.top_states, index.unlisted = _table(top_states), unlisted
    index.folders = {folder: _table(table) for folder, table in folders.items()}
    for tag, content in (json.loads(line) for line in file if line.endswith(b"\n")):
        if tag == "span":
            span, noted = content and Span(*content), set()
            continue
        for path, side in content:
            index.replay(path, Side(*side))
            noted.add(path)
    return Abandoned(index, span, noted, os.fstat(file.fileno()).st_mtime_ns) if span else None


def _table(fields: dict[str, list[object]]) -> dict[str, Side]:
    return {name: Side._make(side) for name, side in fields.items()}


def _encoded(lines: Iterable[object]) -> bytes:
    texts = (json.dumps(line, separators=(",", ":"), check_circular=False) for line in lines)
    return "".join(f"{text}\n" for text in texts).encode()


def _sessions(store: UndoStore) -> list[str]:
    return [f"{store.folder}/{SHADOW_SESSIONS}/{name}" for name in store.names(SHADOW_SESSIONS)]


def _is_alive(folder: str) -> bool:
    """Whether a session holds its folder, or is just removing it."""
    with suppress(FileNotFoundError, BlockingIOError):
        fd = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finally:
            os.close(fd)
        return False
    return True
