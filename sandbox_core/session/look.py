"""The first step: the settings, the secrets, git and the disk become one `Snapshot`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from sandbox_core.confine.platforms import REMAPS
from sandbox_core.confine.survey import RuleSurvey
from sandbox_core.credentials.masking import ABOUT_DOTENV, Masking
from sandbox_core.fs.tree import Walks
from sandbox_core.fs.watcher import Watcher
from sandbox_core.git.guard import GitGuard
from sandbox_core.host.place import Place
from sandbox_core.host.ways_out import bound_sockets
from sandbox_core.memo import Memo
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.lock_names import locks_of
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern
from sandbox_core.session.reachable import unreachable
from sandbox_core.session.repositories import Repositories
from sandbox_core.snapshot import Snapshot
from sandbox_core.writes.terms import HOST_SOCKETS

_SESSION = Origin(Scope.BUILTIN, "this session's own files")
_MASKED = Origin(Scope.BUILTIN, "masked credentials, of which commands see a stand-in")
_MASKED_DOTENV = Origin(Scope.BUILTIN, "a .env file whose keys are masked", way_out=ABOUT_DOTENV)
_PRIVATE_TMP = Origin(Scope.DEFAULT, "the host's /tmp, since commands have a private one")
_WAYS_OUT = Origin(Scope.BUILTIN, "services that look up names or start Windows programs")
# These would get a command past the proxy, so they are hidden even with allowAllUnixSockets.
_SERVICES = ("/run/WSL", "/run/nscd", "/var/run/nscd", "/run/systemd/resolve/io.systemd.Resolve")

_ENV_INDEX = "env-files-1"  # It lists the home's .env files. The number is its format's version.


class Inspector:
    """Takes snapshots. Each part is worked out again only if its inputs change. Not thread-safe."""

    def __init__(
        self,
        place: Place,
        environ: Mapping[str, str],
        folder: Path,
        watcher: Watcher,
        git: GitGuard,
    ) -> None:
        self._place, self._environ, self._folder = place, environ, folder
        self._watcher, self._git = watcher, git
        index = str(place.folders.private / _ENV_INDEX)
        self._survey = RuleSurvey(watcher, os.path.dirname(place.main_root), index)
        self._repositories = Repositories(place, watcher)
        self._hidden = HiddenPaths()
        self._memo = Memo()

    def has_news(self) -> bool:
        """Whether the watcher has reported something that calls for a new snapshot."""
        return self._survey.has_news() or self._repositories.has_news() or self._git.stale

    def walks(self) -> Walks:
        self._watcher.drain()
        return {**self._survey.forest.walks(), **self._repositories.forest.walks()}

    def borrow(self, walks: Walks) -> None:
        self._survey.forest.borrowed = self._repositories.forest.borrowed = walks

    def look(
        self,
        settings: Policy,
        mask: Callable[[frozenset[str]], Masking],
        held: Mapping[str, str],
        brokered: bool,
    ) -> Snapshot:
        """`mask` masks the secrets, given the dotenv files that the walk has found.

        `held` maps each of git's configuration files that has held keys to its copy.
        """
        memo, repositories = self._memo, self._repositories
        self._watcher.drain()
        repositories.refresh(settings.files, brokered)
        masking = mask(repositories.dotenvs)
        git_rules = self._git.rules(settings, repositories.markers, held, brokered)
        public, scratch = self._folder / "public", self._folder / "scratch"
        own = memo(_own_rules, settings, masking, public, scratch, self._place.temp[0])
        sockets = _socket_rules(settings.files) if REMAPS and not brokered else ()
        files = memo(_joined, settings.files, own, git_rules, repositories.settings, sockets)
        listed = memo(_socket_patterns, settings)
        findings = self._survey.take(files, listed, repositories.faults)
        if self._survey.stale:  # It has begun to watch new folders, which may have changed first.
            findings = self._survey.take(files, listed, repositories.faults)
        problems = (
            *settings.problems, *masking.problems, *masking.fatal, *findings.problems,
            *self._git.problems(settings), *memo(unreachable, settings, findings.files),
        )  # fmt: skip
        policy = memo(replace, settings, files=findings.files, problems=problems)
        return Snapshot(
            place=self._place,
            environ=self._environ,
            settings=settings,
            policy=policy,
            command_files=memo(FileRules.for_commands, policy.files),
            masking=masking,
            findings=findings,
            hidden=self._hidden.among(findings.places, policy.files),
            git=self._git.paths,
            brokered=brokered,
        )


class HiddenPaths:
    """Picks out the paths that rules hide. Of thousands, it judges only those that are new."""

    def __init__(self) -> None:
        self._files: FileRules | None = None
        self._paths: Collection[str] = ()
        self._hidden: frozenset[str] = frozenset()

    def among(self, paths: Collection[str], files: FileRules) -> frozenset[str]:
        """Returns the same object for as long as the answer is the same."""
        if paths is not self._paths or files is not self._files:
            known, before = self._paths if files is self._files else (), self._hidden
            hidden = frozenset(
                p for p in paths if (p in before if p in known else files.access(p) == "hide")
            )
            self._files, self._paths = files, paths
            self._hidden = before if hidden == before else hidden
        return self._hidden


def _joined(files: FileRules, *rules: tuple[PathRule, ...]) -> FileRules:
    return FileRules((rule for group in rules for rule in group), files.home, files.folding)


def _socket_patterns(policy: Policy) -> tuple[PathPattern, ...]:
    """Patterns for each socket in allowUnixSockets, and for the entries of a folder there."""
    paths = [entry.value for entry in policy.unix_sockets]
    return tuple(PathPattern(path, parts) for path in paths for parts in ((), ("*",)))


def _socket_rules(files: FileRules) -> tuple[PathRule, ...]:
    """Where no broker runs, mounts keep the host's sockets and their lock files in place."""
    sockets = sorted({path for _, path in bound_sockets() if files.access(path) == "write"})
    paths = (path for socket in sockets for path in (socket, *locks_of(socket)))
    return tuple(
        PathRule(Effect.DENY_WRITE, PathPattern(path), HOST_SOCKETS, binds_absent=False)
        for path in map(os.path.normpath, paths)
        if os.path.lexists(path)
    )


def _own_rules(
    policy: Policy, masking: Masking, public: Path, scratch: Path, shared_tmp: str
) -> tuple[PathRule, ...]:
    """The settings' file rules, none of which may lock `scratch`, and then the session's own."""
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
        **dict.fromkeys((path for path in masking.files if path not in masking.dotenvs), _MASKED),
        **({shared_tmp: _PRIVATE_TMP} if policy.private_tmp else {}),
        **masking.denied_files,
    }
    for path, origin in hidden.items():
        rules.append(PathRule(Effect.DENY_READ, PathPattern(path), origin, binds_absent=False))
    for path in masking.dotenvs:
        rule = PathRule(Effect.DENY_READ, PathPattern(path), _MASKED_DOTENV, binds_absent=False)
        holds, tools_only = path in masking.editable, path in masking.tools_only
        rules.append(replace(rule, holds=holds and not tools_only, tools_only=tools_only))
    return tuple(rules)
