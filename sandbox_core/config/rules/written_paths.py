"""The path rules that the settings spell out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sandbox_core.config.rules.spelling import (
    denied_path,
    doubt,
    is_relative,
    permission_path,
    sandbox_path,
)
from sandbox_core.config.settings.merged import Item, Merged
from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import PathPattern, escape, inside, join
from sandbox_core.policy.sparing import Sparing

EFFECTS = {
    "sandbox.filesystem.allowWrite": Effect.ALLOW_WRITE,
    "sandbox.filesystem.allow": Effect.ALLOW_WRITE,
    "permissions.additionalDirectories": Effect.ALLOW_WRITE,
    "permissions.allow:Edit": Effect.ALLOW_WRITE,
    "permissions.allow:Read": Effect.ALLOW_READ,
    "sandbox.filesystem.allowRead": Effect.ALLOW_READ,
    "sandbox.filesystem.denyWrite": Effect.DENY_WRITE,
    "permissions.deny:Edit": Effect.DENY_WRITE,
    "permissions.ask:Edit": Effect.DENY_WRITE,
    "sandbox.filesystem.denyRead": Effect.DENY_READ,
    "sandbox.filesystem.deny": Effect.DENY_READ,
    "sandbox.filesystem.ask": Effect.DENY_READ,
    "sandbox.credentials.files:deny": Effect.DENY_READ,
    "permissions.deny:Read": Effect.DENY_READ,
    "permissions.ask:Read": Effect.DENY_READ,
}


class WrittenPaths:
    """Reads the settings' path rules. A relative denial holds in each of `worktrees` too."""

    def __init__(self, merged: Merged, place: Place, worktrees: Sequence[str]) -> None:
        self._merged, self._place = merged, place
        self._projects = tuple(dict.fromkeys((place.root, place.main_root, *worktrees)))
        self._sparing = Sparing(self._projects, str(place.folders.project_cache(place.root)))

    def rules(self) -> Iterator[PathRule]:
        for key, effect in EFFECTS.items():
            asks = key.partition(":")[0].endswith(".ask")
            for item in self._merged.items(key):
                rules = self.rules_of(item, effect, asks=asks)
                denies_a_tool = key.endswith((":Read", ":Edit")) and not effect.allows
                spares = denies_a_tool and item.origin.scope is not Scope.MANAGED
                yield from map(self._with_exceptions, rules) if spares else rules

    def rules_of(self, item: Item, effect: Effect, *, asks: bool = False) -> Iterator[PathRule]:
        texts = item.value
        if isinstance(texts, dict):
            if texts.get("access") == "write" and effect is Effect.DENY_READ:
                effect = Effect.DENY_WRITE
            texts = texts["path"]
        for text in texts if isinstance(texts, list) else [texts]:
            try:
                patterns = self._patterns(item, text, denies=not effect.allows)
            except ValueError as error:
                self._merged.report(item.origin, f"it has no effect: {error}.")
                continue
            if why := doubt(text) or self._misplaced(item, text):
                self._merged.report(item.origin, f"it names {patterns[0]}: {why}.")
            for pattern in dict.fromkeys(patterns):
                git_dir = self._git_dir_below(pattern)
                yield PathRule(effect, pattern, item.origin, asks=asks, git_dir=git_dir)
                if not effect.allows and (twin := self._in_own_worktrees(pattern)):
                    yield PathRule(effect, twin, item.origin, asks=asks, binds_absent=False)

    def _git_dir_below(self, pattern: PathPattern) -> str:
        """The project's git folder, if `pattern` could reach it and its name does not mark it."""
        folder = self._place.common_dir or "/.git"
        is_below = pattern.parts and folder != pattern.base and inside(folder, pattern.base)
        return folder if is_below and not folder.endswith("/.git") else ""

    def _with_exceptions(self, rule: PathRule) -> PathRule:
        """Let a Read() denial leave to commands what builds need, such as dependencies.

        An Edit() denial leaves them the example files that its wildcard takes in passing, which a
        checkout has to write. One that names such a file means it.
        """
        by_name = rule.pattern.parts and rule.pattern.parts[-1].strip("*")
        if rule.effect is Effect.DENY_WRITE:
            examples = replace(self._sparing, only_examples=True)
            is_named = examples.kind_of_all(rule.pattern)
            is_spared = by_name and not is_named and examples.kinds_in(rule.pattern)
            return replace(rule, sparing=examples) if is_spared else rule
        if self._sparing.kind_of_all(rule.pattern):
            return replace(rule, sparing=self._sparing, tools_only=True)
        # `private/*` is about its folder, and so hides a repository or a package in it too.
        return replace(rule, sparing=self._sparing) if by_name else rule

    def _in_own_worktrees(self, pattern: PathPattern) -> PathPattern | None:
        """Repeat a denial in subagents' worktrees, of which Claude Code tells no hook."""
        root, worktrees = self._place.root, join(self._place.root, ".claude/worktrees")
        if not inside(pattern.base, root) or pattern.reaches_into(join(worktrees, "any")):
            return None
        names = [escape(name) for name in pattern.base[len(root) :].split("/") if name]
        parts = (*names, *pattern.parts)
        wanted = (
            parts and parts[0] != ".claude" and self._place.git_dir and root != self._place.home
        )
        return PathPattern(worktrees, ("*", *parts)) if wanted else None

    def _patterns(self, item: Item, text: str, *, denies: bool) -> list[PathPattern]:
        place, source = self._place, item.source
        folders, current = [source.folder], [place.start]
        if source.folder == place.root or (source.scope is Scope.USER and not source.is_flag):
            current = [place.root]
        if denies and not text.startswith(".."):
            current += (place.start, *self._projects)
            if source.scope is Scope.USER:
                folders += self._projects if text.startswith("**/") else ()
            elif source.folder == place.root:
                # Claude Code starts a local file's paths at the folder that it started in.
                folders += (*self._projects, *([place.start] if ".local." in source.file else []))
        if text.startswith("**/") and place.start != place.root:
            current = [folder for folder in current if folder != place.start] or current
        if item.origin.key in ("permissions.allow", "permissions.deny", "permissions.ask"):
            return permission_path(text, place.home, folders, current, denies=denies)
        if item.origin.key == "permissions.additionalDirectories":
            folders = current
        patterns = (denied_path if denies else sandbox_path)(text, place.home, folders)
        if denies and source.is_profile and text.startswith("**/"):
            return [*patterns, *self._nearby(text.removeprefix("**/"))]
        return patterns

    def _nearby(self, name: str) -> Iterator[PathPattern]:
        """Yield where else a profile's `**/NAME` can be found without searching the whole home."""
        yield PathPattern.parse(self._place.home, name)
        above = os.path.dirname(self._place.main_root)
        if above not in ("/", *self._place.temp) and self._place.main_root != self._place.home:
            yield from (PathPattern.parse(above, text) for text in (name, f"*/{name}"))

    def _misplaced(self, item: Item, text: str) -> str | None:
        """Say why a path probably starts at another folder than its author meant."""
        if item.origin.key.startswith("sandbox."):
            relative = is_relative(text) and "**/" not in text
            if item.source.is_flag:
                if item.source.folder not in (self._place.root, self._place.start) and relative:
                    return "in a --settings file, a relative path starts at that file's folder"
            elif item.origin.scope is Scope.USER and relative:
                return "in user settings, a relative path does not start at the project"
        elif item.origin.key != "permissions.additionalDirectories":
            system = (self._place.home, "/home", "/Users", "/etc", "/var")
            if any(inside(text, folder) for folder in system if folder != "/"):
                return "in a permission rule, an absolute path begins with //"
        return None
