"""The settings files and the profiles that apply to a place, read and checked."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from sandbox_core.config.settings.managed import beyond_reach, in_force, managed_sources
from sandbox_core.config.settings.reader import (
    EMPTIED,
    Settings,
    SettingsError,
    is_emptied,
    parse_settings,
    read_bounded,
    read_settings,
    value_at,
)
from sandbox_core.config.settings.record import users_own
from sandbox_core.config.settings.schema import Mistake, check
from sandbox_core.config.settings.tracking import IF_UNKNOWN, is_tracked, tracked_mark, why_unknown
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.folders import ASSETS
from sandbox_core.host.given_settings import FLAG
from sandbox_core.host.place import LOCAL_FILE, PROJECT_FILE, Place
from sandbox_core.policy.decision import PinfoldError, Problem, printable
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import join

PROFILES = ASSETS / "settings/profiles"

VERSION = 1
_SECRET_LISTS = {"files": "path", "envVars": "name"}


@dataclass(frozen=True)
class Profile:
    """A ready-made policy, from settings/profiles/NAME.toml."""

    name: str
    file: str
    version: int
    summary: str
    settings: Settings = field(default_factory=dict)
    closes: list[str] = field(default_factory=list)  # kinds of opening that no file may add to
    always_on: bool = False
    deny_code_hosts: bool = False
    own_worktree_only: bool = False


def profile_names() -> list[str]:
    return sorted(path.stem for path in PROFILES.glob("*.toml"))


@cache
def read_profile(name: str) -> Profile:
    import tomli

    if name not in (names := profile_names()):
        choices = ", ".join(names)
        raise PinfoldError(printable(f'there is no profile "{name}". Choose one of: {choices}.'))
    file = PROFILES / f"{name}.toml"
    return Profile(name, str(file), **tomli.loads(file.read_text(encoding="utf-8")))


@dataclass(frozen=True, eq=False)
class Source:
    """One file's settings. `folder` is where its relative paths start."""

    scope: Scope
    file: str
    folder: str
    settings: Settings
    is_profile: bool = False
    way_out: str = ""  # of a profile: how to leave it
    is_flag: bool = False  # from `claude --settings`

    def get(self, key: str) -> Any:
        return value_at(self.settings, key)


def settings_files(place: Place, observations: Observations) -> list[tuple[Scope, str, str]]:
    """Return the scope, path and base folder of each file, present or not, highest first.

    A managed file may be outranked as a whole: see `unchecked_sources`.
    """
    managed = (file for files in managed_sources(place, observations) for file in files)
    files = [(Scope.MANAGED, file, place.root) for file in managed]
    for folder in dict.fromkeys((place.root, place.main_root, place.start)):
        anchor = place.root if folder == place.main_root else folder
        files.append((Scope.LOCAL, join(folder, LOCAL_FILE), anchor))
    for folder in dict.fromkeys((place.start, place.root)):
        if folder != place.home or real_path(join(folder, ".claude")) != place.config_dir:
            files.append((Scope.PROJECT, join(folder, PROJECT_FILE), folder))
    return [*files, (Scope.USER, place.user_settings, place.config_dir)]


def unchecked_sources(
    place: Place, if_broken: Callable[[Scope, str], Settings] = lambda scope, file: {}
) -> list[Source]:
    """Return the settings that count, highest first, without validating them."""
    observations, sources = Observations(), []
    for scope, file, folder in settings_files(place, observations):
        try:
            sources.append(Source(scope, file, folder, read_settings(file)))
        except SettingsError:
            sources.append(Source(scope, file, folder, if_broken(scope, file)))
    given = parse_settings(os.fsencode(place.given.text), FLAG) if place.given else {}
    return _ranked(place, observations, sources, given, [])


def _ranked(
    place: Place,
    observations: Observations,
    files: list[Source],
    given: Settings,
    problems: list[Problem],
) -> list[Source]:
    """Order the sources: the managed ones that count, then `--settings`, then the other files."""
    managed = {source.file: source for source in files if source.scope is Scope.MANAGED}
    read = {file: source.settings for file, source in managed.items()}
    counting, found = in_force(place, managed_sources(place, observations), read)
    problems += found
    sources = [replace(managed[file], settings=settings) for file, settings in counting.items()]
    if place.given and given:
        folder = os.path.dirname(place.given.file) or place.start
        sources.append(Source(Scope.USER, place.given.name, folder, given, is_flag=True))
    return [*sources, *(source for source in files if source.scope is not Scope.MANAGED)]


