"""Decides how a write is handled, from the rules and from facts that were gathered beforehand.

Nothing here reads or changes the disk. `facts` does the reading, and `judge` acts on the result.
"""

from __future__ import annotations

import errno
import os
import stat
from dataclasses import dataclass

from sandbox_core.broker import operations as op
from sandbox_core.confine.plan import OWN, Plan
from sandbox_core.fs import atomic
from sandbox_core.fs.links import PATH_MAX
from sandbox_core.git.checks.paths import Role
from sandbox_core.git.formats import layout
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, join, lineage
from sandbox_core.writes.held import versions
from sandbox_core.writes.held.copy import HOOKS, PLAIN, UNKNOWN
from sandbox_core.writes.terms import Failure, Refusal

_STREAMS = (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFBLK, stat.S_IFSOCK)
# The checks look at names beside and below a path, and each of those has to fit in a system call.
_MAX_CHECKED = PATH_MAX - 512
_MAX_HELD_ROOT = _MAX_CHECKED - versions.MAX_LENGTH


@dataclass(frozen=True)
class Direct:
    """The write goes to the path itself."""


@dataclass(frozen=True)
class Held:
    """The write goes to the copy of `root`, until the user accepts it."""

    root: str
    nature: str = PLAIN


@dataclass(frozen=True)
class Checked:
    """git obeys the file, so its content is checked. If `is_ruled`, a rule protects it too."""

    role: Role
    is_ruled: bool


@dataclass(frozen=True)
class Transfer:
    """A file's rename has an end that is not direct, so it is copied and its source removed."""

    source: Handling
    target: Handling


Handling = Direct | Held | Checked | Transfer


@dataclass(frozen=True)
class Facts:
    """What the disk and the session know of the path of one operation."""

    is_commands_own: bool = False  # A command made it, under a name that a wildcard hides.
    copy: Held | None = None  # The store already has this copy, in which the path lies.
    concerns_git: bool = False  # The user's git could come to read it. If not, the rest are unset.
    unseen: OSError | None = None  # Its folder cannot be entered, for this reason.
    role: Role | None = None
    is_config_lock: bool = False  # git writes a repository's configuration here first.
    repository_part: Held | None = None  # It lies in these hooks, or in this unknown metadata.
    is_absorbed: bool = False  # A rename brings a submodule's `.git` here, into its parent's.
    source: Facts | None = None  # These are the facts of the source of a rename or a hard link.


def decide(operation: op.Operation, plan: Plan, facts: Facts) -> Handling:
    """How `operation` is to be handled. Raises Failure if it may not be done at all."""
    if isinstance(operation, op.Rename):
        return _of_rename(operation, plan, facts)
    try:
        handling = _of_path(operation, plan, facts)
        if isinstance(operation, op.HardLink):
            _check_hard_link(operation, plan, facts, handling)
    except Failure:
        # The kernel reports a taken name before any lack of permission, and `mkdir -p` needs that.
        if operation.kind and isinstance(operation, op.Making):
            raise Failure(errno.EEXIST) from None
        raise
    return handling


def source_of(operation: op.Operation) -> op.Operation | None:
    """What a rename or a hard link amounts to at its source."""
    if isinstance(operation, op.Rename) and operation.source:
        # It is no plain Removal, since what leaves this name lives on under another.
        return op.Rename(operation.source, operation.source_kind, "", 0, operation.swaps)
    if isinstance(operation, op.HardLink) and operation.source:
        return op.Write(operation.source, operation.source_kind)
    return None


def spares_new_file(files: FileRules, path: str) -> bool:
    """Whether `path` is denied only by wildcards that are meant for files which already exist.

    Builds make `*.pem` files, for example.
    """
    matches = files.matches(path)
    denials = [*files.hiders(matches), *files.lockers(matches)]
    for rule in denials:
        is_ours = rule.origin.scope in (Scope.BUILTIN, Scope.DEFAULT)
        binds_new_files = rule.binds_absent if is_ours else rule.effect is Effect.DENY_WRITE
        if binds_new_files or not rule.pattern.parts:
            return False
    return bool(denials) and any(rule.effect is Effect.ALLOW_WRITE for rule, _ in matches)


