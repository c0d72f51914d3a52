"""What Claude Code was told, beyond pinfold's policy: its flags and its Bash rules."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from sandbox_core.config.settings.reader import (
    Settings,
    SettingsError,
    parse_settings,
    read_bounded,
    value_at,
)
from sandbox_core.config.settings.sources import unchecked_sources
from sandbox_core.fs.links import real_path
from sandbox_core.host.given_settings import COPY, FLAG, GivenSettings
from sandbox_core.host.place import PROJECT_FILE, Place
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.model import ListItem
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import join

_TAKE_TEXT = ("--system-prompt", "--append-system-prompt", "--name", "-n", "--agent", "--model")


@dataclass(frozen=True)
class Flags:
    """What matters to pinfold on Claude Code's command line."""

    directories: tuple[str, ...] = ()
    builtin: Origin | None = None  # It is set if `--settings` forces Claude Code's sandbox on.
    problems: tuple[Problem, ...] = ()
    settings: Settings = field(default_factory=dict)
    plugins: tuple[str, ...] = ()  # Each is a plugin's folder.
    mcp_configs: tuple[str, ...] = ()  # Each is a file's name, or JSON.
    # The program that started Claude Code, such as an editor, takes its prompts.
    has_prompt_tool: bool = False

    @classmethod
    def of(cls, arguments: Sequence[str], start: str) -> Flags:
        named = (os.path.join(start, name) for name in _values(arguments, "--add-dir"))
        directories = tuple(filter(os.path.isdir, map(real_path, named)))
        given = given_settings(arguments, start)
        settings = parse_settings(os.fsencode(given.text), FLAG) if given else {}
        plugins = tuple(os.path.join(start, name) for name in _values(arguments, "--plugin-dir"))
        forced = value_at(settings, "sandbox.enabled") is True
        builtin = Origin(Scope.USER, "true", "sandbox.enabled", FLAG) if forced else None
        problems = tuple(_problems(arguments, settings))
        mcp_configs = tuple(_values(arguments, "--mcp-config"))
        has_prompt_tool = any(_values(arguments, "--permission-prompt-tool", 1))
        return cls(directories, builtin, problems, settings, plugins, mcp_configs, has_prompt_tool)


def with_given_settings(place: Place, arguments: Sequence[str], folder: Path) -> Place:
    """Return `place` with the settings of `--settings`, as the session first read them."""
    given = GivenSettings.saved(folder / COPY)
    if given is None and (given := given_settings(arguments, place.start)):
        given.save(place.folders.make_private(folder) / COPY)
    return replace(place, given=given)


def bash_rules(place: Place, kind: str) -> Iterator[ListItem]:
    """Yield the Bash patterns in `permissions.KIND`, which only Claude Code enforces."""
    key = f"permissions.{kind}"
    for source in unchecked_sources(place):
        for rule in _strings(source.settings, key):
            if rule == "Bash" or (rule.startswith("Bash(") and rule.endswith(")")):
                yield ListItem(rule[5:-1] or "*", Origin(source.scope, rule, key, source.file))


def prompts_by_itself(place: Place, rule: Origin | None) -> bool:
    """Whether `rule` is one of Claude Code's own ask rules, which hold in every mode."""
    if rule is None or rule.key != "permissions.ask":
        return False
    # Of the shared settings files, Claude Code reads only the start folder's.
    loaded = (place.local_settings, join(place.start, PROJECT_FILE), place.user_settings)
    given = place.given is not None and rule.file == place.given.name
    return rule.scope is Scope.MANAGED or given or rule.file in loaded


def _problems(arguments: Sequence[str], settings: Settings) -> Iterator[Problem]:
    if any(word.startswith("--managed-settings") for word in _options(arguments)):
        yield Problem(
            "the program that started Claude Code gave it managed settings, which pinfold does "
            "not apply.",
            fix="Give the sandbox's rules with --settings, or in a managed settings file.",
        )
    ours = settings.get("pinfold")
    has_rules = isinstance(ours, dict) and ours.keys() - {"enabled"}
    if has_rules and value_at(settings, "sandbox.enabled") is True:
        yield Problem(
            f"the pinfold keys in {FLAG} do not bind commands in Claude Code's own sandbox.",
            fix="Leave sandbox.enabled out of it, or put them in a settings file.",
        )


def _options(arguments: Sequence[str]) -> list[str]:
    """Return the arguments without free text, which may be a stranger's and look like a flag."""
    options, words = [], iter(arguments)
    for word in takewhile(lambda word: word != "--", words):
        options.append(word)
        if word in _TAKE_TEXT:
            next(words, None)
    return options


def _values(arguments: Sequence[str], flag: str, most: int | None = None) -> Iterator[str]:
    """Yield the values of each use of `flag`, which takes up to `most` at a time."""
    options = _options(arguments)
    for index, word in enumerate(options):
        if word == flag:
            following = options[index + 1 :][:most]
            yield from takewhile(lambda value: not value.startswith("-"), following)
        elif word.startswith(f"{flag}="):
            yield word.partition("=")[2]


def given_settings(arguments: Sequence[str], start: str) -> GivenSettings | None:
    """Read the last `--settings`, as Claude Code does. Any text that is returned parses."""
    value = ["", *_values(arguments, "--settings", 1)][-1]
    if value in ("", os.devnull):
        return None
    file = "" if value.lstrip().startswith("{") else os.path.normpath(os.path.join(start, value))
    if file.startswith(("/dev/fd/", "/dev/stdin", "/proc/")):
        return GivenSettings(fault=f"{file} was open to Claude Code alone")
    try:
        if file and not os.path.exists(file):
            raise SettingsError(file, "it is not there")
        data = read_bounded(file) if file else os.fsencode(value)
        parse_settings(data, FLAG)
    except SettingsError as error:
        return GivenSettings(file, fault=f"{file or 'its JSON'}: {error.cause}")
    return GivenSettings(file, os.fsdecode(data))


def _strings(settings: Settings, key: str) -> list[str]:
    items = value_at(settings, key)
    return [item for item in items if isinstance(item, str)] if isinstance(items, list) else []
