"""Path denials as Claude Code's own Read() and Edit() deny rules.

No hook sees an @-mention, and Edit checks its text before the hook runs. But a deny rule has no
exceptions, so only a denial with nothing open inside it can be mirrored.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from sandbox_core.config.settings.reader import read_settings, value_at
from sandbox_core.credentials.envfiles.files import last_masked
from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import names_in
from sandbox_core.host.folders import PACKAGE
from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, PathRule, overrides
from sandbox_core.policy.masks import is_dotenv
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import PathPattern, depth_of, escape, inside, join

KEY = "permissions.deny"
MAX_CHILDREN = 100


def deny_rules(place: Place, policy: Policy) -> list[str]:
    """Return the rules for permissions.deny. None refuses anything that the policy allows."""
    rules = []
    needed = [*_masked(policy), *_needed_by_entry(place)]
    openings = [rule for rule in policy.files.rules if rule.effect.allows]

    def is_whole(denial: PathRule) -> bool:
        return _has_no_exception(denial, place, policy, needed, openings)

    # A catch-all denial would take a rule for each name, and so change with every new file.
    for denial in (rule for rule in _denials(policy) if not rule.catch_all):
        if is_whole(denial):
            rules.append(_spelled(denial))
        elif denial.effect is Effect.DENY_READ:
            rules += map(_spelled, filter(is_whole, _children(denial, place, policy)))
    # Claude Code's own sandbox would hide a file with a Read rule from the app that needs it.
    dotenvs = [] if policy.builtin_forced else _masked_dotenvs(place, policy)
    # A Read rule stops an import in CLAUDE.md, and any Edit, even one through a link. Unlike an
    # Edit rule, it lets a command add a line.
    rules += (_rule("Read", each) for path in dotenvs for each in _in_worktrees(path, place))
    # Edit's check of its text would confirm guesses at the real value.
    rules += (_rule("Edit", PathPattern(p)) for p in _masked(policy) if p not in dotenvs)
    return list(dict.fromkeys(rules))


def denied_dotenvs(place: Place, policy: Policy) -> list[str]:
    """Return the masked dotenv files whose Read rule has been written."""
    written = value_at(read_settings(place.local_settings), KEY)
    paths = _masked_dotenvs(place, policy) if isinstance(written, list) else ()
    return [path for path in paths if _rule("Read", PathPattern(path)) in written]


def _masked_dotenvs(place: Place, policy: Policy) -> list[str]:
    return [*filter(is_dotenv, _masked(policy)), *last_masked(place)]


def _in_worktrees(path: str, place: Place) -> Iterator[PathPattern]:
    """Yield the path, and its copies in worktrees to come, which a later rule would be late for."""
    yield PathPattern(path)
    root, worktrees = place.main_root, join(place.main_root, ".claude/worktrees")
    if inside(path, root) and not inside(path, worktrees):
        yield PathPattern(worktrees, ("*", *map(escape, path[len(root) :].strip("/").split("/"))))


def unmirrored(place: Place, policy: Policy) -> list[PathRule]:
    """Return the read denials that an @-mention can get past, in whole or in part."""
    written = value_at(read_settings(place.local_settings), KEY)
    return [
        denial
        for denial in _denials(policy)
        if denial.effect is Effect.DENY_READ
        and not (isinstance(written, list) and _spelled(denial) in written)
    ]


def _denials(policy: Policy) -> Iterator[PathRule]:
    for rule in policy.files.rules:
        if rule.effect.allows or rule.origin.key.startswith("permissions."):
            continue  # A rule from `permissions` is Claude Code's already.
        if rule.effect is Effect.DENY_READ or _worth_an_edit_rule(rule, policy):
            yield rule


def _worth_an_edit_rule(rule: PathRule, policy: Policy) -> bool:
    """Return whether to mirror a write denial. A built-in one must lie in a writable place."""
    if rule.origin.scope is not Scope.BUILTIN:
        return True
    if rule.holds and "write" not in policy.grant_locks:
        return False  # The user is asked about an edit, and a deny rule would come first.
    base = rule.pattern.base
    writable = any(match.effect is Effect.ALLOW_WRITE for match, _ in policy.files.matches(base))
    # A deny rule cannot say "only what exists".
    return (
        writable
        and rule.binds_absent
        and ".claude" not in (os.path.basename(base), *rule.pattern.parts[-2:-1])
    )


def _has_no_exception(
    denial: PathRule, place: Place, policy: Policy, needed: list[str], openings: list[PathRule]
) -> bool:
    pattern = denial.pattern
    reads = denial.effect is Effect.DENY_READ
    kept = [place.root, place.start, *(needed if reads else ())]
    if denial.asks or any(pattern.depth(p) is not None for p in kept if p.startswith(pattern.base)):
        return False
    if reads and not pattern.parts and disk.is_file(pattern.base):  # No opening is inside a file.
        return not policy.files.read(pattern.base).allowed
    if any(_overlap(pattern, spared) for spared in denial.unless):
        return False
    near = (r for r in openings if r.pattern.parts or r.pattern.base.startswith(pattern.base))
    return not (reads and any(_opens(rule, denial) for rule in near))


def _masked(policy: Policy) -> list[str]:
    files = [mask.source for mask in policy.credentials.masks if mask.kind == "file"]
    return [*files, *map(real_path, files)]


def _needed_by_entry(place: Place) -> list[str]:
    """Return what the entry reads. Claude Code's environment scrub holds it to the rules."""
    folders = place.folders
    own = (folders.entry, folders.runtime, folders.sessions, PACKAGE, sys.prefix, sys.executable)
    return [*map(real_path, folders.shell_libraries), *(real_path(path) for path in own)]


