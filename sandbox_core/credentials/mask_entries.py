"""The entries that `pinfold credentials mask` adds to settings, and that `unmask` takes out."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from typing import Any

from sandbox_core.config.rules.spelling import sandbox_path
from sandbox_core.config.settings.reader import Settings, container_at, value_at
from sandbox_core.credentials.collecting import dotenv
from sandbox_core.credentials.collecting.extract import find_spans, translate
from sandbox_core.credentials.envfiles.syntax import statements
from sandbox_core.credentials.masking import Unmaskable
from sandbox_core.credentials.recipes import (
    RECIPES,
    SecretSource,
    User,
    hosts_of,
    names_of,
    sources_of,
)
from sandbox_core.fs.links import real_path
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.masks import Mask, is_dotenv
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import escape, tilde

Entry = dict[str, Any]
EntryChange = Callable[[Entry], Entry | None]  # It returns None to remove the entry.
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_LISTS = ("sandbox.credentials.envVars", "sandbox.credentials.files")


def to_mask(
    name: str, hosts: tuple[str, ...], extract: str | None, user: User, warn: Callable[[str], None]
) -> list[SecretSource]:
    """Return what to mask for NAME, which is a tool, a variable or a file."""
    if name.lower() in RECIPES:
        if extract is not None:
            raise PinfoldError("--extract goes with a variable or a file.")
        if not (sources := sources_of(name.lower(), user, hosts)):
            raise PinfoldError(
                f"no such login is written in the files of {name}. For one in a keychain, put it in"
                " a variable, and run: pinfold credentials mask VARIABLE --host HOST"
            )
    elif _VARIABLE.fullmatch(name) or name in user.environ:
        sources = [SecretSource(name, hosts or hosts_of(name, user), extract)]
    elif os.path.isfile(path := os.path.abspath(os.path.expanduser(name))):
        if extract is None and is_dotenv(path):
            extract = _dotenv_extract(name, user.read(path), warn)
        if extract is None and len(user.read(path).split()) > 2:  # "Bearer TOKEN" is two.
            raise PinfoldError(
                f"{name} holds more than a secret. Say which part to mask, with --extract REGEX."
            )
        sources = [SecretSource(path, hosts, extract)]
    else:
        # The name is not repeated, since it may be the secret itself, given by mistake.
        raise PinfoldError(f"NAME must be a variable, a file, or one of: {', '.join(RECIPES)}.")
    bound = {source.name for source in sources if source.hosts}
    for source in sources:
        # A program may only need its dotenv file to load.
        if source.name not in bound and not (source.is_file and is_dotenv(source.name)):
            raise PinfoldError(f"say where {source.name} may be sent, with --host HOST.")
        try:
            for host in source.hosts:
                HostPattern.parse(host)
            if source.extract is not None:
                translate(source.extract)
        except (ValueError, Unmaskable) as cause:
            raise PinfoldError(f"no entry was written for {source.name}: {cause}.") from None
    return sources


def to_send(name: str, only: tuple[str, ...], hosts: tuple[str, ...], user: User) -> str:
    """Check the arguments of `mask FILE --only VARIABLE`, and return the file's real path."""
    path = real_path(os.path.expanduser(name))
    _require_variables(path, only, user)
    try:
        for host in hosts:
            HostPattern.parse(host)
    except ValueError as cause:
        raise PinfoldError(f"no entry was written for {path}: {cause}.") from None
    return path


def _require_variables(path: str, names: tuple[str, ...], user: User) -> None:
    text = user.read(path) if names and os.path.isfile(path) else ""
    if not {each.name for each in statements(text)} >= {*names}:
        raise PinfoldError("--only goes with a dotenv file, and takes a variable that it sets.")


def _dotenv_extract(name: str, text: str, warn: Callable[[str], None]) -> str:
    """Return a pattern for the values in a dotenv file that look secret."""
    extract = dotenv.default_extract(text)
    try:
        spans = find_spans(extract, text)
    except Unmaskable as cause:
        raise PinfoldError(f"no entry was written for {name}: {cause}.") from None
    if not spans:
        raise PinfoldError(
            f"nothing in {name} looks like a secret that can be masked. "
            "Say which part to mask, with --extract REGEX."
        )
    rest = text
    for start, end in reversed(spans):
        rest = rest[:start] + rest[end:]
    if left := dotenv.secret_names(rest):
        warn(f"Too short to mask, and so still shown: {', '.join(left)}.")
    return extract


