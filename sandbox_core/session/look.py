"""Brings the settings, the secrets, git and the disk together into one policy and one plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

from sandbox_core.config.rules.protected import SETTINGS, SHIPPED, held, local_settings
from sandbox_core.confine.plan import Plan
from sandbox_core.confine.platforms import REMAPS, new_watcher
from sandbox_core.confine.survey import Findings, Survey
from sandbox_core.credentials.masking import Masking
from sandbox_core.fs import disk
from sandbox_core.fs.lookup import stamps
from sandbox_core.fs.stamps import Stamp
from sandbox_core.fs.tree import Forest
from sandbox_core.fs.watcher import Watcher
from sandbox_core.git.checks.git_paths import GitPaths
from sandbox_core.git.guard import GitGuard
from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, fold, inside, lineage
from sandbox_core.session.reachable import devices, sockets, unreachable
from sandbox_core.session.runtime_folder import RuntimeFolder
from sandbox_core.session.socket_rules import socket_rules
from sandbox_core.toolchains.tool_homes import ToolHomes

_MARKERS = (".git", "HEAD")
_SETTINGS = (".claude", ".mcp.json")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_SESSION = Origin(Scope.BUILTIN, "this session's own files")
_MASKED = Origin(Scope.BUILTIN, "masked credentials, of which commands see a stand-in")
_PRIVATE_TMP = Origin(Scope.DEFAULT, "the host's /tmp, since commands have a private one")
_WAYS_OUT = Origin(Scope.BUILTIN, "services that look up names or start Windows programs")
# Hidden even with allowAllUnixSockets.
_SERVICES = ("/run/WSL", "/run/nscd", "/var/run/nscd", "/run/systemd/resolve/io.systemd.Resolve")


class Repositories:
    def __init__(self, place: Place, watcher: Watcher) -> None:
        self._place = place
        self._forest = Forest(watcher, skip=".git")
        self._memo = Memo()
        self._is_current = False
        self._unseen = {"/"}  # the folders that no walk has read yet
        self.markers: frozenset[str] = frozenset()  # each may make its folder a repository
        # Only those of the session's start: what one command unpacks, the next may remove.
        self.settings: tuple[PathRule, ...] = ()

    def has_news(self) -> bool:
        return self._forest.has_news()

    @property
    def faults(self) -> dict[str, str]:
        """The folders that may hold anything, with the cause."""
        return self._forest.faults

    def refresh(self, files: FileRules) -> None:
        names = map(fold if files.folding else str, (*_MARKERS, *_SETTINGS))
        patterns = frozenset((ANY_DEPTH, name) for name in names)
        roots = dict.fromkeys(self._memo(_lasting_roots, files, self._place), patterns)
        was_current, self._is_current = self._is_current, False  # should this fail
        if self._forest.plant(roots, files.folding) | self._forest.refresh() or not was_current:
            self._take_in()
        self._is_current = True

    def _take_in(self) -> None:
        matches = self._forest.matches()
        settings = {path for path in matches if fold(os.path.basename(path)) in _SETTINGS}
        # A folder that cannot be listed may still be entered, and git looks for one name.
        guessed = (f"{folder}/.git" for folder in self._forest.closed)
        found = {*matches.keys() - settings, *filter(disk.lexists, guessed)}
        self.markers = self.markers if found == self.markers else frozenset(found)
        if unseen := self._unseen:
            first = (path for path in settings if unseen.intersection(lineage(path)))
            ours = sorted(filter(self._belongs_to_a_subfolder, first))
            rules = [held(SETTINGS, path, binds_absent=False) for path in ours]
            rules += (local_settings(PathPattern(p)) for p in ours if p.endswith(".claude"))
            self.settings = tuple(dict.fromkeys((*self.settings, *rules)))
            self._unseen = {path for path in self.faults if unseen.intersection(lineage(path))}

    def _belongs_to_a_subfolder(self, path: str) -> bool:
        """Of the project itself, and not of a package, a clone or a worktree in it."""
        root, folder = self._place.root, os.path.dirname(path)
        between = [name for name in lineage(folder) if name != root and inside(name, root)]
        return (
            bool(between)
            and not any(
                f"{name}/.git" in self.markers or os.path.basename(name) in (*SHIPPED, ".claude")
                for name in between
            )
            and folder != self._place.start
        )


def _lasting_roots(files: FileRules, place: Place) -> list[str]:
    """Where a repository may be used outside: the writable folders, less temp and caches."""
    passing = (*place.temp, str(place.folders.project_cache(place.root)))
    opened = (r for r in files.rules if r.pattern.base not in passing)
    return FileRules(opened, files.home).write_roots()


class Memo:
    """Keeps one result for each function. Unlike `lru_cache`, it takes unhashable arguments."""

    def __init__(self) -> None:
        self._last: dict[object, tuple[object, Any]] = {}

    def __call__(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        if function not in self._last or self._last[function][0] != (args, kwargs):
            result = function(*args, **kwargs)
        else:
            result = self._last[function][1]
        self._last[function] = ((args, kwargs), result)
        return result


class HiddenPaths:
    """There may be thousands, so under the same rules only a new path is judged."""

    def __init__(self) -> None:
        self._files: FileRules | None = None
        self._paths: Collection[str] = ()
        self._hidden: frozenset[str] = frozenset()

    def among(self, paths: Collection[str], files: FileRules) -> frozenset[str]:
        """The same object while the answer is the same."""
        if paths is not self._paths or files is not self._files:
            known, before = self._paths if files is self._files else (), self._hidden
            hidden = frozenset(
                p for p in paths if (p in before if p in known else files.access(p) == "hide")
            )
            self._files, self._paths = files, paths
            self._hidden = before if hidden == before else hidden
        return self._hidden


class State(NamedTuple):
    """What holds now. `policy` has every rule, and `settings` only the files' and the grants'."""

    settings: Policy
    policy: Policy
    masking: Masking
    findings: Findings


class Planner:
    """Each step is repeated only when its inputs change. Not thread-safe."""

    def __init__(
        self, place: Place, environ: Mapping[str, str], folder: Path, watcher: Watcher | None = None
    ) -> None:
        self._place = place
        self._folder = folder
        self.runtime = RuntimeFolder(environ, folder)
        self.watcher = watcher or new_watcher()
        self.tools = ToolHomes(place, environ, folder, self.watcher)
        self.guard = GitGuard(place, folder, can_redirect=REMAPS, watcher=self.watcher)
        self.brokered: bool | None = None  # until a sandbox has started, as the settings wish
        self._survey = Survey(self.watcher)
        self._repositories = Repositories(place, self.watcher)
        self._hidden, self._still_hidden = HiddenPaths(), HiddenPaths()
        self._memo = Memo()

    def has_news(self) -> bool:
        """Whether what the watcher has reported calls for a new state."""
        return self._survey.has_news() or self._repositories.has_news() or self.guard.stale

    def state(self, settings: Policy, masking: Masking, held: Mapping[str, str]) -> State:
        """`held` has the copy of each of git's configuration files with held keys."""
        memo = self._memo
        self.watcher.drain()
        self._repositories.refresh(settings.files)
        markers = self._repositories.markers
        brokered = REMAPS and settings.broker if self.brokered is None else self.brokered
        git_rules = self.guard.rules(settings, markers, held, brokered)
        public, scratch = self._folder / "public", self._folder / "scratch"
        own = memo(own_rules, settings, masking, public, scratch, self._place.temp[0])
        theirs = socket_rules(settings.files) if REMAPS and not brokered else ()
        files = memo(_joined, settings.files, own, git_rules, self._repositories.settings, theirs)
        listed = memo(_socket_patterns, settings)
        faults = self._repositories.faults
        findings = self._survey.take(files, listed, faults)
        if self._survey.stale:  # it watches new folders, which may have changed before that
            findings = self._survey.take(files, listed, faults)
        problems = (
            *settings.problems, *masking.problems, *masking.fatal, *findings.problems,
            *self.guard.problems(settings), *memo(unreachable, settings, findings.files),
        )  # fmt: skip
        policy = memo(replace, settings, files=findings.files, problems=problems)
        return State(settings, policy, masking, findings)

    def hidden(self, state: State) -> frozenset[str]:
        """The existing paths that a read denial names."""
        return self._hidden.among(state.findings.places, state.policy.files)

    def hidden_from_commands(self, state: State) -> frozenset[str]:
        return self._still_hidden.among(self.hidden(state), self.for_commands(state))

    def for_commands(self, state: State) -> FileRules:
        return self._memo(FileRules.for_commands, state.policy.files)

    def plan(
        self,
        state: State,
        shown: dict[str, str],
        proxy_ports: tuple[int, ...],
        idle: bool,
        removed: frozenset[str],
    ) -> tuple[Plan, tuple[tuple[str, str], ...]]:
        """With the git settings that go with it. `shown` is the network's own files.

        For `idle` and `removed`, see GitGuard.prepare.
        """
        policy, places = state.policy, state.findings.places
        hidden = self.hidden_from_commands(state)
        git = self.guard.prepare(policy, hidden, removed, state.masking.files, idle)
        stand_ins = {**git.stand_ins, **shown, **state.masking.files} if REMAPS else {}
        covered = self._memo(frozenset.union, self.hidden(state), stand_ins)
        self.tools.follow(self.for_commands(state), covered)
        redirects = {**self.tools.redirects, **git.redirects}
        # Read afresh: the user's git or resolver may have replaced one, which drops its mount.
        # The hidden files that git has stand-ins for are among the places, which are as fresh.
        remapped = stamps((*shown, *state.masking.files, *redirects) if REMAPS else redirects)
        listed = (rule.pattern for rule in policy.network.allow)
        local_ports = (p.port for p in listed if p.port and not p.wild and is_loopback(p.host))
        # Only the proxy can judge single requests.
        local_ports = (port for port in local_ports if not policy.network.about("localhost", port))
        private = {self._place.temp[0]: str(self._folder / "tmp")} if policy.private_tmp else {}
        self.runtime.follow(self._memo(sockets, policy), policy.all_unix_sockets)
        plan = self._memo(
            Plan,
            files=self.for_commands(state),
            places=self._memo(_merged, places, remapped),
            restamped={p: s for p, s in state.findings.restamped.items() if p not in remapped},
            hidden=hidden,
            links=state.findings.links,
            stand_ins=stand_ins,
            redirects=redirects,
            private_folders={**private, **self.runtime.mounts} if REMAPS else {},
            layers=self.tools.layers,
            brokered=bool(self.brokered),
            watched=self._memo(GitPaths.watched, self.guard.paths),
            unix_sockets=self._memo(sockets, policy),
            all_unix_sockets=policy.all_unix_sockets,
            devices=devices(policy),
            host_ports=(
                *proxy_ports,
                *(port for port in local_ports if policy.network.decide("localhost", port).allowed),
            ),
            local_binding=policy.network.local_binding,
            mach_lookup=tuple(entry.value for entry in policy.mach_lookup),
            weaker_network=policy.weaker_network,
        )
        return plan, tuple(git.config)


