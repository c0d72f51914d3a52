"""Finds the route of each write that the broker asks about, and hands it on."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sandbox_core import log
from sandbox_core.broker.verdicts import DONE, FAIL, GO, MOVE, Question, Verdict
from sandbox_core.confine.backend import Broker
from sandbox_core.fs import atomic
from sandbox_core.fs.faults import describe
from sandbox_core.fs.links import PATH_MAX, real_path
from sandbox_core.git.checks.git_paths import LOCKS, GitPaths, Role
from sandbox_core.git.formats import layout
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, tilde
from sandbox_core.writes import dismantling, moves, pins
from sandbox_core.writes.checked_writes import CheckedWrites
from sandbox_core.writes.held import versions
from sandbox_core.writes.held.copy import HOOKS, PLAIN, UNKNOWN
from sandbox_core.writes.held.store import HeldStore
from sandbox_core.writes.held_writes import HeldWrites, is_empty_folder
from sandbox_core.writes.refused import RefusedWrite, RefusedWrites
from sandbox_core.writes.terms import IN_THEIR_TERMINAL, Failure, Refusal, Terms

_BY_A_RULE = (errno.EROFS, errno.EBUSY)
_MAKES = ("create", "mkdir", "mknod", "symlink", "link")
_REMOVES = ("unlink", "rmdir")
_STREAMS = (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFBLK, stat.S_IFSOCK)
_MAX_MADE = 100_000
# The checks look at names beside and below a path, and each of those has to fit in a system call.
_MAX_CHECKED = PATH_MAX - 512
_MAX_HELD_ROOT = _MAX_CHECKED - versions.MAX_LENGTH


class Route(NamedTuple):
    """With neither a `root` nor a `role`, the write goes straight to the path."""

    root: str = ""  # of the copy that takes it
    nature: str = PLAIN
    role: Role | None = None  # of a file whose content is checked
    is_ruled: bool = False  # a rule protects it, besides its role


class WriteJudge:
    """`report` gets each refusal that no rule accounts for, and `refused` every one."""

    def __init__(
        self, place: Place, workshop: Path, store: HeldStore, report: Callable[[Decision], None]
    ) -> None:
        self.terms: Terms  # set before the first command starts
        self.broker: Broker
        self._place, self._store, self._report = place, store, report
        self._workshop = real_path(workshop)
        self._made: set[str] = set()  # by commands, under a name that a wildcard hides
        self.refused = RefusedWrites()
        self.held = HeldWrites(place, store, lambda: self.terms, self.show)
        self.checked = CheckedWrites(workshop, store, self.held, self._made.__contains__)

    def __call__(self, question: Question, content: int = -1) -> Verdict:
        if question.action == "connect":
            self.refused.add(RefusedWrite(question.path, errno.EACCES))
            return Verdict(FAIL, errno.EACCES)
        terms = self.terms
        known = set(terms.git.added_ways)
        try:
            self._await_pins(question)
            with self._store.locked():
                verdict = self._decide(terms, question, content)
        except Refusal as refusal:
            self._refuse(question, refusal)
            return Verdict(FAIL, refusal.error)
        except Failure as failure:
            is_probe = inside(question.path, self._workshop)  # of the sandbox, as it starts
            if failure.error in _BY_A_RULE and question.action != "enter" and not is_probe:
                self.refused.add(RefusedWrite(failure.path or question.path, failure.error))
            return Verdict(FAIL, failure.error)
        except Exception as error:  # Whatever went wrong, it fails this one call and no other.
            log.failure("a write could not be judged", error)
            cause = getattr(error, "strerror", None) or describe(error)
            fix = "If it is held changes that are in the way, see `pinfold changes`."
            fix = fix if isinstance(error, OSError | PinfoldError) else IN_THEIR_TERMINAL
            self._refuse(question, Refusal("write", question.path, cause.rstrip("."), fix))
            return Verdict(FAIL, getattr(error, "errno", None) or errno.EIO)
        log.debug("the broker asked about a %s: %s", question.action, verdict.how)
        verdict.doubted = tuple(terms.git.added_ways - known)
        return verdict

    def explain(self, path: str, error: int, action: str, reason: str, rule: str, fix: str) -> None:
        """Tell of a call that the broker has refused by itself."""
        origin = Origin(Scope.BUILTIN, rule)
        self._tell(Refusal(action, path or self._place.root, reason, fix, rule=origin), error)

    def show(self) -> None:
        """Under the store's lock."""
        self.broker.show(self._store.shown(self.terms.plan.files))

    def enter(self, folder: str) -> None:
        """Before a command starts in `folder`."""
        if self.terms.plan.files.held_root(folder):
            self(Question("enter", folder, stat.S_IFDIR))

    def route(self, question: Question) -> Route:
        """For undo, which writes as a command would. Raises Failure."""
        return self._route(self.terms, question)

    def _await_pins(self, question: Question) -> None:
        """Keep links off the paths that file tools are using. It may wait, so it takes no lock."""
        action, path, other = question.action, question.path, question.other
        arrivals = [(path, other, stat.S_IFLNK if action == "symlink" else question.other_kind)]
        if action == "exchange":
            arrivals.append((other, path, question.kind))
        elif question.kind and action != "rename":
            return  # The name is taken, so the call will fail.
        for target, source, kind in arrivals:
            if kind == stat.S_IFDIR:
                pins.let_calls_finish(self._place.folders, source)
            if kind in (stat.S_IFLNK, stat.S_IFDIR):
                pins.make_way(self._place.folders, target, source if kind == stat.S_IFDIR else "")

    def _refuse(self, question: Question, refusal: Refusal) -> None:
        self._tell(refusal, 0 if question.action == "submit" else refusal.error)

    def _tell(self, refusal: Refusal, error: int) -> None:
        subject, rule = tilde(refusal.path, self._place.home), refusal.rule
        decision = Decision(False, refusal.action, subject, refusal.reason, rule, (refusal.fix,))
        self.refused.add(RefusedWrite(refusal.path, error, decision))
        self._report(decision)

    def _decide(self, terms: Terms, question: Question, content: int) -> Verdict:
        action, path = question.action, question.path
        if action == "displace":
            raise moves.displacing(path, tilde(question.other, self._place.home) or "it")
        if action == "dismantle":
            dismantling.check_removal(terms, self.held, self.checked, path, question.other)
            return Verdict(GO)
        if action == "remount" or os.path.basename(path) in LOCKS:
            if self._store.copies:  # git is about to look, and must not find a copy out of date
                self._store.sync(terms.plan.files)
                self.show()
            if action == "remount":
                return Verdict(GO)
        if action == "vacate":
            return Verdict(DONE if self.held.vacate(path) else GO)
        if action in ("rename", "exchange"):
            return self._rename(terms, question)
        if not question.kind and action in (*_REMOVES, "chmod", "enter"):
            raise Failure(errno.ENOENT)
        try:
            route = self._route(terms, question)
        except Failure:
            if question.kind and action in _MAKES:
                raise Failure(errno.EEXIST) from None
            raise
        if action == "mkdir":
            self.checked.refuse_migration(terms, path)
        if action == "rmdir" and not route.root and terms.plan.files.held_root(_above(path)):
            # This is an exception to a held folder, such as `.claude/worktrees`, and so is mounted
            # on. As with the held folder itself, commands go on seeing it, empty.
            return Verdict(DONE if is_empty_folder(path) else GO)
        if action == "link":
            return self._link(terms, question, route)
        if action == "symlink" and not question.kind and not (route.root and route.root != path):
            moves.check_link(terms, path, question.other)
        if route.role and action not in ("mkdir", "rmdir", "enter"):
            return self.checked.decide(terms, question, route.role, route.is_ruled, content)
        if action in ("install", "submit"):
            return self.checked.write_through(question, bool(route.root), content)
        if route.root:
            return self.held.decide(question, route.root, route.nature)
        if not question.kind and action in (*_MAKES, "write"):
            self.checked.before_making(terms, path, action == "mkdir")
        return Verdict(GO)

    def _route(self, terms: Terms, question: Question) -> Route:
        """Raises Failure if the path may not be written at all."""
        path, plan, git = question.path, terms.plan, terms.git
        access = plan.files.access(path)
        if access == "hide" and any(inside(path, folder) for folder in plan.private_folders):
            return Route()
        if inside(path, "/dev") or inside(path, "/proc"):
            return Route()
        root = plan.files.held_root(path) if access != "write" else None
        if access != "write" and not (root or self._is_spared(terms, question)):
            raise Failure(errno.EROFS, path)
        if path.endswith(atomic.DRAFT) or (
            question.kind and path in plan.links and root in (None, path)
        ):
            raise Failure(errno.EBUSY, path)
        if not (root or question.kind) and plan.files.held_root(_above(path)):
            raise Failure(errno.EROFS, path)  # an exception, which only a mount can open
        copy = self._store.covering(path)
        if copy and any(inside(path, copy.root + below) for below in copy.skipped):
            copy = None
        if question.action not in (*_REMOVES, "enter"):
            _check_depth(path, copy.root if copy else root, git)
        if (root in (None, path)) and (not copy or copy.root == path) and git.is_checked(path):
            if question.action not in _REMOVES:
                os.stat(f"{_above(path)}/.")  # what cannot be seen from here cannot be judged
            if (role := git.role(path)) and (role is not Role.REMOTE or not root):
                return Route(role=role, is_ruled=bool(root))
        if copy:
            return Route(copy.root, copy.nature)
        if root or not git.is_checked(path):
            return Route(root or "")
        if hooks := git.hooks_folder(path):
            return Route() if _is_inert(question, path[len(hooks) :]) else Route(hooks, HOOKS)
        if hooks := git.configured_hooks(path):
            return Route(hooks)
        if question.action in ("write", "exchange") or question.other_kind:
            self.checked.guard_lock(terms, path)
        return self._route_unknown(terms, question)

    def _route_unknown(self, terms: Terms, question: Question) -> Route:
        """Hold a write to an unknown name in a repository's data. A removal plants nothing."""
        action, kinds = question.action, (question.kind, question.other_kind)
        if action in _REMOVES or (action == "chmod" and question.kind == stat.S_IFDIR):
            return Route()
        root = terms.git.unknown(question.path, action == "mkdir" or stat.S_IFDIR in kinds)
        return Route(root, UNKNOWN) if root else Route()

    def _is_spared(self, terms: Terms, question: Question) -> bool:
        """A pipe or a device outside, and a new name under a wildcard that is about old ones."""
        files, path = terms.plan.files, question.path
        matches = files.matches(path)
        hiders = files.hiders(matches)
        if not (denials := [*hiders, *files.lockers(matches)]):
            return question.action == "write" and question.kind in _STREAMS
        is_opened = any(rule.effect is Effect.ALLOW_WRITE for rule, _ in matches)
        if not (is_opened and all(map(_leaves_new_names, denials))):
            return False
        if not question.kind and len(self._made) < _MAX_MADE:
            self._made.add(path)
        return path in self._made

    def _link(self, terms: Terms, question: Question, route: Route) -> Verdict:
        """A second name would be a way to write the file unjudged."""
        if question.kind:
            raise Failure(errno.EEXIST)
        source = Question("write", question.other, question.other_kind)
        try:
            plain = not question.other or self._route(terms, source) == Route()
        except Failure:
            plain = False
        if not plain or route != Route():
            raise Failure(errno.EXDEV)
        if question.other_kind == stat.S_IFLNK:
            moves.check_link(terms, question.path, "")
        self.checked.before_making(terms, question.path, is_folder=False)
        return Verdict(GO)

    def _rename(self, terms: Terms, question: Question) -> Verdict:
        old, new, kind = question.other, question.path, question.other_kind
        leaving = Question(question.action, old, kind)
        source, target = self._route(terms, leaving), self._route(terms, question)
        if old == new:
            return Verdict(GO)
        if source.root and source.root == target.root and source.root not in (old, new):
            if stat.S_IFDIR in (kind, question.kind) and moves.is_refused_below(terms, old, new):
                raise Failure(errno.EXDEV)
            return self.held.decide(question, source.root, source.nature)
        if question.action == "exchange" or kind != stat.S_IFREG:
            pairs = [(old, new, kind), (new, old, question.kind)]
            if any(each.root == p or each.is_ruled for each, p in ((source, old), (target, new))):
                is_busy = question.kind or source.root == old
                raise Failure(errno.EBUSY if is_busy else errno.EXDEV, old if source.root else new)
            is_new_folder = kind == stat.S_IFDIR and not (question.kind or target.root)
            guarded = (r.root or r.role not in (None, Role.REMOTE) for r in (source, target))
            if not (is_new_folder and self.checked.absorbs(terms, old, new)) and any(guarded):
                raise Failure(errno.EXDEV)  # `mv` then copies it, and each file is judged
            for each in pairs[: 1 + (question.action == "exchange")]:
                moves.check(terms, self._store, self.checked.leaning, *each)
            if not question.kind:
                self.checked.before_making(terms, new, kind == stat.S_IFDIR)
            return Verdict(GO)
        if question.kind == stat.S_IFDIR:
            raise Failure(errno.EISDIR)
        if source.role:
            self.checked.check_removal(terms, old, source.role, source.is_ruled)
        elif source.root == old:
            self.held.check_removal(old)
        if source.root or source.role or target.root or target.role:
            return Verdict(MOVE, is_checked=bool(target.role))
        if not question.kind:
            self.checked.before_making(terms, new, is_folder=False)
        return Verdict(GO)


