"""Assembling the rules for variables and masked secrets."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

from sandbox_core.config.rules.network_rules import host_pattern
from sandbox_core.config.rules.openings import Links
from sandbox_core.config.rules.spelling import sandbox_path, single_path
from sandbox_core.config.rules.tool_settings import (
    claude_codes_files,
    git_files,
    hiding,
    start_up_files,
    tool_files,
)
from sandbox_core.config.rules.written_paths import WrittenPaths
from sandbox_core.config.settings.merged import Item, Merged
from sandbox_core.config.settings.sources import Source
from sandbox_core.fs.observations import Observations
from sandbox_core.host import ticket_credentials
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.masks import (
    KEY_RULES,
    TOOL_FILES,
    AwsPair,
    Credentials,
    KeyRule,
    Mask,
    TlsTermination,
    ToolFile,
)
from sandbox_core.policy.model import ListItem
from sandbox_core.policy.network import NetworkRules
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, inside, tilde
from sandbox_core.policy.variables import VariableRule, VariableRules

_PREFIX = "sandbox.credentials."
_TLS = "sandbox.network.tlsTerminate"
_AGENTS_OWN = ("ANTHROPIC_*", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY")
Kind = Literal["variable", "file"]
_LISTS: dict[Kind, str] = {"variable": _PREFIX + "envVars", "file": _PREFIX + "files"}


class Secrets:
    """Reads `sandbox.credentials`. An entry that may not or cannot be masked is denied."""

    def __init__(self, merged: Merged, place: Place, written: WrittenPaths) -> None:
        self._merged, self._place, self._written = merged, place, written
        self._masks: dict[tuple[Kind, str], list[Mask]] = {}
        self._tool_files: list[ToolFile] = []
        self.tool_paths: list[str] = []  # What tools need to read, if only without its secrets.
        self._denied = {kind: list[Item]() for kind in _LISTS}
        for kind, key in _LISTS.items():
            for item in merged.items(f"{key}:mask"):
                self._add(kind, item)
            for item in merged.refused.get(f"{key}:mask", ()):
                if (kind, self._source(kind, item)) not in self._masks:
                    self._denied[kind].append(item)

    def denied_files(self) -> list[PathRule]:
        items = self._denied["file"]
        return [rule for item in items for rule in self._written.rules_of(item, Effect.DENY_READ)]

    def find_tool_files(
        self, observations: Observations, links: Links, *, agent: bool
    ) -> list[PathRule]:
        """Read the tools' settings files, and return the rules that hide the real ones."""
        place, rules = self._place, self.variables(agent=agent)

        def is_set(name: str) -> bool:
            return ("variable", name) in self._masks or not rules.hidden_by(name, "")

        found = list(tool_files(place, observations, links, is_set))
        gits, named_by_git = git_files(place, observations, links, is_set)
        self.tool_paths = [*(file.path for file in (*found, *gits)), *named_by_git]
        # These are shown as they are until they hold a secret, since no login writes to them.
        sources = (s for s in self._merged.sources if not inside(s.file, place.config_dir))
        others = (*gits, *claude_codes_files(sources, observations, links))
        found += (file for file in others if file.is_secret)
        remaps = sys.platform == "linux" and not self._merged.builtin_forced
        found += start_up_files(place, observations, links) if remaps else ()
        self._tool_files = [file for file in found if file.fault or file.content is not None]
        return [rule for f in found for rule in hiding(f, place, links, remaps=remaps)]

    def yield_to_denials(self, files: FileRules, links: Links) -> FileRules:
        """Drop each file's masks that a denial beats, since a mask shows the rest of its file."""
        sources = [source for kind, source in self._masks if kind == "file"]
        written = (r for r in files.rules if r.effect is Effect.DENY_READ and r.origin.file)
        followed = files.extended(
            replace(rule, pattern=replace(rule.pattern, base=links.real(rule.pattern.base)))
            for rule in (written if sources or self._tool_files else ())
        )
        for source in sources:
            group, real = self._masks["file", source], links.real(source)
            hiders = (r for path in (source, real) for r in followed.hiders(followed.matches(path)))
            if denial := next((r for r in hiders if self._beats(r, group[0], real)), None):
                for mask in self._masks.pop(("file", source)):
                    self._merged.report(mask.origin, f"it is denied, because of {denial.origin}.")
                if files.read(real).allowed:
                    files = files.extended([replace(denial, pattern=PathPattern(real))])
        masked = {links.real(source) for kind, source in self._masks if kind == "file"}
        self._tool_files = [
            file if file.real in masked else self._vetted(file, followed)
            for file in self._tool_files
        ]
        return files

    def _vetted(self, file: ToolFile, files: FileRules) -> ToolFile:
        """Mark a tool's file to be shown redacted, unless the user's rule hides or opens it."""
        hiders = (rule for p in (file.path, file.real) for rule in files.hiders(files.matches(p)))
        if {rule.origin for rule in hiders if not rule.catch_all} != {TOOL_FILES}:
            return file
        if file.fault:
            cause, fix = file.fault, "Correct that. Or, if it holds no secret, add it to allowRead."
        elif self._merged.builtin_forced:
            cause = "it holds a secret, and Claude Code's own sandbox is in charge"
            fix = "Move the secret into a variable, or the settings into the project."
        else:
            return replace(file, is_shown=True)
        name = tilde(file.path, self._place.home)
        message = f"{name} is hidden, so {file.tool} runs without the settings in it: {cause}."
        self._merged.problems.append(Problem(message, fix=fix))
        return file

    def variables(self, *, agent: bool, granted: Iterable[ListItem] = ()) -> VariableRules:
        denied = (*self._merged.items(_LISTS["variable"] + ":deny"), *self._denied["variable"])
        allow = [
            VariableRule(i.value, i.origin) for i in self._merged.items("pinfold.allowVariables")
        ]
        allow += (VariableRule(*item) for item in granted)
        if agent:
            origin = Origin(Scope.DEFAULT, "the agent's own sign-in")
            allow += (VariableRule(name, origin) for name in _AGENTS_OWN)
        deny = tuple(VariableRule(item.value["name"], item.origin) for item in denied)
        for rule in allow:
            if denial := next((d for d in deny if fnmatchcase(rule.name, d.name)), None):
                self._merged.report(rule.origin, f"it has no effect, because of {denial.origin}.")
        return VariableRules(deny, tuple(allow))

    def credentials(self, network: NetworkRules) -> Credentials:
        merged = self._merged
        masks = tuple(m for group in self._masks.values() for m in group if not self._beaten(m))
        for group in self._masks.values():
            hosts = [host for mask in group for host in mask.inject_hosts]
            reached = (h.wild or network.decide(h.host, h.port).allowed for h in hosts)
            if hosts and not any(reached):
                fixes = network.decide(hosts[0].host, hosts[0].port).fixes
                merged.report(group[0].origin, "none of its hosts can be reached.", fixes[0])
        pairs = (item.value for item in merged.items(_PREFIX + "awsPairs"))
        ways: dict[str, str] = {}
        for item in reversed(merged.items(_PREFIX + "sigv4")):
            ways |= item.value
        return Credentials(
            masks=masks,
            plaintext=merged.value(_PREFIX + "allowPlaintextInject"),
            aws_pairs=tuple(
                AwsPair(
                    pair["accessKeyIdVar"], pair["secretAccessKeyVar"], pair.get("sessionTokenVar")
                )
                for pair in pairs
            ),
            sigv4_passthrough=frozenset(kind for kind in ways if ways[kind] == "passthrough"),
            tls=replace(self._termination(), judged=network.judged_hosts()),
            tool_files=tuple(self._tool_files),
            key_rules=tuple(self._key_rules()),
        )

    def _key_rules(self) -> Iterator[KeyRule]:
        for item in self._merged.items(KEY_RULES):
            entry, origin = item.value, item.origin
            name, is_real = entry.get("name", ""), entry.get("mask") is False
            hosts = (host_pattern(self._merged, h, origin) for h in entry.get("injectHosts", ()))
            try:
                if not (is_real or (name and entry.get("injectHosts"))):
                    raise ValueError('it needs "mask": false, or a name with injectHosts')
                pattern = sandbox_path(entry["path"], self._place.home, [item.source.folder])[0]
                yield KeyRule(pattern, name, is_real, tuple(filter(None, hosts)))
            except ValueError as error:
                self._merged.report(origin, f"it has no effect: {error}.")

    def _add(self, kind: Kind, item: Item) -> None:
        entry, origin = item.value, item.origin
        source = self._source(kind, item)
        if source is None or (fault := _fault(kind, item)):
            why = "a pattern cannot be masked" if source is None else fault
            self._merged.report(origin, f"it is denied, not masked: {why}.")
            self._denied[kind].append(item)
            return
        hosts = (host_pattern(self._merged, text, origin) for text in entry.get("injectHosts", ()))
        mask = Mask(
            kind,
            source,
            origin,
            inject_hosts=tuple(filter(None, hosts)),
            inject_body=entry.get("injectBody", False),
            extract=entry.get("extract"),
            on_no_match=entry.get("onExtractNoMatch", "deny"),
            duplicates=entry.get("maskDuplicates", False),
            jwt=entry.get("decode") == "jwt",
            claims=tuple(entry.get("maskClaims", ())),
        )
        # Entries add up, since one file can hold several secrets. But where the administrator
        # has said where a secret goes, nobody else adds a host.
        group = self._masks.setdefault((kind, source), [])
        if any(replace(mask, origin=other.origin) == other for other in group):
            return
        if group and group[0].origin.scope is Scope.MANAGED and origin.scope is not Scope.MANAGED:
            self._merged.report(origin, f"it is sent nowhere, because of {group[0].origin}.")
            mask = replace(mask, inject_hosts=())
        group.append(mask)

    def _source(self, kind: Kind, item: Item) -> str | None:
        if kind == "variable":
            return None if "*" in (name := item.value["name"]) else str(name)
        with logged(ValueError):
            pattern = sandbox_path(item.value["path"], self._place.home, [item.source.folder])[0]
            return None if pattern.parts else pattern.base
        return None

    def _beats(self, denial: PathRule, mask: Mask, real: str) -> bool:
        """Whether a denial beats a mask. A managed, a profile's or an exact one does."""
        origin, profile = denial.origin, self._merged.profile
        firm = origin.scope is Scope.MANAGED or (profile and origin.file == profile.file)
        if firm and mask.origin.scope is not Scope.MANAGED:
            return True
        exact = denial.pattern in (PathPattern(mask.source), PathPattern(real))
        return exact and bool(origin.file) and not denial.asks

    def _beaten(self, mask: Mask) -> bool:
        """Whether an entry with mode `deny` names the same source, which is then reported."""
        for item in self._merged.items(_LISTS[mask.kind] + ":deny"):
            if mask.kind == "variable":
                same = fnmatchcase(mask.source, item.value["name"])
            else:
                same = self._source("file", item) == mask.source
            if same:
                self._merged.report(mask.origin, f"it is denied, because of {item.origin}.")
                return True
        return False

    def _termination(self) -> TlsTermination:
        items = self._merged.items(_TLS)
        if not items:
            return TlsTermination()

        def paths(name: str) -> Iterator[str]:
            for item in items:
                value = item.value.get(name, [])
                for text in value if isinstance(value, list) else [value]:
                    try:
                        yield single_path(text, self._place.home, item.source.folder)
                    except ValueError as error:
                        self._merged.report(item.origin, f"its {name} has no effect: {error}.")

        only_where_needed = next(
            (i.value["onlyWhereNeeded"] for i in items if "onlyWhereNeeded" in i.value), False
        )
        excluded = ((text, i.origin) for i in items for text in i.value.get("excludeDomains", ()))
        return TlsTermination(
            everywhere=not only_where_needed,
            exclude=tuple(filter(None, (host_pattern(self._merged, *pair) for pair in excluded))),
            ca_cert=next(paths("caCertPath"), None),
            ca_key=next(paths("caKeyPath"), None),
            extra_ca_certs=tuple(paths("extraCaCertPaths")),
        )