def _of_path(operation: op.Operation, plan: Plan, facts: Facts) -> Handling:
    """The handling of the operation's own path. The first answer that applies is the one."""
    path, access = operation.path, plan.files.access(operation.path)
    # A view shows folders of the sandbox's own at these, so the host's rules do not apply there.
    sandboxes_own = (*OWN, *plan.private_folders) if access == "hide" else OWN
    if any(inside(path, folder) for folder in sandboxes_own):
        return Direct()
    if access == "hide" and not operation.kind and plan.files.is_only_masked(path):
        return Direct()  # The masked file has been removed, and its name is free again.
    root = plan.tool_names.root_of(path) if access == "write" else plan.files.held_root(path)
    if access != "write" and not (root or _is_spared(operation, plan, facts)):
        raise Failure(errno.EROFS, path)
    _check_name(operation, plan, root)
    held = facts.copy or (Held(root) if root else None)
    _check_depth(operation, held, facts)
    if root == path and not facts.copy and _is_harmless_link(operation, plan):
        return Direct()
    if root in (None, path) and (not held or held.root == path):
        if facts.unseen and not isinstance(operation, op.Removal):
            raise facts.unseen  # What cannot be seen from here cannot be judged.
        if facts.role and not (root and facts.role is Role.REMOTE):
            return Checked(facts.role, is_ruled=bool(root))
    if held:
        return held
    if facts.is_config_lock and _fills(operation):
        # The user's git would rename the lock into place unchecked. A command's makes its own.
        reason = "the user's git may be writing its configuration there"
        fix = "Use `git config`, or write another file and rename it to the configuration."
        raise Refusal("write", path, reason, fix)
    part = facts.repository_part
    return part if part and not _is_inert(operation, part) else Direct()


def _is_harmless_link(operation: op.Operation, plan: Plan) -> bool:
    """Whether it removes a link at a tool's name, or makes one that leads to a held neighbour.

    Repositories have those to share one file among several agents, and no link can be held.
    """
    if not plan.is_held_by_name(path := operation.path):
        return False
    if not isinstance(operation, op.Symlink):
        is_link = operation.kind == stat.S_IFLNK
        return is_link and isinstance(operation, op.Unlink | op.SetAttributes)
    folder, name = os.path.split(path)
    steps = operation.target.removeprefix("./").split("/")
    neighbour = join(folder, steps[0])
    # Claude Code's settings need a yes of their own kind, which another tool's file has not had.
    is_plain = name.lower() != ".claude" and not {"..", "worktrees"}.intersection(steps)
    return is_plain and plan.is_held_by_name(neighbour)


def _is_spared(operation: op.Operation, plan: Plan, facts: Facts) -> bool:
    """Whether a path that is not writable may be written all the same.

    A command may go on writing a file that it made under a wildcard. It may also write to a pipe
    or a device that no rule denies, since that changes no file.
    """
    files = plan.files
    if facts.is_commands_own and spares_new_file(files, operation.path):
        # In a folder that is covered, the write would fail with no cause to tell.
        return plan.hidden.isdisjoint(lineage(os.path.dirname(operation.path)))
    matches = files.matches(operation.path)
    is_denied = files.hiders(matches) or files.lockers(matches)
    return isinstance(operation, op.Write) and operation.kind in _STREAMS and not is_denied


def _check_name(operation: op.Operation, plan: Plan, root: str | None) -> None:
    """Refuse the names that have to stay as they are, even though a rule opens or holds them."""
    path = operation.path
    leads_to_a_denied_path = operation.kind and path in plan.links and root in (None, path)
    if leads_to_a_denied_path or path.endswith(atomic.DRAFT):
        raise Failure(errno.EBUSY, path)
    # An exception to a held folder is opened by a mount, so a command cannot make it.
    if not (root or operation.kind) and plan.files.held_root(os.path.dirname(path)):
        raise Failure(errno.EROFS, path)


def _check_depth(operation: op.Operation, held: Held | None, facts: Facts) -> None:
    """Refuse a path whose neighbours could not be named, or that no held copy could take."""
    path = operation.path
    if held:
        has_long_root = len(os.fsencode(held.root)) > _MAX_HELD_ROOT
        is_too_deep = has_long_root or versions.is_too_deep(path[len(held.root) :])
    else:
        is_too_deep = facts.concerns_git and len(os.fsencode(path)) > _MAX_CHECKED
    if is_too_deep and not isinstance(operation, op.Removal | op.Enter):
        reason = "it has to be checked, and lies too deep for that"
        raise Refusal("write", path, reason, "Use a folder that is nearer the top.")


