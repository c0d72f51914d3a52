"""The settings on hooks and MCP servers: which are confined, and what those are given."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sandbox_core.config.rules import protected
from sandbox_core.config.settings.merged import Merged
from sandbox_core.config.settings.reader import Settings, container_at
from sandbox_core.config.settings.sources import Source, unchecked_sources
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.policy.extensions import EVERY, ExtensionRules
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, join
from sandbox_core.policy.variables import VariableRule

HOOKS = "pinfold.confineHooks"
FOR_HOOKS = "pinfold.hookSandbox"
EXCLUDED_HOOKS = "pinfold.excludedHooks"
SERVERS = "pinfold.mcpServers"
EXCLUDED_SERVERS = "pinfold.excludedServers"
# What a server is given joins the same list as these keys do, so every lock on them holds for it.
GIVEN = {
    "allowedDomains": "sandbox.network.allowedDomains",
    "allowWrite": "sandbox.filesystem.allowWrite",
    "allowVariables": "pinfold.allowVariables",
}
_DEV_SERVER = "allowDevServer"
_ITS_OWN = "the server's own `env`"
BY_DEFAULT = Origin(Scope.DEFAULT, HOOKS)
_OWN_SCRIPT = Origin(Scope.GRANT, "a script of one of the user's own hooks or servers")
_A_YES = Origin(Scope.GRANT, "the user's yes to a variable for hooks")
_SCRIPT = re.compile(r"[^\s*]*\.(sh|bash|py|[cm]?[jt]s|rb|pl|php|jar)")
# A confined hook or server may write these in a project's .claude. They are names for data, which
# neither Claude Code nor a hook's line loads. Whatever a hook can write, the agent's code can too.
_DATA_FILES = ("*.log", "*.jsonl", "*.pid", "*.db*", "*.sqlite*", "*state.json", "*cache.json")
_STATE = (
    *((name,) for name in (*_DATA_FILES, "*log.txt", "*log.json", "*logs", "*state", "*cache")),
    *((name,) for name in ("log", "tmp", "data", "sessions", "metrics", "checkpoints", "backups")),
    *(("hooks", name) for name in (*_DATA_FILES, "logs", "state", ".state", "cache", ".cache")),
)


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


def extension_rules(merged: Merged) -> ExtensionRules:
    confinement = (merged.origin(HOOKS) or BY_DEFAULT) if merged.value(HOOKS) else None
    excluded = []
    for item in merged.items(EXCLUDED_HOOKS):
        if merged.managed(HOOKS, True) and item.origin.scope is not Scope.MANAGED:
            merged.report(item.origin, f"it is ignored, because of {confinement}.")
        else:
            excluded.append(item.value)
    dev_server = {"": merged.value(f"{FOR_HOOKS}.{_DEV_SERVER}")}
    for item in reversed(merged.items(SERVERS)):
        for name, entry in item.value.items() if item.origin.scope.trusted else ():
            dev_server[name] = entry.get(_DEV_SERVER, dev_server.get(name, False))
    variables = merged.items(f"{FOR_HOOKS}.allowVariables")
    rules = ExtensionRules(
        confine_hooks=confinement,
        excluded_hooks=tuple(excluded),
        hook_variables=tuple(VariableRule(item.value, item.origin) for item in variables),
        servers=_named_servers(merged),
        excluded_servers=frozenset(item.value for item in merged.items(EXCLUDED_SERVERS)),
        dev_server=dev_server,
    )
    for item in merged.items(EXCLUDED_SERVERS):
        if item.value != EVERY and not rules.excludes_server(item.value):
            entry = rules.servers.get(item.value) or rules.servers[EVERY]
            merged.report(item.origin, f"it is ignored, because of {entry}.")
    _report_exec_form(merged, rules)
    return rules


def held_scripts(
    merged: Merged, place: Place, files: FileRules, rules: ExtensionRules
) -> Iterator[PathRule]:
    """Hold each script that a hook in exec form names, since such a hook cannot be confined."""
    for source in merged.sources:
        for _, words in in_exec_form(source.get("hooks")):
            program = [words[0]] if "/" in words[0] else []
            named = (*program, *filter(_SCRIPT.fullmatch, words[1:]))
            for word in named if rules.confines_hook(" ".join(words)) else ():
                name = word.replace("${CLAUDE_PROJECT_DIR}", place.start)
                if "\0" not in name and "${" not in name:
                    path = os.path.normpath(os.path.join(place.start, name))
                    if files.access(real_path(path)) == "write":
                        yield protected.held("a script of a hook that has `args`", path)


def for_extensions(policy: Policy, brokered: bool, place: Place, scripts: Iterable[str]) -> Policy:
    """Return the commands' policy with room for logs and state in the project's .claude.

    The user's own `scripts` can be read too, unless a setting hides them.
    """
    files, rules = policy.files, list[PathRule]()
    folders = {PathPattern(join(folder, ".claude")) for folder in (place.root, place.start)}
    for rule in files.rules:
        rules += _with_room(rule, brokered) if rule.holds and rule.pattern in folders else [rule]
    for path in map(os.path.normpath, scripts):
        hiders = files.hiders(files.matches(path))
        if hiders and all(rule.origin.scope is Scope.DEFAULT for rule in hiders):
            rules.append(PathRule(Effect.ALLOW_READ, PathPattern(path), _OWN_SCRIPT))
    return replace(policy, files=FileRules(rules, files.home, files.folding))


def for_hooks(
    policy: Policy, brokered: bool, place: Place, scripts: Iterable[str], variables: Iterable[str]
) -> Policy:
    """Return the policy of confined hooks. The user has said yes to `variables` for them."""
    more = (*policy.extensions.hook_variables, *(VariableRule(name, _A_YES) for name in variables))
    rules = replace(policy.variables, allow=(*policy.variables.allow, *more))
    return replace(for_extensions(policy, brokered, place, scripts), variables=rules)


def _with_room(rule: PathRule, brokered: bool) -> list[PathRule]:
    """Return what protects a .claude folder in place of `rule`, but for the names in _STATE."""
    claude, hooks = rule.pattern.base, join(rule.pattern.base, "hooks")
    room = (*rule.unless, *(PathPattern.parse(claude, "/".join(names)) for names in _STATE))
    if not brokered:
        return [replace(rule, unless=room)]
    # Nothing can be made in a folder that is mounted read-only. So each entry is protected instead
    # of the folder, and the broker judges new names.
    return [
        replace(rule, pattern=PathPattern(claude, ("*",)), unless=(*room, PathPattern(hooks))),
        replace(rule, pattern=PathPattern(hooks, ("*",)), unless=room),
    ]


def inherited_entry(place: Place, name: str) -> Settings:
    """Return what the user's entries for EVERY give the server, which is nothing if it is named."""
    tables = [_table(source) for source in unchecked_sources(place) if source.scope.trusted]
    entry: Settings = {}
    for table in () if any(name in table for table in tables) else reversed(tables):
        for key, value in table.get(EVERY, {}).items():
            entry[key] = [*entry.get(key, ()), *value] if key in GIVEN else value
    return entry


