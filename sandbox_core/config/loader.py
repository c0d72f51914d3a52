"""Settings files in, a Policy out."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from sandbox_core.config.rules.collector_rules import collector
from sandbox_core.config.rules.credential_rules import Secrets, TicketMasks
from sandbox_core.config.rules.file_rules import FileRuleBuilder
from sandbox_core.config.rules.host_resources import containers, devices, limits, unix_sockets
from sandbox_core.config.rules.network_rules import network_rules
from sandbox_core.config.rules.server_rules import ServerOpenings, extension_rules, held_scripts
from sandbox_core.config.settings.merged import Merged
from sandbox_core.config.settings.reader import Settings, SettingsError, read_bounded
from sandbox_core.config.settings.registry import Registry
from sandbox_core.config.settings.scopes import KEYS
from sandbox_core.config.settings.sources import Reader, Source, unchecked_sources
from sandbox_core.config.settings.tracking import is_tracked
from sandbox_core.fs.observations import Observations
from sandbox_core.git.program import choose_git
from sandbox_core.git.worktrees import is_ticket, other_worktrees
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, Problem
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.model import ListItem, Policy, Undo
from sandbox_core.policy.origin import Origin, Scope

ENABLED = "pinfold.enabled"
_TICKET = Origin(Scope.LOCAL, "a worktree that `pinfold ticket start` made")
# Each file adds to these keys, so their origins are listed one by one.
_JOINED = (
    "sandbox.ignoreViolations",
    "sandbox.network.tlsTerminate",
    "sandbox.credentials.awsPairs",
    "sandbox.credentials.sigv4",
)
# This finds a "pinfold" key in a broken file, but not the marketplace's, which has "source".
_MENTION = re.compile(rb'"pinfold"\s*(:(?!\s*\{\s*"source")|\{|\Z)')


class LivePolicy:
    """The policy of one place, kept for as long as nothing that it was built from changes."""

    def __init__(
        self,
        place: Place,
        *,
        profile: str | None = None,
        agent: bool = False,
        record: Path | None = None,
        server: ServerOpenings | None = None,
    ) -> None:
        """The file `record` tells a restarted supervisor which settings files had content."""
        self._place, self._profile, self._agent = place, profile, agent
        self._server = server
        self._reader = Reader(place, record)
        self._lock = threading.Lock()
        self._kept: tuple[object, Observations, Policy] | None = None

    def current(self, grants: Sequence[Grant] = (), added: Sequence[str] = ()) -> Policy:
        """Return the policy under the session's grants and added folders.

        A broken or emptied file keeps its last good content. If it has none, this raises
        SettingsError.
        """
        asked = (tuple(grants), tuple(added))
        with self._lock:
            if self._kept is None or self._kept[0] != asked or self._kept[1].changed():
                observations = Observations()
                self._kept = (asked, observations, self._build(observations, *asked))
            return self._kept[2]

    def _build(
        self, observations: Observations, grants: Sequence[Grant], added: Sequence[str]
    ) -> Policy:
        place, problems = self._place, list[Problem]()
        ticket = observations.see(is_ticket, place)
        if ticket and self._profile not in (None, "team"):
            raise PinfoldError("a ticket's worktree always has the team profile, and no other.")
        profile = "team" if ticket else self._profile
        tickets_own = TicketMasks(place, observations, is_ticket=ticket)
        sources = tickets_own.among(self._reader.read(observations, problems))
        sources = self._server.added_to(sources) if self._server else sources
        merged = Merged(sources, problems, place.root, profile)
        builder = FileRuleBuilder(merged, place, observations, added, agent=self._agent)
        secrets = Secrets(merged, place, builder.written)
        files, links = builder.build(grants, secrets)
        files = secrets.yield_to_denials(files, links)
        extensions = extension_rules(merged)
        files = files.extended(held_scripts(merged, place, files, extensions))
        choose_git(place, files, lambda: other_worktrees(place, Observations()))
        network = network_rules(merged, place, observations, grants)
        origins = _origins(merged, ticket=ticket)
        enabled = merged.value(ENABLED) or origins.get(ENABLED) is _TICKET
        locks = _grant_locks(merged)

        def granted(kind: str) -> Iterator[ListItem]:
            for grant in (grant for grant in grants if grant.kind == kind):
                if kind in locks:
                    merged.report(grant.origin, f"it is ignored, because of {locks[kind]}.")
                else:
                    yield ListItem(grant.target, grant.origin)

        return Policy(
            files=files,
            network=network,
            variables=secrets.variables(agent=self._agent, granted=granted("variable")),
            credentials=tickets_own.filled(secrets.credentials(network)),
            enabled=enabled,
            locked_on=_locked_on(merged),
            profile=merged.profile.name if merged.profile else "default",
            builtin_forced=merged.builtin_forced,
            fail_if_unavailable=merged.value("sandbox.failIfUnavailable"),
            auto_allow=merged.value("sandbox.autoAllowBashIfSandboxed"),
            allow_unsandboxed=merged.value("sandbox.allowUnsandboxedCommands"),
            excluded_commands=_entries(merged, "sandbox.excludedCommands"),
            allowed_tools=_entries(merged, "pinfold.allowTools"),
            ignore_violations=_ignored_violations(merged),
            grant_locks=locks,
            unix_sockets=tuple(unix_sockets(merged, place, links, granted("socket"))),
            all_unix_sockets=merged.value("sandbox.network.allowAllUnixSockets"),
            devices=tuple(devices(merged)),
            containers=containers(merged, granted("containers")),
            broker=merged.value("pinfold.broker"),
            private_tmp=merged.value("pinfold.privateTmp"),
            weaker_nested=merged.value("sandbox.enableWeakerNestedSandbox"),
            bwrap_path=merged.value("sandbox.bwrapPath"),
            mach_lookup=_entries(merged, "sandbox.network.allowMachLookup"),
            weaker_network=merged.value("sandbox.enableWeakerNetworkIsolation"),
            git_access=merged.value("pinfold.gitAccess"),
            hide_ignored=merged.value("pinfold.hideIgnored"),
            ask_seconds=int(merged.value("pinfold.askSeconds")),
            audit_days=int(merged.value("pinfold.auditDays")),
            collector=collector(merged, place),
            limits=limits(merged),
            extensions=extensions,
            undo=Undo(
                merged.value("pinfold.undo.enabled"),
                int(merged.value("pinfold.undo.days")),
                int(merged.value("pinfold.undo.maxMB")) << 20,
            ),
            origins=origins,
            kept_files=self._reader.kept_files,
            problems=tuple(dict.fromkeys(problems)),  # last: each step above may add some
        )


def load(
    place: Place,
    *,
    grants: Sequence[Grant] = (),
    added: Sequence[str] = (),
    profile: str | None = None,
    agent: bool = False,
) -> Policy:
    return LivePolicy(place, profile=profile, agent=agent).current(grants, added)


def opted_in(place: Place) -> bool:
    """Whether pinfold is on here. An opt-in that no longer parses still counts."""

    def if_broken(scope: Scope, file: str) -> Settings:
        return {"pinfold": {"enabled": True}} if _may_have_opted_in(place, scope, file) else {}

    sources = []
    for source in unchecked_sources(place, if_broken):
        ours = source.settings.get("pinfold", {})
        if (enabled := ours.get("enabled") if isinstance(ours, dict) else True) is not None:
            tracked = source.scope is Scope.LOCAL and is_tracked(place, source.file)
            scope = Scope.PROJECT if tracked else source.scope
            settings = {"pinfold": {"enabled": enabled is not False}}
            sources.append(Source(scope, source.file, source.folder, settings))
    merged = Merged(sources, [], place.root, None)
    return (
        merged.value(ENABLED) or _origins(merged, ticket=is_ticket(place)).get(ENABLED) is _TICKET
    )


def _may_have_opted_in(place: Place, scope: Scope, file: str) -> bool:
    """Guess whether a broken file had switched pinfold on. An unreadable project file counts."""
    with logged(OSError, PinfoldError):
        enabled = Registry.of_projects(place.folders).read()
        if file.removesuffix("/.claude/settings.local.json") in enabled:
            return True
    try:
        return bool(_MENTION.search(read_bounded(file)))
    except SettingsError:
        return scope not in (Scope.USER, Scope.MANAGED)


def _origins(merged: Merged, *, ticket: bool) -> dict[str, Origin]:
    firsts = ((key, items[0]) for key in KEYS if (items := merged.items(key)))
    origins = {key: item.origin for key, item in firsts if not item.listed}
    for key in _JOINED:
        origins |= {f"{key}[{n}]": item.origin for n, item in enumerate(merged.items(key))}
    if merged.profile_origin:
        origins["pinfold.profile"] = merged.profile_origin
    if ticket and not (ENABLED in origins and origins[ENABLED].scope is Scope.MANAGED):
        origins[ENABLED] = _TICKET
    return origins


def _grant_locks(merged: Merged) -> dict[str, Origin]:
    """Return the setting that rules out each kind of grant. The network's rules hold their own."""
    locks = {
        "read": merged.closed("read"),
        "write": merged.closed("write"),
        "variable": merged.closed("read"),  # What keeps secret files shut keeps these shut too.
        "socket": merged.closed("sockets") or merged.lock,
        "containers": merged.managed("pinfold.containers", False) or merged.closed("sockets"),
    }
    return {kind: lock for kind, lock in locks.items() if lock}


def _locked_on(merged: Merged) -> Origin | None:
    """Return the setting that forbids PINFOLD=off, if one does."""
    always = merged.profile_origin if merged.profile and merged.profile.always_on else None
    lock = merged.managed(ENABLED, True) or merged.lock or always
    for source in merged.sources:
        if source.scope is Scope.PROJECT and source.get("env.PINFOLD") is not None:
            origin = Origin(source.scope, "PINFOLD", "env", source.file)
            merged.report(origin, "it is ignored: a repository cannot switch pinfold off.")
            lock = lock or origin
    return lock


def _entries(merged: Merged, key: str) -> tuple[ListItem, ...]:
    entries: dict[str, ListItem] = {}
    for item in merged.items(key):
        if item.value.strip():
            entries.setdefault(item.value, ListItem(item.value, item.origin))
        else:
            merged.report(item.origin, "it has no effect: it is empty.")
    return tuple(entries.values())


def _ignored_violations(merged: Merged) -> dict[str, tuple[str, ...]]:
    joined: dict[str, tuple[str, ...]] = {}
    for item in merged.items("sandbox.ignoreViolations"):
        for command, paths in item.value.items():
            joined[command] = (*joined.get(command, ()), *paths)
    return joined