def _fills(operation: op.Operation) -> bool:
    """Whether it can put content at its path without having made that name exclusively."""
    if isinstance(operation, op.Rename):
        return operation.swaps or bool(operation.source)
    return isinstance(operation, op.Write | op.HardLink)


def _is_inert(operation: op.Operation, part: Held) -> bool:
    """Whether an operation on this part of a repository can plant nothing, and need not be held."""
    if part.nature == UNKNOWN:
        is_folders_mode = isinstance(operation, op.SetAttributes) and operation.kind == stat.S_IFDIR
        return is_folders_mode or isinstance(operation, op.Removal)
    if part.nature != HOOKS:
        return False
    # This is what `git init` and `rm -r` do to a hooks folder that has only git's samples.
    if operation.path == part.root:
        return isinstance(operation, op.Mkdir | op.Rmdir | op.SetAttributes | op.Enter)
    return (
        operation.kind in (0, stat.S_IFREG)
        and isinstance(operation, op.Write | op.Create | op.SetAttributes | op.Unlink)
        and os.path.dirname(operation.path) == part.root
        and layout.is_sample(operation.path)
    )


def _check_hard_link(link: op.HardLink, plan: Plan, facts: Facts, target: Handling) -> None:
    """Both names must be direct, or one would be a way to write the other's file unjudged."""
    if link.kind:
        raise Failure(errno.EEXIST)
    try:
        source = _of_source(link, plan, facts)
    except Failure:
        raise Failure(errno.EXDEV) from None
    if not source == target == Direct():
        raise Failure(errno.EXDEV)


def _of_source(operation: op.Operation, plan: Plan, facts: Facts) -> Handling:
    if (at_source := source_of(operation)) is None:
        return Direct()
    assert facts.source, "the facts of an operation include those of its source"
    return _of_path(at_source, plan, facts.source)


def _of_rename(rename: op.Rename, plan: Plan, facts: Facts) -> Handling:
    """EXDEV makes `mv` copy instead of renaming, so that each file is judged by itself."""
    old, new = rename.source, rename.path
    source, target = _of_source(rename, plan, facts), _of_path(rename, plan, facts)
    if old == new:
        return Direct()
    if isinstance(source, Held) and source.root == _root(target) and source.root not in (old, new):
        if stat.S_IFDIR in (rename.source_kind, rename.kind) and _has_firm_denial(plan, old, new):
            raise Failure(errno.EXDEV)
        return source
    if rename.swaps or rename.source_kind != stat.S_IFREG:
        _check_whole_move(rename, source, target, facts)
        return Direct()
    if rename.kind == stat.S_IFDIR:
        raise Failure(errno.EISDIR)
    return Direct() if source == target == Direct() else Transfer(source, target)


def _check_whole_move(rename: op.Rename, source: Handling, target: Handling, facts: Facts) -> None:
    """Refuse a folder's or a link's rename, or a swap, unless both of its ends are direct."""
    old, new = rename.source, rename.path
    checked = [end for end in (source, target) if isinstance(end, Checked)]
    if _root(source) == old or _root(target) == new or any(end.is_ruled for end in checked):
        is_busy = rename.kind or _root(source) == old
        raise Failure(errno.EBUSY if is_busy else errno.EXDEV, old if _root(source) else new)
    if facts.is_absorbed and not _root(target):
        return
    if _root(source) or _root(target) or any(end.role is not Role.REMOTE for end in checked):
        raise Failure(errno.EXDEV)


def _has_firm_denial(plan: Plan, *folders: str) -> bool:
    """Whether something in one of these folders of a copy may not even be held."""
    firm = (rule for rule in plan.files.rules if not (rule.effect.allows or rule.holds))
    return any(r.pattern.reaches_into(f) and r.touches(f) for r in firm for f in folders)


def _root(handling: Handling) -> str:
    return handling.root if isinstance(handling, Held) else ""
