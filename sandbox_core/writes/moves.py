"""Checks a folder that moves, or a new link. Either gives new names to all that is below it."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Iterator

from sandbox_core.confine.plan import Plan
from sandbox_core.fs import disk
from sandbox_core.fs.tree import matcher_for, remainders_at
from sandbox_core.fs.walk import walk
from sandbox_core.git.formats import metadata
from sandbox_core.host.ways_out import sockets_in
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import ANY_DEPTH, depth_of, inside, join, tilde
from sandbox_core.policy.tool_names import ToolNames
from sandbox_core.writes.held.store import HeldStore
from sandbox_core.writes.terms import HOST_SOCKETS, Failure, Refusal, Terms

_GITS_PROBE = re.compile(r"t[A-Za-z0-9]{6}")  # With this name, `git init` tries whether links work.


def check_link(terms: Terms, path: str, target: str) -> None:
    """Raises Failure if a link at `path` would lead a protected name elsewhere."""
    git = terms.git
    leading = (r for r in _denials(terms.plan.files) if ANY_DEPTH not in r.pattern.parts)
    is_ruled = any(rule.pattern.reaches_into(path) for rule in leading if _binds_new_names(rule))
    if is_ruled or terms.plan.tool_names.begins_one(path):
        raise Refusal("make", path, "as a link, it would lead a protected name elsewhere")
    if any(inside(each, path) for each in git.targets):
        raise Refusal("make", path, "git would follow this link to a repository")
    if not git.is_checked(path):
        return
    is_probe = target == "testing" and _GITS_PROBE.fullmatch(os.path.basename(path))
    if git.is_metadata(path) and not (is_probe or metadata.is_inert_link(path)):
        raise Refusal("make", path, "git would follow this link, outside the sandbox too")
    if git.is_above_hooks(path):
        raise Refusal("make", path, "as a link, it would lead git's hooks elsewhere")


def check(terms: Terms, store: HeldStore, old: str, new: str, kind: int) -> None:
    """Refuse a move that would carry a protected name away, or bring one into being.

    EXDEV makes `mv` copy the folder instead, so that each of its files is judged. If the move may
    go ahead, what is known of git's paths inside the folder follows it.
    """
    if kind == stat.S_IFLNK:
        check_link(terms, new, "")
    if kind != stat.S_IFDIR:
        return
    files = terms.plan.files
    if is_alike := _are_ruled_alike(files, old, new):
        # No name gains or loses a rule, so the matches that are known will do in place of a walk.
        named = _known_below(terms.plan, old)
    else:
        named = named_below(files, old, old)
    if any(_is_protected(files, path) for path in named):
        raise Failure(errno.EBUSY, old)
    for socket in sockets_in(old):
        raise displacing(old, tilde(socket, files.home))
    if roots := [copy.root for copy in store.copies if inside(copy.root, old)]:
        if all(map(terms.plan.is_held_by_name, roots)):
            raise Failure(errno.EXDEV)
        fix = "Ask the user to run `pinfold accept` or `pinfold reject` first."
        raise Refusal("move", old, "changes are held in it", fix)
    for path in () if is_alike else named_below(files, old, new):
        is_link = disk.kind(old + path[len(new) :]) == stat.S_IFLNK
        if is_link or _is_protected(files, path):
            raise Failure(errno.EXDEV)
    if _brings_a_tools_name(terms.plan.tool_names, old, new):
        raise Failure(errno.EXDEV)
    if terms.git.is_changed_by_rename(old, new):
        raise Failure(errno.EXDEV)
    terms.git.follow_rename(old, new)


def displacing(path: str, socket: str) -> Refusal:
    """The refusal to remove or replace `path`, which a program's `socket` depends on."""
    reason = f"a program outside the sandbox listens on {socket}"
    return Refusal("remove or replace", path, reason, HOST_SOCKETS.way_out, rule=HOST_SOCKETS)


def named_below(files: FileRules, folder: str, at: str) -> Iterator[str]:
    """What is in `folder` on the way to a protected name, spelled as if the folder were `at`."""
    patterns = [rule.pattern for rule in _denials(files)]
    # Only for a pattern of fixed depth does each folder on the way to a match count.
    floating = frozenset(r for p in patterns if ANY_DEPTH in p.parts for r in remainders_at(p, at))
    fixed = frozenset(r for p in patterns if ANY_DEPTH not in p.parts for r in remainders_at(p, at))
    if not (floating or fixed):
        return
    for visit in walk(folder, (floating, fixed)):
        anywhere, in_place = map(matcher_for, visit.state)
        for entry in visit.entries():
            name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
            if not (is_folder or anywhere.may_match(name) or in_place.may_match(name)):
                continue
            (is_named, floating), (is_fixed, fixed) = anywhere.step(name), in_place.step(name)
            if is_named or is_fixed or fixed:
                yield join(at, "/".join((*visit.way, name)))
            if is_folder and (floating or fixed):
                visit.enter.append((name, (floating, fixed)))


def _are_ruled_alike(files: FileRules, old: str, new: str) -> bool:
    """Whether every rule treats each name below `old` as it would treat that name below `new`."""
    if files.folding:
        return False
    patterns = {pattern for rule in files.rules for pattern in (rule.pattern, *rule.unless)}
    shared = depth_of(os.path.commonpath((old, new)))
    for pattern in patterns:
        rest = remainders_at(pattern, old)
        # A pattern of fixed depth protects the way to a match too, which the plan does not list.
        if rest != remainders_at(pattern, new) or any(parts[0] != ANY_DEPTH for parts in rest):
            return False
        if max(pattern.depth(old) or 0, pattern.depth(new) or 0) > shared:
            return False
    return True


def _known_below(plan: Plan, folder: str) -> Iterator[str]:
    """What the plan knows a denial to name in `folder`, and is still there."""
    patterns = [rule.pattern for rule in _denials(plan.files)]
    for path in (path for path in plan.places if path.startswith(f"{folder}/")):
        if any(pattern.names(path) for pattern in patterns) and disk.kind(path):
            yield path


def _brings_a_tools_name(names: ToolNames, old: str, new: str) -> bool:
    """Whether a folder's move would put a file that commands wrote unheld where tools load it.

    Where names count, each such file is the user's already, so a move from there needs no walk.
    """
    if not names.reaches(new) or (names.reaches(old) and not names.begins_one(new)):
        return False
    for visit in walk(old, None):
        for entry in visit.entries():
            path = join(new, "/".join((*visit.way, entry.name)))
            if names.root_of(path) or (entry.is_symlink() and names.begins_one(path)):
                return True
            if entry.is_dir(follow_symlinks=False) and names.reaches(path):
                visit.enter.append((entry.name, None))
    return False


def _denials(files: FileRules) -> list[PathRule]:
    """The rules that a move could evade.

    A denial of reading with a wildcard is not one of them. A mount keeps each file that it hides in
    place, and new ones may be made anywhere.
    """
    return [
        rule
        for rule in files.rules
        if rule.effect is Effect.DENY_WRITE
        or (rule.effect is Effect.DENY_READ and not rule.pattern.parts)
    ]


def _binds_new_names(rule: PathRule) -> bool:
    return rule.effect is Effect.DENY_WRITE or rule.origin.scope in (Scope.BUILTIN, Scope.DEFAULT)


def _is_protected(files: FileRules, path: str) -> bool:
    return files.access(path) != "write"