def _check_depth(path: str, held_root: str | None, git: GitPaths) -> None:
    """Refuse a path whose neighbours could not be named, or that no held copy could take."""
    if held_root:
        too_long = len(os.fsencode(held_root)) > _MAX_HELD_ROOT
        is_too_deep = too_long or versions.is_too_deep(path[len(held_root) :])
    else:
        is_too_deep = len(os.fsencode(path)) > _MAX_CHECKED and git.is_checked(path)
    if is_too_deep:
        reason = "it has to be checked, and lies too deep for that"
        raise Refusal("write", path, reason, "Use a folder that is nearer the top.")


def _above(path: str) -> str:
    return os.path.dirname(path)


def _leaves_new_names(rule: PathRule) -> bool:
    """Builds make `*.pem` files, and a wrapped Claude Code its own folder for output."""
    is_ours = rule.origin.scope in (Scope.BUILTIN, Scope.DEFAULT)
    hides = rule.effect is Effect.DENY_READ
    return bool(rule.pattern.parts) and (not rule.binds_absent if is_ours else hides)


def _is_inert(question: Question, below: str) -> bool:
    """What `git init` and `rm -r` do to the hooks of a repository that has only git's samples."""
    if not below:
        return question.action in ("mkdir", "rmdir", "chmod", "enter")
    is_file = question.kind in (0, stat.S_IFREG)
    return (
        is_file
        and question.action in ("write", "create", "chmod", "unlink")
        and below.count("/") == 1
        and layout.is_sample(below)
    )