def add_entry(settings: dict[str, Any], source: SecretSource, home: str) -> None:
    """Add a mask. An entry that is already there keeps its other keys, and gains the hosts."""
    group, key = ("files", "path") if source.is_file else ("envVars", "name")
    name = escape(tilde(source.name, home)) if source.is_file else source.name
    entries = container_at(settings, f"sandbox.credentials.{group}", list)
    same = [entry for entry in entries if isinstance(entry, dict) and entry.get(key) == name]
    if any(entry.get("mode") == "deny" for entry in same):
        raise PinfoldError(
            f'{name} has a "deny" entry in sandbox.credentials.{group}. Remove it first.'
        )
    entry = next((entry for entry in same if entry.get("extract") == source.extract), None)
    if entry is None:
        entries.append(entry := {key: name, "mode": "mask"})
        if source.extract is not None:
            entry |= {"extract": source.extract, "onExtractNoMatch": "deny"}
            entry |= {"maskDuplicates": True} if source.is_file else {}
    hosts = container_at(entry, "injectHosts", list)
    hosts += [host for host in dict.fromkeys(source.hosts) if host not in hosts]


def to_unmask(
    name: str, only: tuple[str, ...], policy: Policy, user: User
) -> tuple[set[str], EntryChange]:
    """Return the variables and real paths that NAME stands for, and what to do to their entries."""
    path = real_path(os.path.expanduser(name))
    names = {name, path, *(names_of(name.lower(), user) if name.lower() in RECIPES else ())}
    masks = [mask for mask in policy.credentials.masks if real_source(mask) in names]
    for origin in (mask.origin for mask in masks if mask.origin.scope is Scope.MANAGED):
        raise PinfoldError(f"only the administrator can take off {origin}.")
    _require_variables(path, only, user)
    return names, _leaving_real(path, only, masks, user) if only else lambda entry: None


def has_entries(settings: Settings) -> bool:
    return any(value_at(settings, key) for key in _LISTS)


def change_entries(
    settings: Settings, sources: Collection[str], change: EntryChange, home: str, folder: str
) -> list[str]:
    """Apply `change` to each mask of `sources`, and return those of them that had one.

    A relative path in these settings starts at `folder`.
    """
    found = []
    for key in _LISTS:
        if isinstance(entries := value_at(settings, key), list):
            kept = []
            for entry in entries:
                if (source := _source(entry, home, folder)) in sources:
                    found.append(source)
                    if (entry := change(entry)) is None:
                        continue
                kept.append(entry)
            entries[:] = kept
    return [*dict.fromkeys(found)]


def real_source(mask: Mask) -> str:
    """Return the name of a mask's variable, or the real path of its file."""
    return real_path(mask.source) if mask.kind == "file" else mask.source


def _leaving_real(path: str, only: tuple[str, ...], masks: list[Mask], user: User) -> EntryChange:
    """Return the change that stops masking the variables `only` in a dotenv file.

    An entry with nothing left to mask is removed, or it would hide the whole file.
    """
    extracts = (dotenv.leaving_real(mask.extract or "", only) for mask in masks)
    if not all(extracts):
        raise PinfoldError("--only goes with a dotenv file that was masked without --extract.")
    text = user.read(path)

    def change(entry: Entry) -> Entry | None:
        if (extract := dotenv.leaving_real(str(entry.get("extract")), only)) is None:
            return entry
        try:
            return {**entry, "extract": extract} if find_spans(extract, text) else None
        except Unmaskable as cause:
            raise PinfoldError(f"the entry for {path} was not changed: {cause}.") from None

    return change


def _source(entry: object, home: str, folder: str) -> str:
    """Return `real_source` for an entry as it is written, or nothing if it is no mask."""
    if not isinstance(entry, dict) or entry.get("mode") != "mask":
        return ""
    if isinstance(path := entry.get("path"), str):
        with logged(ValueError):
            return real_path(str(sandbox_path(path, home, [folder])[0]))
    return str(entry.get("name", ""))
