"""Assembling the path rules: never-written places, defaults, settings and grants."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

from sandbox_core.config.rules import default_openings, protected
from sandbox_core.config.rules.collector_rules import hidden_headers
from sandbox_core.config.rules.credential_rules import Secrets
from sandbox_core.config.rules.home_rules import HomeRules
from sandbox_core.config.rules.openings import Links, held_back, idle
from sandbox_core.config.rules.spelling import single_path
from sandbox_core.config.rules.written_paths import WrittenPaths
from sandbox_core.config.settings.merged import Merged
from sandbox_core.config.settings.registry import Registry
from sandbox_core.fs import disk
from sandbox_core.fs.faults import DiskFault, raise_if_fault
from sandbox_core.fs.links import link_target
from sandbox_core.fs.observations import Observations
from sandbox_core.git.worktrees import is_worktree_of, other_worktrees
from sandbox_core.host.place import Place
from sandbox_core.host.stores import public_files, store_rules
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, inside, join

_BLOCK_READS = "permissions.blockReadsOutsideWorkingDirectories"
_GRANTED = {"read": Effect.ALLOW_READ, "write": Effect.ALLOW_WRITE}


class FileRuleBuilder:
    """Builds the path rules. `added` are the folders that the session added, or has entered."""

    def __init__(
        self,
        merged: Merged,
        place: Place,
        observations: Observations,
        added: Sequence[str],
        *,
        agent: bool,
    ) -> None:
        self._merged, self._place, self._observations = merged, place, observations
        self._added, self._agent = added, agent
        self._confined = bool(merged.profile and merged.profile.own_worktree_only)
        self._others = other_worktrees(place, observations) if self._confined else []
        entered = [folder for folder in added if observations.see(is_worktree_of, folder, place)]
        self._notes = default_openings.notes(place, merged.sources, entered)
        self._entered = entered
        self.written = WrittenPaths(merged, place, (*entered, *self._others))

    def build(self, grants: Sequence[Grant], secrets: Secrets) -> tuple[FileRules, Links]:
        merged, place, problems = self._merged, self._place, self._merged.problems
        blank = FileRules((), place.home, _ignores_case(place))
        more = [*secrets.denied_files(), *hidden_headers(merged, place)]
        written, from_profile = self._spared_by_profile([*self.written.rules(), *more])
        workspace = list(self._workspace())
        allows = [rule for rule in written if rule.effect.allows]
        asked = [
            *filterfalse(self._only_skips_a_prompt, allows),
            *workspace,
            *self._granted(grants),
        ]
        private_tmp = merged.value("pinfold.privateTmp")
        defaults = [*default_openings.writable(place, private_tmp=private_tmp, agent=self._agent)]
        # Even with privateTmp, another session's commands can plant links in the temp folders.
        temp = default_openings.writable(place, private_tmp=False, agent=False)
        links = Links(self._observations, (*defaults, *temp, *asked), blank)

        # The denials come first, since they decide which default openings are needed.
        chosen = [rule for rule in written if not rule.effect.allows]
        standard = merged.value("sandbox.credentials.preset") == "standard"
        stores = [*store_rules(place, agent=self._agent)] if standard else []
        logins = secrets.find_tool_files(self._observations, links, agent=self._agent)
        readable = [*default_openings.readable(place, agent=self._agent)]
        home = self._home_rules(links, readable, secrets)
        if blocked := next((i.origin for i in merged.items(_BLOCK_READS) if i.value), None):
            chosen += home.outside_the_project(blocked)
        denials = blank.extended((*chosen, *stores, *(logins if standard else ())))
        for rule in readable:
            if not denials.read(rule.pattern.base).allowed:
                defaults += links.resolved([rule], denials, [])
        for_tools = default_openings.for_tools(place, self._notes, self._entered)
        defaults = [*links.resolved(defaults, denials, problems), *for_tools]
        defaults += self._weak_openings(from_profile, denials, links)

        # The settings' openings are vetted next, since they decide where the protected paths are.
        openings = list(links.resolved(asked, denials, problems))
        managed = (rule for rule in openings if rule.origin.scope is Scope.MANAGED)
        firm = denials.extended((*defaults, *managed))
        openings = list(held_back(openings, firm, merged.closed("read"), problems))
        spaces = [links.real(rule.pattern.base) for rule in workspace]
        never = self._never_written(openings, spaces, firm.extended(openings))
        files = blank.extended((*never, *denials.rules, *defaults, *openings))
        if standard:  # These come last, since what is open decides their exceptions.
            sockets = merged.value("sandbox.network.allowAllUnixSockets")
            files = files.extended(home.by_default([*defaults, *openings], all_sockets=sockets))
        unprompted = [*filter(self._only_skips_a_prompt, allows)]
        problems += idle((*openings, *unprompted), files)
        for rule in unprompted:
            if rule.effect is Effect.ALLOW_WRITE and ".git" in rule.pattern.base.split("/"):
                merged.report(rule.origin, "it does not open git's hooks or configuration.")
        return files, links

    def _home_rules(self, links: Links, readable: list[PathRule], secrets: Secrets) -> HomeRules:
        place, observations = self._place, self._observations
        public = public_files(place, observations)
        needed = (*(rule.pattern.base for rule in readable), *public, *secrets.tool_paths)
        return HomeRules(place, observations, links, self._entered, needed)

    def _only_skips_a_prompt(self, rule: PathRule) -> bool:
        """Whether it is a permission rule that opens nothing: among those, deny beats allow."""
        in_project = inside(rule.pattern.base, self._place.root)
        reads = rule.effect is Effect.ALLOW_READ
        return rule.origin.key == "permissions.allow" and (reads or in_project)

    def _spared_by_profile(self, rules: list[PathRule]) -> tuple[list[PathRule], list[PathRule]]:
        """Turn a profile's allowRead patterns into exceptions to that profile's denials alone.

        Return the other rules, and apart from them the profile's allowRead rules for single paths.
        """
        if self._merged.profile is None:
            return rules, []
        file = self._merged.profile.file
        own = [r for r in rules if r.origin.file == file and r.effect is Effect.ALLOW_READ]
        globs = [rule.pattern for rule in own if rule.pattern.parts]

        def spared(rule: PathRule) -> PathRule:
            if rule.origin.file != file or not rule.pattern.parts:
                return rule
            # Only as deep as the denial: `**` would have the whole home searched.
            base, folders = rule.pattern.base, rule.pattern.parts[:-1]
            unless = (PathPattern(base, (*folders, glob.parts[-1])) for glob in globs)
            return replace(rule, unless=tuple(unless))

        return [spared(r) for r in rules if r not in own], [r for r in own if not r.pattern.parts]

    def _weak_openings(
        self, from_profile: list[PathRule], denials: FileRules, links: Links
    ) -> Iterator[PathRule]:
        """Open the stores' public files and the profile's paths, unless a setting hides them."""
        text = "the files in a credential store that hold no secret"
        paths = public_files(self._place, self._observations)
        public = [default_openings.default(Effect.ALLOW_READ, path, text) for path in paths]
        moved = self._place.git_sources.moved(self._place.root)
        for rule in from_profile:  # what opens git's configuration opens it where it really is
            if rule.pattern.base == join(self._place.home, ".gitconfig"):
                public += (replace(rule, pattern=PathPattern(os.path.normpath(f))) for f in moved)
        for rule in (*public, *from_profile):
            if self._observations.see(link_target, links.real(rule.pattern.base)) is not None:
                for step in links.resolved([rule], denials, []):
                    hiders = denials.hiders(denials.matches(step.pattern.base))
                    own_file = rule.origin.file
                    if hiders and all(h.origin.file in ("", own_file) for h in hiders):
                        yield replace(step, origin=replace(step.origin, scope=Scope.DEFAULT))

    def _workspace(self) -> Iterator[PathRule]:
        merged = self._merged
        isolation = merged.origin("pinfold.sessionIsolation")
        if isolation is None or merged.value("pinfold.sessionIsolation") != "workspace":
            return
        if not (roots := merged.items("pinfold.workspaceRoot")):
            fix = "Set it to the folder that holds your projects."
            merged.report(isolation, "it has no effect without pinfold.workspaceRoot.", fix)
            return
        try:
            path = single_path(roots[0].value, self._place.home, roots[0].source.folder)
        except ValueError as error:
            merged.report(roots[0].origin, f"it has no effect: {error}.")
            return
        yield PathRule(Effect.ALLOW_WRITE, PathPattern(path), roots[0].origin)

    def _granted(self, grants: Sequence[Grant]) -> Iterator[PathRule]:
        wishes = [(g.kind, g.target, Scope.GRANT) for g in grants if g.kind in _GRANTED]
        wishes += (("write", folder, Scope.LOCAL) for folder in self._added)
        for kind, path, scope in wishes:
            text = (
                f"the user's yes to {kind} {path}"
                if scope is Scope.GRANT
                else f"the added directory {path}"
            )
            if lock := self._merged.closed(kind):
                self._merged.report(Origin(scope, text), f"it is ignored, because of {lock}.")
            else:
                yield PathRule(_GRANTED[kind], PathPattern(path), Origin(scope, text))

    def _never_written(
        self, openings: Sequence[PathRule], workspaces: Sequence[str], files: FileRules
    ) -> Iterator[PathRule]:
        place, observations = self._place, self._observations
        projects = dict.fromkeys((place.root, place.start, place.main_root, *self._added))
        # A folder that is opened as a whole may be a project too, as may one inside it.
        opened = [r.pattern for r in openings if r.effect is Effect.ALLOW_WRITE]
        roots = [
            p.base for p in opened if not p.parts and not observations.see(disk.is_file, p.base)
        ]
        enabled = [p for p in observations.see(_enabled_projects, place) if files.write(p).allowed]
        checkouts = [root for root in roots if observations.see(disk.lexists, join(root, ".git"))]
        # A wrapped Codex keeps its state there, even if the home is its project.
        state = PathPattern(join(place.home, ".codex")) if self._agent else None
        worked_in = dict.fromkeys((*projects, *checkouts, *enabled))
        for folder in worked_in:
            yield from (r for r in protected.in_project(folder, observations) if r.pattern != state)
        yield from protected.settings_above(
            (*projects, *roots, *enabled, place.home), worked_in, place
        )
        for workspace in workspaces:
            yield from protected.in_workspace(workspace, place)
        yield from protected.at_any_depth(
            (*worked_in, *workspaces), place, agent=self._agent, folding=files.folding
        )
        yield from protected.of_user(place, observations, self._notes, agent=self._agent)
        yield from protected.of_pinfold(place)
        yield from protected.in_temp(place, default_openings.scratchpads(place, self._entered))
        for source in self._merged.sources:
            if source.scope is Scope.MANAGED:  # it may be a link
                yield protected.never(protected.SETTINGS, source.file)
        if place.given and place.given.file:
            yield protected.never(protected.SETTINGS, place.given.file)
        if self._confined:
            ours = [PathPattern(path) for path in (place.root, place.common_dir) if path]
            for folder in (*self._others, join(place.root, ".claude/worktrees")):
                spared = (pattern for pattern in ours if inside(pattern.base, folder))
                yield protected.never("other worktrees", folder, *spared, binds_absent=False)


def _enabled_projects(place: Place) -> tuple[str, ...]:
    registry = Registry.of_projects(place.folders)
    try:
        return tuple(registry.read())
    except DiskFault:
        raise
    except OSError as error:  # hidden, as in the sandbox
        raise_if_fault(error, registry.path)
    except PinfoldError:  # damaged, which `enable` reports
        pass
    return ()


def _ignores_case(place: Place) -> bool:
    """Whether names must be folded: on macOS, which always normalises, and under WSL's /mnt/c."""
    folder, name = os.path.split(place.root)
    twin, root = disk.status(join(folder, name.swapcase())), disk.status(place.root)
    same = bool(name != name.swapcase() and twin and root and os.path.samestat(twin, root))
    return same or sys.platform == "darwin"
