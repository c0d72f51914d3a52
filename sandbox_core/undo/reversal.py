"""Carries out a plan. It is recorded first, as any call is, so that a kill loses nothing."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache

from sandbox_core.fs import atomic, nofollow
from sandbox_core.fs.nofollow import Content
from sandbox_core.git.checks.contents import size_limit
from sandbox_core.git.checks.paths import Role
from sandbox_core.git.process import GitError
from sandbox_core.host.linux.files import clone, set_attributes
from sandbox_core.log import logged
from sandbox_core.undo import journal, keeping
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import PathEntry, Side, UndoRecord
from sandbox_core.undo.sealing import MAX_DIGESTS
from sandbox_core.undo.step_checks import StepChecks
from sandbox_core.undo.steps import CHANGED, CONTESTED, Step, UndoPlan
from sandbox_core.undo.undo_store import BEGUN
from sandbox_core.writes.terms import Failure, Refusal

_NO_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOTSUP)


def draft_name(record: UndoRecord) -> str:
    """The temporary name of a file that is being put back, until a rename puts it in place."""
    return record.name.call + atomic.DRAFT


class Reversal:
    """Carries out one plan. The empty `record` gains each step, and a failed step its `why`."""

    def __init__(
        self, record: UndoRecord, plan: UndoPlan, tree: PinnedTree, checks: StepChecks
    ) -> None:
        self._record, self._steps, self._tree = record, [*plan.active], tree
        self._checks = checks
        self._entries: dict[Step, PathEntry] = {}
        self._altered: set[int] = set()  # These inodes have had their mode or time set.
        # These folders are so new that nobody else can have filled them.
        self._made: set[str] = set()
        self._first_put: dict[tuple[int, int, int, int], Step] = {}
        self.is_as_planned = True

    def carry_out(self) -> list[PathEntry]:
        """Returns the entries of the steps that failed."""
        self._write_down()
        for step in self._steps:
            if step.moves_whole_folder and step.origin:
                self._attempt(self._move_folder, step)
                step.origin.why = step.why
        steps = [step for step in self._steps if not step.moves_whole_folder]
        for step in reversed(steps):
            if step.live.mode:
                self._attempt(self._clear, step)
        for step in steps:
            if step.target.mode and not step.why:
                self._attempt(self._put, step)
        return [entry for step, entry in self._entries.items() if step.why]

    def _write_down(self) -> None:
        """Saves the record before anything changes, with a mark that the undo has begun."""
        record, tree, now = self._record, self._tree, time.time_ns()
        numbers = {step: number for number, step in enumerate(self._steps)}
        name_of = cache(lambda source: str(source.name))
        start = len(record.store.folder)
        os.mkdir(record.files, 0o700)
        for step, number in numbers.items():
            after = step.target
            entry = PathEntry(record, number, now, step.path, step.live, after)
            if after.is_file:
                content = step.origin.path if step.origin else step.kept
                digest = tree.digest(content) if number < MAX_DIGESTS else ""
                entry.after = Side(after.mode, after.size, after.modified, 0, 0, digest)
                entry.taken = "" if step.origin else step.kept[start:]
                if journal.is_index(step.path):
                    with logged(OSError), tree.reading(content) as fd:
                        keeping.copy_to(fd, entry.kept + journal.AFTER)
            if step.destination in numbers:
                entry.moved_to = numbers[step.destination]
            elif step.moves_whole_folder and step.origin:
                entry.moved_to = numbers[step.origin]
            if step.live.is_file or step.live.is_folder:
                self._save_attributes(step, entry)
            sources = (*step.entries, step.content_of) if step.content_of else step.entries
            entry.sources = [(name_of(each.record), each.number) for each in sources]
            entry.is_approved = step.is_approved
            if step.is_forced or step.is_uncertain:
                record.about["forced"].append(number)
            record.entries[number] = self._entries[step] = entry
        nofollow.create(record.store.journal(record.name) + BEGUN)
        record.save()

    def _save_attributes(self, step: Step, entry: PathEntry) -> None:
        """Saves the extended attributes that the step may replace, for a redo."""
        with logged(OSError):
            if (packed := self._tree.attributes(step.path)) or step.attributes:
                atomic.replace(entry.kept + keeping.SAVED_ATTRIBUTES, packed, 0o600)

    def _move_folder(self, step: Step) -> None:
        from sandbox_core.host.linux import syscalls  # It cannot be imported on macOS.

        assert step.origin
        above, old = self._tree.beside(step.origin.path, writing=True)
        source = os.dup(above)
        try:
            folder, name = self._tree.beside(step.path, writing=True)
            syscalls.renameat2(source, old, folder, name, syscalls.RENAME_NOREPLACE)
        finally:
            os.close(source)
        self._tree.close()  # It knows the folders in there by their old names.

    def _attempt(self, act: Callable[[Step], None], step: Step) -> None:
        try:
            act(step)
        except Refusal as refusal:
            step.why = refusal.reason
        except Failure:
            step.why = "it is protected now"
        except FileExistsError:
            step.why = CONTESTED
        except (OSError, GitError) as error:
            step.why = getattr(error, "strerror", None) or str(error)

    def _clear(self, step: Step) -> None:
        """Takes away what is there, unless a file can take its place in one move."""
        tree, live, target = self._tree, step.live, step.target
        is_replaced = live.is_file and target.is_file and step.destination in (None, step)
        if is_replaced or (live.is_folder and target.is_folder):
            return
        if live.is_folder:
            tree.remove_folder(step.path)
            return
        self._expect(step, live)
        folder, name = tree.beside(step.path, writing=True)
        if live.is_file and step.destination and step.destination.is_active:
            self._take(step.path, step.destination.kept, is_passing=True)
        elif live.is_file:
            self._take(step.path, self._entries[step].kept, is_passing=False)
        else:
            os.unlink(name, dir_fd=folder)

    def _take(self, path: str, kept: str, is_passing: bool) -> None:
        """Moves a file into the store, or copies it if it could still be written there.

        `is_passing` means that it goes on to another path in this same undo.
        """
        if is_passing or self._is_alone(path):
            folder, name = self._tree.beside(path)
            try:
                os.rename(name, kept, src_dir_fd=folder)  # noqa: TID251
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
            else:
                _admit_to_store(kept, lambda: self._tree.move(kept, path))
                return
        self._copy(path, kept)
        folder, name = self._tree.beside(path)
        os.unlink(name, dir_fd=folder)

    def _put(self, step: Step) -> None:
        tree, path, target = self._tree, step.path, step.target
        folder, name = tree.beside(path, writing=True)
        role = self._checks.admit(step)
        if target.is_file:
            self._put_file(step, role)
        elif target.is_folder:
            if not step.live.is_folder:
                os.mkdir(name, stat.S_IMODE(target.mode) | stat.S_IRWXU, dir_fd=folder)
                self._made.add(path)
            tree.set_folder_mode(path, target.mode)
        elif target.kind == stat.S_IFLNK:
            os.symlink(target.text, name, dir_fd=folder)
            os.utime(name, ns=(target.modified,) * 2, dir_fd=folder, follow_symlinks=False)
        else:
            os.mkfifo(name, stat.S_IMODE(target.mode), dir_fd=folder)
            with tree.pinned_file(path) as pipe:
                os.chmod(pipe, stat.S_IMODE(target.mode))
        if not role and (attributes := step.attributes) is not None:
            with logged(OSError), tree.pinned_file(path) as file:  # The content is back even so.
                os.chmod(file, stat.S_IMODE(target.mode) | stat.S_IWUSR)
                set_attributes(file, attributes)
                if target.is_folder:
                    tree.set_folder_mode(path, target.mode)
                else:
                    os.chmod(file, stat.S_IMODE(target.mode))

    def _put_file(self, step: Step, role: Role | None) -> None:
        tree, path, target = self._tree, step.path, step.target
        replaces = step.live.is_file and step.destination in (None, step)
        if replaces:
            self._expect(step, step.live)
        elif path.rpartition("/")[0] not in self._made and tree.look(path).mode:
            raise OSError(errno.EBUSY, CHANGED)
        if step.origin is step:
            self._altered.add(step.live.inode)
            with tree.pinned_file(path) as file:
                _set_mode_and_time(file, target)
            return
        found = step.found or os.lstat(step.kept)
        if role:
            self._put_checked(step, role, replaces)
            return
        if replaces:
            self._keep(step)
        if not step.origin and self._restore_hard_link(step):
            return
        if step.origin or found.st_nlink == 1:
            if (found.st_mode, found.st_mtime_ns) != (target.mode, target.modified):
                self._altered.add(found.st_ino)
                _set_mode_and_time(step.kept, target)
            try:
                tree.move(step.kept, path)
                return
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
        self._put_a_copy(step)

    def _restore_hard_link(self, step: Step) -> bool:
        """Links the path to an earlier step's, if the two were one file. Returns whether it did."""
        first = self._first_put.setdefault(step.target[:4], step)
        if first is step or first.why or not all(map(self._checks.is_ordinary, (first, step))):
            return False
        if not self._tree.have_one_content(first.path, step.kept):
            return False
        draft = draft_name(self._record)
        try:
            self._tree.link(first.path, f"{os.path.dirname(step.path)}/{draft}")
        except OSError as error:
            if error.errno not in _NO_LINK:
                raise
            return False
        folder, name = self._tree.beside(step.path)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)  # noqa: TID251
        return True

    def _put_a_copy(self, step: Step) -> None:
        draft = draft_name(self._record)
        os.chmod(step.kept, 0o600)
        with open(step.kept, "rb") as source:
            folder, name = self._tree.beside(step.path)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            try:
                with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                    clone(source.fileno(), file.fileno())
                    _set_mode_and_time(file.fileno(), step.target)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)  # noqa: TID251
            except OSError:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
                raise
        if step.origin:
            os.unlink(step.kept)

    def _put_checked(self, step: Step, role: Role, replaces: bool) -> None:
        """Restores the harmless part of a file that git obeys, under git's own lock.

        It becomes a new file, so that no command has a descriptor on it.
        """
        path, target = step.path, step.target
        os.chmod(step.kept, 0o600)
        wanted = nofollow.read(step.kept, size_limit(role)).data
        data = self._checks.checked(step, role, wanted)
        if replaces:
            self._copy(path, self._entries[step].kept)
        draft = f"{os.path.dirname(path)}/{draft_name(self._record)}"
        lock = f"{path}.lock"
        with nullcontext() if role not in (Role.INDEX, Role.CONFIG) else self._locking(lock):
            if replaces:
                self._expect(step, step.live)
            content = Content(data, target.modified)
            atomic.replace(path, content, stat.S_IMODE(target.mode), draft=draft)
        if data != wanted:
            self._entries[step].after, self.is_as_planned = self._tree.look(path), False
        if step.origin:
            os.unlink(step.kept)

    @contextmanager
    def _locking(self, lock: str) -> Iterator[None]:
        """Takes git's lock with a symbolic link, which says whose it is if a kill leaves it."""
        folder, name = self._tree.beside(lock)
        os.symlink(draft_name(self._record), name, dir_fd=folder)
        try:
            yield
        finally:
            nofollow.remove(lock)

    def _keep(self, step: Step) -> None:
        """Keeps the file that the step is about to replace, for a redo."""
        kept = self._entries[step].kept
        if self._is_alone(step.path):
            folder, name = self._tree.beside(step.path)
            try:
                os.link(name, kept, src_dir_fd=folder, follow_symlinks=False)
            except OSError as error:
                if error.errno not in _NO_LINK:
                    raise
            else:
                _admit_to_store(kept)
                return
        self._copy(step.path, kept)

    def _copy(self, path: str, kept: str) -> None:
        with self._tree.reading(path) as fd:
            keeping.copy_to(fd, kept)

    def _is_alone(self, path: str) -> bool:
        """Whether nothing could write it once it is in the store."""
        try:
            with self._tree.reading(path) as fd:
                return os.fstat(fd).st_nlink == 1 and keeping.has_writer(fd) is False
        except PermissionError:  # It cannot be copied either.
            return True

    def _expect(self, step: Step, live: Side) -> None:
        """Raises OSError if the path is no longer as the plan found it.

        A step on another hard link of the same file may have changed its mode and its time.
        """
        now = self._tree.look(step.path)
        if now[:4] != live[:4] and not (now.is_file and now.inode in self._altered):
            raise OSError(errno.EBUSY, CHANGED)


def _admit_to_store(kept: str, give_back: Callable[[], None] = lambda: None) -> None:
    """Raises OSError unless what has just come into the store is a plain file.

    Names in the store are trusted. Without the broker, a job runs on during an undo, and may have
    put a link in the file's place since it was last looked at.
    """
    if not stat.S_ISREG(os.lstat(kept).st_mode):
        try:
            give_back()
        finally:
            with suppress(FileNotFoundError):
                os.unlink(kept)
        raise OSError(errno.EBUSY, CHANGED)


def _set_mode_and_time(file: str | int, side: Side) -> None:
    os.chmod(file, stat.S_IMODE(side.mode))
    os.utime(file, ns=(side.modified, side.modified))
