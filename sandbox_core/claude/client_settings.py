"""What Claude Code was told, beyond pinfold's policy: its flags and its Bash rules."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from sandbox_core.config.settings.reader import (
    Settings,
    SettingsError,
    parse_settings,
    read_settings,
    value_at,
)
from sandbox_core.config.settings.sources import settings_files
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import PROJECT_FILE, Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.model import Entry
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import join

_FLAG = "Claude Code's --settings flag"
_RULE_LISTS = ("permissions.allow", "permissions.ask", "permissions.deny")


@dataclass(frozen=True)
class Flags:
    directories: tuple[str, ...] = ()
    builtin: Origin | None = None  # `--settings` forces Claude Code's own sandbox on
    problems: tuple[Problem, ...] = ()
    settings: Settings = field(default_factory=dict)
    plugins: tuple[str, ...] = ()  # their folders

    @classmethod
    def of(cls, arguments: Sequence[str], start: str) -> Flags:
        named = (os.path.join(start, name) for name in _values(arguments, "--add-dir"))
        directories = tuple(filter(os.path.isdir, map(real_path, named)))
        settings = _given_settings(next(_values(arguments, "--settings"), "{}"), start)
        plugins = tuple(os.path.join(start, name) for name in _values(arguments, "--plugin-dir"))
        flags = cls(directories, settings=settings, plugins=plugins)
        if value_at(settings, "sandbox.enabled") is True:
            return replace(flags, builtin=Origin(Scope.USER, "true", "sandbox.enabled", _FLAG))
        rules = (rule for key in _RULE_LISTS for rule in _strings(settings, key))
        bind_commands = any(rule.startswith(("Read", "Edit", "WebFetch")) for rule in rules)
        if not (bind_commands or "pinfold" in settings or "sandbox" in settings):
            return flags
        message = f"The sandbox, pinfold, path and host rules in {_FLAG} do not bind commands."
        return replace(flags, problems=(Problem(message, fix="Put them in a settings file."),))


def bash_rules(place: Place, kind: str) -> Iterator[Entry]:
    """The patterns in `permissions.KIND`. Claude Code enforces these; `why` only reports them."""
    key = f"permissions.{kind}"
    for scope, file, _ in settings_files(place, Observations()):
        with logged(SettingsError):
            for rule in _strings(read_settings(file), key):
                if rule == "Bash" or (rule.startswith("Bash(") and rule.endswith(")")):
                    yield Entry(rule[5:-1] or "*", Origin(scope, rule, key, file))


def prompts_by_itself(place: Place, rule: Origin | None) -> bool:
    """Whether `rule` is one of Claude Code's own ask rules, which hold in every mode."""
    if rule is None or rule.key != "permissions.ask":
        return False
    # Of the shared files, it reads only the start folder's.
    loaded = (place.local_settings, join(place.start, PROJECT_FILE), place.user_settings)
    return rule.scope is Scope.MANAGED or rule.file in loaded


def _values(arguments: Sequence[str], flag: str) -> Iterator[str]:
    options = list(takewhile(lambda word: word != "--", arguments))
    for index, word in enumerate(options):
        if word == flag:
            yield from takewhile(lambda value: not value.startswith("-"), options[index + 1 :])
        elif word.startswith(f"{flag}="):
            yield word.partition("=")[2]


def _given_settings(value: str, start: str) -> Settings:
    try:
        if value.lstrip().startswith("{"):
            return parse_settings(os.fsencode(value), _FLAG)
        return read_settings(os.path.join(start, value))
    except SettingsError:  # Claude Code has refused it too, or could read what this cannot
        return {}


def _strings(settings: Settings, key: str) -> list[str]:
    items = value_at(settings, key)
    return [item for item in items if isinstance(item, str)] if isinstance(items, list) else []
