"""Brings the settings, the secrets, git and the disk together into one policy and one plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sandbox_core.confine.plan import Plan
from sandbox_core.confine.platforms import REMAPS, new_watcher
from sandbox_core.confine.survey import Findings, Survey
from sandbox_core.egress.masking.masking import Masking
from sandbox_core.fs.lookup import stamps
from sandbox_core.host.place import Place
from sandbox_core.policy.files import FileRules, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.patterns import PathPattern
from sandbox_core.repo.checks.git_paths import GitPaths
from sandbox_core.repo.guard import GitGuard
from sandbox_core.session.memo import Memo
from sandbox_core.session.own_rules import own_rules
from sandbox_core.session.reachable import devices, sockets, unreachable
from sandbox_core.session.repositories import Repositories


class State(NamedTuple):
    """What holds now. `policy` has every rule, and `settings` only the files' and the grants'."""

    settings: Policy
    policy: Policy
    masking: Masking
    findings: Findings


class Planner:
    """Each step is repeated only when its inputs change. Not thread-safe."""

    def __init__(self, place: Place, folder: Path) -> None:
        self._place = place
        self._folder = folder
        self.watcher = new_watcher()
        self.guard = GitGuard(place, folder, can_redirect=REMAPS, watcher=self.watcher)
        self.brokered: bool | None = None  # until a sandbox has started, as the settings wish
        self._survey = Survey(self.watcher)
        self._repositories = Repositories(place, self.watcher)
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
        files = memo(_joined, settings.files, own, git_rules, self._repositories.settings)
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
        return self._memo(_hidden, state.policy.files, state.findings.places.keys())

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
        git = self.guard.prepare(policy, self.hidden(state), removed, state.masking.files, idle)
        # Read afresh: the user's git or resolver may have replaced one, which drops its mount.
        stand_ins = {**git.stand_ins, **shown, **state.masking.files} if REMAPS else {}
        remapped = stamps((*stand_ins, *git.redirects))
        listed = (rule.pattern for rule in policy.network.allow)
        local_ports = (p.port for p in listed if p.port and not p.wild and is_loopback(p.host))
        private = {self._place.temp[0]: str(self._folder / "tmp")} if policy.private_tmp else {}
        plan = self._memo(
            Plan,
            files=self.for_commands(state),
            places={**places, **remapped},
            links=state.findings.links,
            stand_ins=stand_ins,
            redirects=dict(git.redirects),
            private_folders=private if REMAPS else {},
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


def _hidden(files: FileRules, places: Iterable[str]) -> frozenset[str]:
    return frozenset(path for path in places if files.access(path) == "hide")


def _socket_patterns(policy: Policy) -> tuple[PathPattern, ...]:
    """Each listed socket, or the entries of a listed folder."""
    paths = [entry.value for entry in policy.unix_sockets]
    return tuple(PathPattern(path, parts) for path in paths for parts in ((), ("*",)))
