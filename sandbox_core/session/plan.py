"""The second step: a `Snapshot` becomes the plan that a backend carries out."""

from __future__ import annotations

import operator
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from sandbox_core.confine.plan import Plan
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.fs.lookup import stamps
from sandbox_core.git.checks.paths import GitPaths
from sandbox_core.git.guard import GitGuard
from sandbox_core.git.rules.protected import guarded_git_dirs
from sandbox_core.memo import Memo
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.model import Policy
from sandbox_core.policy.network import is_loopback
from sandbox_core.policy.patterns import inside
from sandbox_core.session.look import HiddenPaths
from sandbox_core.session.reachable import sockets
from sandbox_core.session.runtime_folder import RuntimeFolder
from sandbox_core.snapshot import Snapshot
from sandbox_core.toolchains.tool_homes import ToolHomes
from sandbox_core.writes.held.users_git import sandbox_config
from sandbox_core.writes.terms import Terms


class Planned(NamedTuple):
    plan: Plan  # for the backend
    terms: Terms  # for the judge of the commands' writes
    git_config: tuple[tuple[str, str], ...]  # the settings that git needs under this plan


class Planner:
    """Makes plans, and the same object for as long as nothing changes. Not thread-safe."""

    def __init__(
        self, folder: Path, git: GitGuard, tools: ToolHomes, runtime: RuntimeFolder
    ) -> None:
        self._folder, self._git, self._tools, self._runtime = folder, git, tools, runtime
        self._held_config = (("include.path", sandbox_config(folder)),)
        self._hidden = HiddenPaths()
        self._memo = Memo()

    def plan(
        self,
        now: Snapshot,
        network_files: dict[str, str],
        proxy_ports: tuple[int, ...],
        held_removals: frozenset[str],
        idle: bool,
    ) -> Planned:
        """`network_files` are the gateway's stand-ins, such as the one for resolv.conf.

        `idle` means that nothing has run in the sandbox since the last look.
        """
        memo, policy, findings, masked = self._memo, now.policy, now.findings, now.masking.files
        hidden = self._hidden.among(now.hidden, now.command_files)
        git = self._git.prepare(policy, hidden, held_removals, masked, idle)
        stores = memo(_trust_stores, now.masking.trust_stores, now.command_files, findings.places)
        stand_ins = {**stores, **git.stand_ins, **network_files, **masked} if REMAPS else {}
        self._tools.follow(now.command_files, memo(frozenset.union, now.hidden, stand_ins))
        redirects = {**self._tools.redirects, **git.redirects}
        # These are stamped afresh: the user's git or resolver may have replaced one, which drops
        # its mount. The hidden files that git has stand-ins for are among the findings already.
        remapped = stamps((*stores, *network_files, *masked, *redirects) if REMAPS else redirects)
        private = {now.place.temp[0]: str(self._folder / "tmp")} if policy.private_tmp else {}
        unix_sockets = memo(sockets, policy)
        self._runtime.follow(unix_sockets, policy.all_unix_sockets)
        plan = memo(
            Plan,
            files=now.command_files,
            places=memo(operator.or_, findings.places, remapped),
            restamped={p: s for p, s in findings.restamped.items() if p not in remapped},
            hidden=hidden,
            links=findings.links,
            stand_ins=stand_ins,
            additive=frozenset(stores),
            redirects=redirects,
            private_folders={**private, **self._runtime.mounts} if REMAPS else {},
            layers=self._tools.layers,
            brokered=now.brokered,
            watched=memo(GitPaths.watched, now.git),
            tool_names=memo(FileRules.tool_names, now.settings.files),
            git_dirs=() if REMAPS else memo(guarded_git_dirs, now.place, now.git.survey),
            lone_heads=() if REMAPS else tuple(sorted(now.git.survey.lone_heads)),
            unix_sockets=unix_sockets,
            all_unix_sockets=policy.all_unix_sockets,
            devices=now.devices(),
            host_ports=(*proxy_ports, *memo(_local_ports, policy)),
            local_binding=policy.network.local_binding,
            mach_lookup=tuple(entry.value for entry in policy.mach_lookup),
            weaker_network=policy.weaker_network,
        )
        terms = Terms(plan, now.git, self._git.hidden, self._git.ignore_removed)
        return Planned(plan, terms, (*git.config, *self._held_config * now.brokered))


def _trust_stores(
    stores: dict[str, str], files: FileRules, ruled: Collection[str]
) -> dict[str, str]:
    """The copies of the system's trust stores, but for those that would get in a rule's way."""
    return {
        real: copy
        for real, copy in stores.items()
        if files.access(real) == "read"
        and all(files.access(path) == "read" for path in ruled if inside(path, real))
    }


def _local_ports(policy: Policy) -> tuple[int, ...]:
    """The listed `localhost:PORT`s that commands may reach without the proxy.

    A port with rules for single requests is left out, since only the proxy can judge those.
    """
    network = policy.network
    listed = (rule.pattern for rule in network.allow)
    ports = (p.port for p in listed if p.port and not p.wild and is_loopback(p.host))
    return tuple(
        port
        for port in ports
        if not network.about("localhost", port) and network.decide("localhost", port).allowed
    )
