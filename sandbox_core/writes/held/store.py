"""One project's held changes, shared by its sessions and by the user's terminal."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import threading
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from sandbox_core.broker.lock import brokers_paused
from sandbox_core.confine.backend import Copy
from sandbox_core.fs import atomic, disk
from sandbox_core.fs.nofollow import Content
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import inside
from sandbox_core.writes.held import stubs, versions
from sandbox_core.writes.held.copy import CONFIG, MASKED, PLAIN, VERSION, HeldCopy
from sandbox_core.writes.held.masked_copy import MaskedCopy
from sandbox_core.writes.held.versions import PathItem

CONFLICT = "conflict"  # a command's version of a file that the user has changed since
REMOVED = "removed"  # the user's file, which a command was allowed to remove
QUARANTINED = "quarantined"  # what the first release moved away, which may be the user's own


class Kept(NamedTuple):
    """A file that the store keeps for the user to decide on, and that no command sees."""

    folder: Path
    path: str
    reason: str
    # Whether the user has been told of it.
    told: bool
    has_keys: bool = False  # It was masked, so its content is never shown.

    @property
    def content(self) -> Path:
        return self.folder / "content"

    @property
    def item(self) -> PathItem | None:
        return versions.read(str(self.content))


class HeldStore:
    """The copies and the kept files of one project, as they are on the disk.

    Use it within `locked`, which loads them. Only the locks and `is_empty` work outside that.
    """

    def __init__(self, place: Place) -> None:
        self._place = place
        self.folder = place.folders.project_state(place.root) / "held"
        self._entries = self.folder / "entries"
        self._copies: dict[str, HeldCopy] = {}  # by the name of its folder
        self._kept: list[Kept] = []
        self._thread_lock = threading.RLock()
        self._depth = 0
        self._in_use: int | None = None
        self._size = 0
        # The sizes of the files that commands have opened since `_size` was measured.
        self._growing: dict[str, int] = {}

    @property
    def turn(self) -> str:
        """The file that the brokers of this repository lock for each call."""
        state = self._place.folders.project_state(self._place.main_root)
        (path := self._place.folders.make_private(state) / "broker.lock").touch()
        return str(path)

    @property
    def git_record(self) -> Path:
        """The record of `users_git`. It lies among the entries, so that `is_empty` counts it."""
        return self._entries / "users-git.json"

    @property
    def copies(self) -> list[HeldCopy]:
        return sorted(self._copies.values(), key=lambda copy: copy.root)

    @property
    def kept(self) -> list[Kept]:
        return list(self._kept)

    def is_empty(self) -> bool:
        try:
            return not os.listdir(self._entries)
        except FileNotFoundError:
            return True

    def between_calls(self, patience: float = 0) -> AbstractContextManager[None]:
        """Takes the brokers' turn, so that no command writes anything until the block ends."""
        return brokers_paused(self.turn, patience)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the store against other threads and processes, and loads it. It may be nested."""
        with self._thread_lock:
            lock = None if self._depth else self._open("lock")
            self._depth += 1
            try:
                if lock is not None:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    self._load()
                yield
            finally:
                self._depth -= 1
                if lock is not None:
                    os.close(lock)

    def use(self, running: bool) -> None:
        """Says whether this session has commands running.

        While any session has, no copy or stub is taken from under them.
        """
        if running and self._in_use is None:
            self._in_use = self._open("in-use")
            fcntl.flock(self._in_use, fcntl.LOCK_SH)
        elif not running and self._in_use is not None:
            os.close(self._in_use)
            self._in_use = None

    @contextmanager
    def unused(self) -> Iterator[bool]:
        """Whether no command runs in this project. None starts until the block ends."""
        probe = self._open("in-use")
        try:
            try:
                fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True
        finally:
            os.close(probe)

    def has_commands(self) -> bool:
        """Whether a command runs in this project, in any session."""
        with self.unused() as unused:
            return not unused

    def covering(self, path: str) -> HeldCopy | None:
        """The innermost copy in which `path` lies."""
        return next((copy for copy in reversed(self.copies) if inside(path, copy.root)), None)

    def configs(self) -> dict[str, str]:
        """The copy of each of git's configuration files that has held keys."""
        return {c.root: c.source for c in self.copies if c.nature == CONFIG and c.keys}

    def lingering(self) -> frozenset[str]:
        """The files whose removal is held, which no mount can show."""
        return frozenset(c.root for c in self.copies if c.is_removed and c.base and not c.is_folder)

    def at(self, root: str) -> HeldCopy | None:
        return next((copy for copy in self._copies.values() if copy.root == root), None)

    def begin(
        self,
        root: str,
        is_folder: bool,
        files: FileRules,
        nature: str,
        model: str,
        stand_in: str | None = None,
    ) -> HeldCopy:
        """Makes a copy of `root`, for a command to write. Raises OSError if there is no room.

        The copy of a masked file is made from its `stand_in`.
        """
        self._measure()
        folder = self.new_folder(f"copy-{os.urandom(8).hex()}")
        copy = MaskedCopy(folder, root) if stand_in else HeldCopy(folder, root, nature, model)
        try:
            if stand_in and isinstance(copy, MaskedCopy):
                copy.start_from(Path(stand_in).read_bytes())
            copy.fill(is_folder, files, versions.MAX_BYTES - self._size)
            copy.save()
        except OSError:
            versions.remove_tree(str(folder))
            raise
        self._copies[folder.name] = copy
        self._measure()
        return copy

    def drop(self, copy: HeldCopy) -> None:
        stubs.remove(copy.root)
        self._remove(self._copies.pop(copy.folder.name).folder)

    def keep(
        self, path: str, item: PathItem, reason: str = CONFLICT, has_keys: bool = False
    ) -> None:
        """Keeps a version of `path` for the user. A newer conflict replaces an older one."""
        for older in self._kept:
            if older.path == path and older.reason == reason == CONFLICT:
                self.forget(older)
        kept = Kept(self.new_folder(f"kept-{os.urandom(8).hex()}"), path, reason, False, has_keys)
        versions.put(str(kept.content), item)
        self.mark(kept)

    def new_folder(self, name: str) -> Path:
        """Makes the folder for an entry. It counts as one once it has a record."""
        (folder := self._entries / name).mkdir(exist_ok=True)
        return folder

    def mark(self, kept: Kept) -> None:
        """Writes the record of a kept file."""
        fields = {"version": VERSION, "path": kept.path, "reason": kept.reason, "told": kept.told}
        fields |= {"keys": True} if kept.has_keys else {}
        atomic.replace(str(kept.folder / "record.json"), Content(json.dumps(fields).encode()))
        self._kept = [*(each for each in self._kept if each.folder != kept.folder), kept]

    def forget(self, kept: Kept) -> None:
        self._remove(kept.folder)
        self._kept = [each for each in self._kept if each.folder != kept.folder]

    def sync(self, files: FileRules | None = None) -> None:
        """Brings the user's changes into each copy. Their new names need the rules, `files`."""
        for copy in self.copies:
            self.sync_one(copy, files)
        self._measure()

    def sync_one(self, copy: HeldCopy, files: FileRules | None) -> None:
        if not copy.sync(self.keep, files):
            self.drop(copy)
            return
        # A file that comes back as it was, as when git returns to a branch, is still the user's.
        for kept in (k for k in self.kept if k.reason == REMOVED and inside(k.path, copy.root)):
            below = kept.path[len(copy.root) :]
            item = kept.item if below in copy.tree and below not in copy.base else None
            if item and item.version == copy.tree[below]:
                copy.apply(below, item)
                copy.save()
                self.forget(kept)

    def shown(self, files: FileRules) -> dict[str, Copy]:
        """The copies to mount for commands, by real path. It makes a stub where one is needed."""
        found = {}
        for copy in self.copies:
            is_masked = copy.nature == MASKED and files.held_root(copy.root)
            is_hidden = files.access(copy.root) == "hide" and not is_masked
            if is_hidden or (copy.is_removed and not copy.base):
                continue
            with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
                # With a base, it has only just gone, and the user's git may be about to create it.
                is_new = not (copy.base or disk.kind(copy.root))
                is_wanted = is_new and self._in_use is not None
                if is_wanted and files.access(os.path.dirname(copy.root)) == "write":
                    stubs.make(copy.root, copy.is_folder)
            source = os.lstat(copy.source)
            found[copy.root] = Copy(copy.source, source.st_dev, source.st_ino)
        return found

    def release(self, ending: bool = False, staged: Container[str] = ()) -> None:
        """Drops each copy that equalled its real path at the last `sync`, unless commands run.

        The other copies' stub files go too, since the user's git would add them. One that is
        `staged` stays, since git then sees at once if the user writes to it. When the session is
        `ending`, all stubs go.
        """
        with self.unused() as unused:
            for copy in self.copies if unused else ():
                could_be_added = copy.nature == PLAIN and not copy.is_folder
                if not copy.changed():
                    self.drop(copy)
                elif ending or (could_be_added and copy.root not in staged):
                    stubs.remove(copy.root)

    def admit(self, source: str) -> None:
        """Counts a file in a copy that a command is about to write. Raises OSError without room."""
        for path in [*self._growing][-8:]:
            with logged(OSError):
                self._growing[path] = max(os.lstat(path).st_size, self._growing[path])
        if self._size + sum(self._growing.values()) > versions.MAX_BYTES:
            self.sync()
            if self._size > versions.MAX_BYTES:
                raise versions.too_large(source)
        self._growing.setdefault(source, versions.Version(versions.FILE).cost)

    def drop_largest(self) -> list[str]:
        """Reverts the largest changes of the last `sync` until the rest fit. Returns the paths."""
        dropped = []
        sizes = ((c.tree[b].cost, b, c) for c in self.copies for b in c.changed() if b in c.tree)
        for cost, below, copy in sorted(sizes, key=lambda each: each[0], reverse=True):
            if self._size <= versions.MAX_BYTES:
                break
            if below and copy.tree[below].kind == versions.OTHER:
                versions.remove_tree(copy.source + below)
            copy.revert(below)
            self._size -= cost
            dropped.append(copy.root + below)
        if dropped:
            self.sync()
        return dropped

    @staticmethod
    @contextmanager
    def parsing(entry: Path) -> Iterator[None]:
        """Turns a failure to make sense of an entry's record into an error that names it."""
        try:
            yield
        except (ValueError, KeyError, TypeError):
            raise PinfoldError(
                printable(f"the held change in {entry} is damaged, or from a newer pinfold.")
                + "\n  Upgrade pinfold, or take what you need from there and remove it."
            ) from None

    def _measure(self) -> None:
        self._size = sum(v.cost for copy in self._copies.values() for v in copy.tree.values())
        self._growing = {}

    def _load(self) -> None:
        known, self._copies, self._kept = self._copies, {}, []
        for name in sorted({*os.listdir(self._entries)} - {self.git_record.name}):
            if name.endswith(atomic.DRAFT):  # A kill has cut short the writing of that record.
                (self._entries / name).unlink()
                continue
            folder = self._entries / name
            try:
                text = (folder / "record.json").read_bytes()
            except FileNotFoundError:  # whoever was making or removing it was killed
                versions.remove_tree(str(folder))
                continue
            with self.parsing(folder):
                self._adopt(folder, text, known.get(name))

    def _adopt(self, folder: Path, text: bytes, known: HeldCopy | None) -> None:
        if known is None:
            fields = json.loads(text)
            if fields["version"] != VERSION:
                raise ValueError
            if "reason" in fields:
                kept = Kept(folder, fields["path"], fields["reason"], fields["told"])
                self._kept.append(kept._replace(has_keys="keys" in fields))
                return
            if fields["nature"] == MASKED:
                known = MaskedCopy(folder, fields["root"])
            else:
                known = HeldCopy(folder, fields["root"], fields["nature"], fields["model"])
        known.load(text)
        self._copies[folder.name] = known

    def _remove(self, folder: Path) -> None:
        (folder / "record.json").unlink()
        versions.remove_tree(str(folder))

    def _open(self, name: str) -> int:
        if not os.path.isdir(self._entries):
            self._place.folders.make_private(self._entries)
        return os.open(self.folder / name, os.O_RDONLY | os.O_CREAT, 0o600)


class EmptyStore(HeldStore):
    """The store of a sandbox in which nothing is held: that of hooks, or of an MCP server.

    They see the real files. With the commands' copies in sight, the model could rewrite a guard in
    `.claude/hooks` and have it run before the user had accepted the change. It shares the
    project's locks, which placeholders need.
    """

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._entries = self.folder / "none"

    def begin(self, *_: object, **__: object) -> NoReturn:
        raise OSError(errno.EROFS, "it is protected, and only a command's change to it can be held")