def _opens(opening: PathRule, denial: PathRule) -> bool:
    """Return whether `opening` could override `denial` somewhere."""
    if opening.pattern.parts:
        deeper = overrides((opening, 1), (denial, 0))
        return deeper and _overlap(denial.pattern, opening.pattern)
    path = opening.pattern.base
    depth = denial.pattern.depth(path)
    return depth is not None and overrides((opening, depth_of(path)), (denial, depth))


def _overlap(pattern: PathPattern, other: PathPattern) -> bool:
    return (
        pattern.depth(other.base) is not None
        or other.depth(pattern.base) is not None
        or (bool(other.parts) and other.reaches_into(pattern.base))
        or (bool(other.parts) and pattern.reaches_into(other.base))
    )


def _children(denial: PathRule, place: Place, policy: Policy) -> list[PathRule]:
    """Return a denial for each name that is hidden now: the keys in ~/.ssh, but not known_hosts."""
    folder = denial.pattern.base
    if denial.pattern.depth(place.root) is not None:
        return []
    if inside(folder, str(place.folders.data)):  # Mirror only the audit logs and held changes.
        return [replace(denial, pattern=PathPattern(str(place.folders.private / "projects")))]
    paths = (join(folder, name) for name in names_in(folder))
    covered = (path for path in paths if denial.pattern.depth(path) is not None)
    hidden = (path for path in covered if not policy.files.read(path).allowed)
    return [replace(denial, pattern=PathPattern(path)) for path in islice(hidden, MAX_CHILDREN)]


def _spelled(denial: PathRule) -> str:
    return _rule("Read" if denial.effect is Effect.DENY_READ else "Edit", denial.pattern)


def _rule(tool: str, pattern: PathPattern) -> str:
    """Spell a rule: a gitignore pattern from `//`, escaped once more for its parentheses."""
    # Claude Code matches nothing with `\?`; a bare `?` matches the name and little else.
    base = escape(pattern.base).replace("\\?", "?")
    text = "/".join((base.rstrip("/"), *pattern.parts))
    text = re.sub(r"(?<!\\) \Z", r"\\ ", text)
    return "{}(/{})".format(tool, re.sub(r"[\\()]", r"\\\g<0>", text))
