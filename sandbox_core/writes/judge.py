"""Answers the broker: it gathers an operation's facts, has them decided, and acts on that."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from pathlib import Path

from sandbox_core import log
from sandbox_core.broker import operations as op
from sandbox_core.broker.verdicts import DONE, FAIL, GO, MOVE, Verdict
from sandbox_core.confine.backend import Broker
from sandbox_core.confine.plan import Plan
from sandbox_core.fs.faults import describe
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.lock_names import GIT_LOCKS
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, tilde
from sandbox_core.writes import git_locks, moves, pins, worktree_removal
from sandbox_core.writes.checked_writes import CheckedWrites
from sandbox_core.writes.decision import (
    Checked,
    Direct,
    Handling,
    Held,
    Transfer,
    decide,
    source_of,
)
from sandbox_core.writes.facts import FactFinder
from sandbox_core.writes.held.store import HeldStore
from sandbox_core.writes.held.users_git import UsersGit, sandbox_config
from sandbox_core.writes.held_writes import HeldWrites, is_empty_folder
from sandbox_core.writes.refused import Attempt, RefusedWrite, RefusedWrites
from sandbox_core.writes.terms import IN_THEIR_TERMINAL, Failure, Refusal, Terms

_BY_A_RULE = (errno.EROFS, errno.EBUSY)


class WriteJudge:
    """The judge of one session's writes. `folder` is that session's own.

    Every refusal is added to `refused`. `report` also gets those that no rule in the settings
    accounts for. `terms` and `broker` are set before the first command starts.
    """

    terms: Terms
    broker: Broker

    def __init__(
        self, place: Place, folder: Path, store: HeldStore, report: Callable[[Decision], None]
    ) -> None:
        self._place, self._store, self._report = place, store, report
        self._folder = real_path(folder)
        self._facts = FactFinder(store)
        self.refused = RefusedWrites()
        self.held = HeldWrites(place, store, lambda: self.terms, self.show)
        self.users_git = UsersGit(place, store, sandbox_config(folder))
        self.checked = CheckedWrites(
            folder, store, self.held, self.users_git, self._facts.is_commands_own
        )

    def __call__(self, operation: op.Operation, content: int = -1) -> Verdict:
        """Give the verdict on `operation`. `content` is the descriptor of a Delivery."""
        if isinstance(operation, op.Connect):
            self.refused.add(RefusedWrite(operation.path, errno.EACCES))
            return Verdict(FAIL, errno.EACCES)
        terms = self.terms
        known = set(terms.git.added_targets)
        try:
            self._await_pins(operation)
            with self._store.locked():
                verdict = self._answer(terms, operation, content)
        except Exception as error:  # Whatever went wrong, it fails this one call and no other.
            return Verdict(FAIL, self._refuse(operation, error))
        log.debug("the broker asked about a %s: %s", type(operation).__name__.lower(), verdict.how)
        verdict.doubted = tuple(terms.git.added_targets - known)
        return verdict

    def explain(self, path: str, error: int, action: str, reason: str, rule: str, fix: str) -> None:
        """Tell of a call that the broker has refused by itself."""
        origin = Origin(Scope.BUILTIN, rule)
        self._tell(Refusal(action, path or self._place.root, reason, fix, rule=origin), error)

    def decide(self, terms: Terms, operation: op.Operation) -> Handling:
        """How `operation` would be handled. Call it under the store's lock. Raises Failure."""
        return decide(operation, terms.plan, self._facts.of(operation, terms))

    def check_rename(self, rename: op.Rename) -> None:
        """Raises Failure unless `rename` may be made as it is. Call it under the store's lock."""
        self._await_pins(rename)
        if (handling := self.decide(self.terms, rename)) != Direct():
            raise Failure(errno.EXDEV)
        self._rename(self.terms, rename, handling)

    def show(self) -> None:
        """Mount the store's copies for the commands. Call it under the store's lock."""
        files = self.terms.plan.files
        copies = self._store.shown(files)
        self.users_git.follow()
        self.broker.show(copies | self.users_git.twins(files))

    def enter(self, folder: str) -> None:
        """Mount the copy of a held `folder`, before a command starts in it."""
        if self.terms.plan.held_root(folder):
            self(op.Enter(folder, stat.S_IFDIR))

    def _await_pins(self, operation: op.Operation) -> None:
        """Keep links off the paths that file tools are using. It may wait, so it takes no lock."""
        folders = self._place.folders
        if isinstance(operation, op.Rename):
            for old, new, kind in operation.moves():
                if kind == stat.S_IFDIR:
                    pins.let_calls_finish(folders, old)
                    pins.make_way(folders, new, source_folder=old)
                elif kind == stat.S_IFLNK:
                    pins.make_way(folders, new)
        elif _makes_link(operation):
            pins.make_way(folders, operation.path)

    def _answer(self, terms: Terms, operation: op.Operation, content: int) -> Verdict:
        """Answer what is not a write of its own, and have each write decided and carried out."""
        path = operation.path
        # git is about to look at the files when it takes a lock, and must find no copy out of date.
        is_due = isinstance(operation, op.Remount) or os.path.basename(path) in GIT_LOCKS
        if is_due and self._store.copies:
            self._store.sync(terms.plan.files)
            self.show()
        match operation:
            case op.Remount():
                return Verdict(GO)
            case op.Displace(socket=socket):
                raise moves.displacing(path, tilde(socket, self._place.home) or "it")
            case op.BreakLock():
                git_locks.check_breaking(path)
                return Verdict(GO)
            case op.RemoveWorktree(argument=argument):
                worktree_removal.check_removal(terms, self.held, self.checked, path, argument)
                return Verdict(GO)
            case op.Vacate():
                return Verdict(DONE if self.held.vacate(path) else GO)
            case op.Removal(kind=0) | op.SetAttributes(kind=0) | op.Enter(kind=0):
                raise Failure(errno.ENOENT)
            case _ if _is_in_a_layer(operation, terms.plan):
                return Verdict(GO)
            case op.Rename():
                return self._rename(terms, operation, self.decide(terms, operation))
        return self._write(terms, operation, self.decide(terms, operation), content)

    def _write(
        self, terms: Terms, operation: op.Operation, handling: Handling, content: int
    ) -> Verdict:
        """Carry out the handling of an operation on one path, after the checks of its own kind."""
        path, is_held = operation.path, isinstance(handling, Held)
        if isinstance(operation, op.Mkdir):
            self.checked.refuse_migration(terms, path)
        # A link inside a copy leads nothing astray until the user has accepted it.
        if _makes_link(operation) and not (isinstance(handling, Held) and handling.root != path):
            target = operation.target if isinstance(operation, op.Symlink) else ""
            moves.check_link(terms, path, target)
        is_on_folder = isinstance(operation, op.Mkdir | op.Rmdir | op.Enter)
        if isinstance(handling, Checked) and not is_on_folder:
            return self.checked.decide(terms, operation, handling.role, handling.is_ruled, content)
        if isinstance(operation, op.Delivery):
            return self.checked.write_through(operation, is_held, content)
        if isinstance(handling, Held):
            verdict = self.held.carry_out(operation, handling)
            if isinstance(operation, op.Unlink):
                self._before_removal(path)
            return verdict
        if isinstance(operation, op.Unlink):
            self._before_removal(path)
        if isinstance(operation, op.Rmdir) and terms.plan.files.held_root(os.path.dirname(path)):
            # This is an exception to a held folder, such as `.claude/worktrees`, and so is mounted
            # on. As with the held folder itself, commands go on seeing it, empty.
            return Verdict(DONE if is_empty_folder(path) else GO)
        if not operation.kind and isinstance(operation, op.Making | op.Write):
            self.checked.before_making(terms, path, isinstance(operation, op.Mkdir))
        return Verdict(GO)

    def _rename(self, terms: Terms, rename: op.Rename, handling: Handling) -> Verdict:
        """Carry out the handling of a rename, after the checks of what it takes along."""
        old, new, is_folder = rename.source, rename.path, rename.source_kind == stat.S_IFDIR
        match handling:
            case Held():
                self._before_removal(old)
                return self.held.carry_out(rename, handling)
            case Transfer(source=source, target=target):
                if isinstance(source, Checked):
                    self.checked.check_removal(terms, old, source.role, source.is_ruled)
                elif isinstance(source, Held) and source.root == old:
                    self.held.check_rename(old)
                return Verdict(MOVE, is_checked=isinstance(target, Checked))
            case Direct() if old != new:
                for path in () if is_folder else (old, new):
                    self._before_removal(path)
                if is_folder and not rename.kind:
                    self.checked.absorbs(terms, old, new)
                for move in rename.moves():
                    moves.check(terms, self._store, *move)
                if not rename.kind:
                    self.checked.before_making(terms, new, is_folder)
        return Verdict(GO)

    def _before_removal(self, path: str) -> None:
        if self.users_git.before_removal(path):
            self.show()

    def _refuse(self, operation: op.Operation, error: Exception) -> int:
        """Record why `operation` fails, and return the error number that the command gets."""
        if isinstance(error, Refusal):
            refusal, number = error, error.error
        elif isinstance(error, Failure):
            # The sandbox tests itself as it starts, with writes to the session's own folder.
            is_expected = isinstance(operation, op.Enter) or inside(operation.path, self._folder)
            if error.error in _BY_A_RULE and not is_expected:
                path = error.path or operation.path
                self.refused.add(RefusedWrite(path, error.error, attempt=_attempt(operation)))
            return error.error
        else:
            log.failure("a write could not be judged", error)
            cause = getattr(error, "strerror", None) or describe(error)
            fix = "If it is held changes that are in the way, see `pinfold changes`."
            fix = fix if isinstance(error, OSError | PinfoldError) else IN_THEIR_TERMINAL
            refusal = Refusal("write", operation.path, cause.rstrip("."), fix)
            number = getattr(error, "errno", None) or errno.EIO
        # The call that wrote a draft is over when that is submitted, so the command sees no error.
        self._tell(refusal, 0 if isinstance(operation, op.Submit) else refusal.error)
        return number

    def _tell(self, refusal: Refusal, error: int) -> None:
        subject, rule = tilde(refusal.path, self._place.home), refusal.rule
        decision = Decision(False, refusal.action, subject, refusal.reason, rule, (refusal.fix,))
        self.refused.add(RefusedWrite(refusal.path, error, decision))
        self._report(decision)


def _attempt(operation: op.Operation) -> Attempt:
    if isinstance(operation, op.Mkdir):
        return "folder"
    if isinstance(operation, op.Write | op.Create):
        return "file"
    return "name" if isinstance(operation, op.Making | op.Removal | op.Rename) else ""


def _is_in_a_layer(operation: op.Operation, plan: Plan) -> bool:
    """Whether it is made where a layer covers a read-only folder, so that no rule is about it.

    Raises Failure for a rename or a link with only one end there, as the kernel would.
    """
    ends = filter(None, (operation, source_of(operation)))
    covered = {any(inside(end.path, folder) for folder in plan.covered) for end in ends}
    if len(covered) > 1:
        raise Failure(errno.EXDEV)
    return covered.pop()


def _makes_link(operation: op.Operation) -> bool:
    """Whether it puts a symbolic link at a free name, by making one or by naming one again."""
    is_second_name = isinstance(operation, op.HardLink) and operation.source_kind == stat.S_IFLNK
    return not operation.kind and (is_second_name or isinstance(operation, op.Symlink))