class Reader:
    """Reads and validates a place's files. While one is broken, its last good content counts."""

    def __init__(self, place: Place, record: Path | None = None) -> None:
        self._place = place
        self._record = record
        # These files had content, so mistake one empty is an error. Only their names are stored,
        # since a settings file may hold secrets.
        self._filled: list[str] = read_settings(record).get("files", []) if record else []
        self.kept_files: tuple[str, ...] = ()  # These were broken or emptied at the last reading.
        self._last_good: dict[str, Settings] | None = None

    def read(self, observations: Observations, problems: list[Problem]) -> list[Source]:
        place, sources, good = self._place, [], {}
        kept = []
        for scope, file, folder in settings_files(place, observations):
            try:
                settings = self._checked(scope, file, observations, problems)
            except SettingsError as error:
                if self._last_good is None:
                    raise
                settings = self._last_good.get(file, {})
                kept.append(file)
                problems.append(Problem(str(error), fix="Its last good content stays in force."))
            good[file] = settings
            if not settings:
                continue
            if scope is Scope.LOCAL and observations.see(is_tracked, place, file):
                scope = Scope.PROJECT
                problems.append(_came_with_repository(place, file))
            sources.append(Source(scope, file, folder, settings))
        given = self._given(problems)
        filled = [source.file for source in sources]
        if self._record and filled != self._filled:
            atomic.replace(self._record, json.dumps({"version": VERSION, "files": filled}).encode())
        self._filled = filled
        self._last_good, self.kept_files = good, tuple(kept)
        problems += beyond_reach()
        return _ranked(place, observations, sources, given, problems)

    def _given(self, problems: list[Problem]) -> Settings:
        if not (given := self._place.given):
            return {}
        if given.fault:
            message = f"pinfold cannot read what {FLAG} names, and applies none of it"
            fix = "Give a regular file that stays in place, or the JSON itself."
            problems.append(Problem(f"{message}: {given.fault}.", fix=fix))
        try:
            return self._valid(Scope.USER, given.name, os.fsencode(given.text), problems)
        except SettingsError as error:
            cause = f"{error.cause} (Claude Code reads this only as it starts, so restart it too)"
            raise SettingsError(given.name, cause, error.line) from None

    def _checked(
        self, scope: Scope, file: str, observations: Observations, problems: list[Problem]
    ) -> Settings:
        data = observations.see(_content, file)
        if data == EMPTIED and file not in self._filled:
            return {}
        if isinstance(data, str):
            raise SettingsError(file, data)
        return self._valid(scope, file, data, problems)

    def _valid(self, scope: Scope, file: str, data: bytes, problems: list[Problem]) -> Settings:
        repeated: list[str] = []
        settings = users_own(parse_settings(data, file, repeated.append))
        for key in dict.fromkeys(repeated[:20]):
            message = f'"{key[:80]}" is written twice in one object, and only the last counts.'
            problems.append(Problem(f"{file}: {message}", fix="Join the two."))
        for mistake in check(settings, file, self._place.folders):
            if mistake.unknown:
                parent = Mistake(mistake.path[:-1], "").key or "the top level"
                origin = Origin(scope, str(mistake.path[-1]), parent, file)
                problems.append(Problem(mistake.message, origin, mistake.fix))
            elif name := _deny_instead(settings, mistake):
                origin = Origin(scope, name, Mistake(mistake.path[:3], "").key, file)
                problems.append(Problem(f"{mistake.key} {mistake.message}; it is denied.", origin))
            else:
                cause = f"{mistake.key or 'it'} {mistake.message}"
                raise SettingsError(file, cause, _line_of(data, mistake))
        return settings


def _content(file: str) -> bytes | str:
    """Return the bytes, or why there are none. A stamp could miss the second of two quick edits."""
    try:
        data = read_bounded(file)
    except SettingsError as error:
        return error.cause
    return EMPTIED if is_emptied(file, data) else data


def _deny_instead(settings: Settings, mistake: Mistake) -> str | None:
    """Turn a faulty credentials entry into a denial, if it is clear what it names."""
    match mistake.path:
        case ["sandbox", "credentials", "files" | "envVars" as kind, int(index), *rest]:
            entries, field = settings["sandbox"]["credentials"][kind], _SECRET_LISTS[str(kind)]
            name = entries[index].get(field) if isinstance(entries[index], dict) else None
            if isinstance(name, str) and rest != [field]:
                entries[index] = {field: name, "mode": "deny"}
                return name
    return None


def _line_of(data: bytes, mistake: Mistake) -> int | None:
    offset = 0
    for step in mistake.path:
        if isinstance(step, str) and (offset := data.find(json.dumps(step).encode(), offset)) < 0:
            return None
    return data.count(b"\n", 0, offset) + 1


def _came_with_repository(place: Place, file: str) -> Problem:
    if cause := why_unknown(place, file):
        doubt = f"{file} counts as the repository's, since it may have come with it: {cause}."
        return Problem(doubt, fix=IF_UNKNOWN)
    mark = shlex.quote(str(tracked_mark(place, file)))
    return Problem(
        f"{file} counts as the repository's, since git tracks it, or once did.",
        fix=f"To make it yours, check it, then run: git rm --cached {shlex.quote(file)}; rm {mark}",
    )