def in_exec_form(hooks: object) -> Iterator[tuple[str, list[str]]]:
    """Yield the event and the words of each hook that has `args`."""
    for event, groups in hooks.items() if isinstance(hooks, dict) else ():
        for group in groups if isinstance(groups, list) else ():
            listed = group.get("hooks") if isinstance(group, dict) else None
            for hook in listed if isinstance(listed, list) else ():
                if isinstance(hook, dict) and isinstance(hook.get("args"), list):
                    yield event, [str(word) for word in (hook.get("command"), *hook["args"])]


def _report_exec_form(merged: Merged, rules: ExtensionRules) -> None:
    for source in merged.sources:
        is_the_projects = source.scope in (Scope.PROJECT, Scope.LOCAL)
        for event, words in in_exec_form(source.get("hooks")) if is_the_projects else ():
            if rules.confine_hooks and rules.confines_hook(" ".join(words)):
                merged.report(
                    rules.confine_hooks,
                    f"a {event[:40]} hook in {source.file} runs outside the sandbox: Claude Code"
                    " starts one that has `args` without the shell prefix.",
                    f"Write its arguments in `command`, or name it in {EXCLUDED_HOOKS}.",
                )


def _named_servers(merged: Merged) -> dict[str, Origin]:
    """Return each listed server's name, or EVERY, with the highest setting that names it."""
    found: dict[str, Origin] = {}
    is_blocked = merged.value("pinfold.networkMode") == "blocked"
    for item in merged.items(SERVERS):
        for name, entry in item.value.items():
            origin = replace(item.origin, text=name)
            found.setdefault(name, origin)
            given = [key for key in (*GIVEN, _DEV_SERVER) if entry.get(key)]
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