def _joined(files: FileRules, *rules: tuple[PathRule, ...]) -> FileRules:
    return FileRules((rule for group in rules for rule in group), files.home, files.folding)


def _merged(places: dict[str, Stamp], more: dict[str, Stamp]) -> dict[str, Stamp]:
    return places | more


def _socket_patterns(policy: Policy) -> tuple[PathPattern, ...]:
    """Each listed socket, or the entries of a listed folder."""
    paths = [entry.value for entry in policy.unix_sockets]
    return tuple(PathPattern(path, parts) for path in paths for parts in ((), ("*",)))


def own_rules(
    policy: Policy, masking: Masking, public: Path, scratch: Path, shared_tmp: str
) -> tuple[PathRule, ...]:
    """The policy's rules too, since none of them may lock `scratch`."""
    spared = PathPattern(str(scratch))
    rules = [
        replace(rule, unless=(*rule.unless, spared))
        if rule.effect is Effect.DENY_WRITE and rule.pattern.depth(spared.base) is not None
        else rule
        for rule in policy.files.rules
    ]
    rules.append(PathRule(Effect.ALLOW_READ, PathPattern(str(public)), _SESSION))
    rules.append(PathRule(Effect.ALLOW_WRITE, spared, _SESSION))
    hidden = {
        **dict.fromkeys(_SERVICES, _WAYS_OUT),
        **dict.fromkeys(masking.files, _MASKED),
        **({shared_tmp: _PRIVATE_TMP} if policy.private_tmp else {}),
        **masking.denied_files,
    }
    for path, origin in hidden.items():
        rules.append(PathRule(Effect.DENY_READ, PathPattern(path), origin, binds_absent=False))
    return tuple(rules)
