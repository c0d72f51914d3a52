"""`pinfold.confineHooks` and `pinfold.mcpServers`: what is confined, and what a server is given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sandbox_core.config.settings.merged import Merged
from sandbox_core.config.settings.reader import Settings, container_at
from sandbox_core.config.settings.sources import Source
from sandbox_core.policy.origin import Origin, Scope

HOOKS = "pinfold.confineHooks"
SERVERS = "pinfold.mcpServers"
EVERY = "*"
# What a server is given joins the same list as these keys do, so every lock on them holds for it.
GIVEN = {
    "allowedDomains": "sandbox.network.allowedDomains",
    "allowWrite": "sandbox.filesystem.allowWrite",
    "allowVariables": "pinfold.allowVariables",
}
_ITS_OWN = "the server's own `env`"


@dataclass(frozen=True)
class ServerOpenings:
    """What one MCP server gets beyond the commands' policy: its entry, and its own variables."""

    name: str | None = None
    variables: tuple[str, ...] = ()

    def added_to(self, sources: Sequence[Source]) -> list[Source]:
        """Return `sources`, with each trusted file's entry for the server as a further source."""
        trusted = [source for source in sources if source.scope.trusted]
        is_named = any(self.name in _table(source) for source in trusted)
        name = self.name if is_named or self.name is None else EVERY
        joined = []
        for source in sources:
            joined.append(source)
            if source.scope.trusted and (entry := _table(source).get(name)):
                joined.append(replace(source, settings=_as_settings(entry)))
        own = _as_settings({"allowVariables": list(self.variables)})
        return [*joined, Source(Scope.USER, _ITS_OWN, "/", own)]


def hook_confinement(merged: Merged) -> Origin | None:
    """The setting that confines the project's hooks, if one does."""
    if not (merged.value(HOOKS) and (origin := merged.origin(HOOKS))):
        return None
    for source in merged.sources:
        if source.scope in (Scope.PROJECT, Scope.LOCAL):
            for event in dict.fromkeys(_in_exec_form(source.get("hooks"))):
                merged.report(
                    origin,
                    f"a {event[:40]} hook in {source.file} runs outside the sandbox: Claude Code"
                    " starts one that has `args` without the shell prefix.",
                    "Write its arguments in `command`.",
                )
    return origin


def confined_servers(merged: Merged) -> dict[str, Origin]:
    """Return each confined server's name, or EVERY, with the highest setting that names it."""
    found: dict[str, Origin] = {}
    is_blocked = merged.value("pinfold.networkMode") == "blocked"
    for item in merged.items(SERVERS):
        for name, entry in item.value.items():
            origin = replace(item.origin, text=name)
            found.setdefault(name, origin)
            given = [key for key in GIVEN if entry.get(key)]
            if given and not origin.scope.trusted:
                message = f"it is confined without its {' and '.join(given)}:"
                fix = "To accept it, copy the entry to .claude/settings.local.json."
                merged.report(origin, f"{message} a repository's file cannot give more.", fix)
            elif is_blocked and "allowedDomains" in given:
                cause = merged.origin("pinfold.networkMode")
                merged.report(origin, f"it reaches none of its hosts, because of {cause}.")
    return found


def _table(source: Source) -> dict[Any, Settings]:
    return source.get(SERVERS) or {}


def _as_settings(entry: Settings) -> Settings:
    settings: Settings = {}
    for name, key in GIVEN.items():
        container_at(settings, key, list).extend(entry.get(name, ()))
    return settings


def _in_exec_form(hooks: object) -> Iterator[str]:
    """Yield the event of each hook that has `args`."""
    for event, groups in hooks.items() if isinstance(hooks, dict) else ():
        for group in groups if isinstance(groups, list) else ():
            listed = group.get("hooks") if isinstance(group, dict) else None
            for hook in listed if isinstance(listed, list) else ():
                if isinstance(hook, dict) and isinstance(hook.get("args"), list):
                    yield event