def _fault(kind: Kind, item: Item) -> str | None:
    if item.value.get("maskClaims") and "decode" not in item.value:
        return "maskClaims needs decode"
    if kind == "variable" and {"decode", "extract"} <= item.value.keys():
        return "a variable takes decode or extract, not both"
    return None


class TicketMasks:
    """Adds a ticket's credentials as masked variables, under the settings' denials and locks."""

    def __init__(self, place: Place, observations: Observations, *, is_ticket: bool) -> None:
        self._root = place.root
        self._file = ticket_credentials.file_of(place.folders, place.root)
        self._kept = observations.see(ticket_credentials.kept, self._file) if is_ticket else ()

    def among(self, sources: list[Source]) -> list[Source]:
        """Add their entries to `sources`, without the values, just below the administrator's."""
        if not self._kept:
            return sources
        entries = [{"name": c.name, "mode": "mask", "injectHosts": [*c.hosts]} for c in self._kept]
        hosts = dict.fromkeys(host for credential in self._kept for host in credential.hosts)
        sandbox = {"credentials": {"envVars": entries}, "network": {"allowedDomains": [*hosts]}}
        own = Source(Scope.USER, str(self._file), self._root, {"sandbox": sandbox})
        rank = sum(source.scope is Scope.MANAGED for source in sources)
        return [*sources[:rank], own, *sources[rank:]]

    def filled(self, credentials: Credentials) -> Credentials:
        """Put the values in. No other entry for the same variable gets one, or adds a host."""
        masks = credentials.masks
        for credential in self._kept:
            same = [m for m in masks if (m.kind, m.source) == ("variable", credential.name)]
            own = [mask for mask in same if mask.origin.file == str(self._file)]
            if own and same[0] is own[0]:
                rest = (mask for mask in masks if mask not in same)
                masks = (*rest, replace(own[0], value=credential.value))
            else:  # the administrator has an entry for it
                masks = tuple(mask for mask in masks if mask not in own)
        return replace(credentials, masks=masks)
