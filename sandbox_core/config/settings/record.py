"""pinfold's record of what it wrote in a settings file, so that it can take out exactly that.

The record is the object `pinfold.written` in the same file. One rename therefore changes both,
and a project that is moved or copied takes its record along.
"""

from __future__ import annotations

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from sandbox_core.config.settings.reader import Settings, ShapeError, container_at, value_at

VERSION = 1
KEY = "pinfold.written"
_PARTS = {"values": dict, "items": dict, "made": list, "facts": list}


class Record:
    """Changes `settings` in place, by dotted key, and notes each change there."""

    def __init__(self, settings: Settings) -> None:
        stored = value_at(settings, KEY)
        if stored is not None and not _readable(stored):
            raise ShapeError(
                f"{KEY} was edited, or is from a newer pinfold (upgrade, or delete it)"
            )
        stored = stored or {}
        self._settings = settings
        # For each key, "now" is pinfold's value and "was" is the user's before it, if there was
        # one.
        self._values: dict[str, Settings] = stored.get("values", {})
        self._items: dict[str, str] = stored.get("items", {})  # digests of added list items
        self._made: list[str] = stored.get("made", [])  # objects and lists that were not there
        self._facts: list[str] = stored.get("facts", [])

    def put(self, key: str, value: Any) -> None:
        """Set a single value, unless the user already has it so."""
        parent_key, _, name = key.rpartition(".")
        if value_at(self._settings, key) != value:
            self.restore(key)
        parent = self._container(parent_key, dict)
        if name not in parent or parent[name] != value:
            self._values[key] = {"now": value} | ({"was": parent[name]} if name in parent else {})
            parent[name] = value
        self._store()

    def restore(self, key: str) -> None:
        """Take back `put`. A value that the user has changed since is theirs, and stays."""
        change = self._values.pop(key, None)
        if change and self._holds(key, change["now"]):
            parent_key, _, name = key.rpartition(".")
            parent = container_at(self._settings, parent_key, dict)
            if "was" in change:
                parent[name] = change["was"]
            else:
                del parent[name]
        self._store()

    def users_value(self, key: str) -> Any:
        """What `key` would hold without pinfold."""
        return self._values[key].get("was") if self.changed(key) else value_at(self._settings, key)

    def changed(self, key: str) -> bool:
        """Whether the value of `key` is pinfold's."""
        return key in self._values and self._holds(key, self._values[key]["now"])

    def put_items(self, key: str, wanted: Iterable[Any]) -> None:
        """Make `wanted` pinfold's share of a list. The user's items keep their places."""
        by_digest = {_digest(item): item for item in wanted}
        if not by_digest and not isinstance(value_at(self._settings, key), list):
            self._items.pop(key, None)
            return self._store()
        items = self._container(key, list)
        ours = self._positions(key)
        theirs = {_digest(item) for n, item in enumerate(items) if n not in ours}
        due = [digest for digest in by_digest if digest not in theirs]
        present = set(ours.values())
        items[:] = [item for n, item in enumerate(items) if n not in ours or ours[n] in by_digest]
        items += (by_digest[digest] for digest in due if digest not in present)
        self._items[key] = " ".join(sorted(present.intersection(by_digest).union(due)))
        if not self._items[key]:
            del self._items[key]
        return self._store()

    def items(self, key: str) -> list[Any]:
        return [value_at(self._settings, key)[n] for n in sorted(self._positions(key))]

    def drop_items(self) -> None:
        for key in list(self._items):
            self.put_items(key, ())

    def note(self, fact: str, true: bool = True) -> None:
        """Remember something that lies outside the settings, such as having made the file."""
        if true != self.knows(fact):
            self._facts = sorted(set(self._facts) ^ {fact})
        self._store()

    def knows(self, fact: str) -> bool:
        return fact in self._facts

    def undo(self) -> None:
        """Take out every change, and the record with them."""
        self._facts = []
        self.drop_items()
        for key in list(self._values):
            self.restore(key)
        self._store()

    def _holds(self, key: str, value: Any) -> bool:
        return "." in key and value is not None and bool(value_at(self._settings, key) == value)

    def _positions(self, key: str) -> dict[int, str]:
        """Return where pinfold's items are in a list. Of two equal ones, the user has the first."""
        items = value_at(self._settings, key)
        left = Counter(self._items.get(key, "").split())
        found = {}
        for n in reversed(range(len(items) if isinstance(items, list) else 0)):
            if left[digest := _digest(items[n])] > 0:
                left[digest] -= 1
                found[n] = digest
        return found

    def _container(self, key: str, kind: Any) -> Any:
        names = key.split(".")
        for depth in range(1, len(names) + 1):
            above = ".".join(names[:depth])
            if value_at(self._settings, above) is None and above not in self._made:
                self._made.append(above)
        return container_at(self._settings, key, kind)

    def _store(self) -> None:
        """Write the record into the settings, and remove what pinfold made and left empty."""
        needed = bool(self._values or self._items or self._facts)
        if needed:
            self._container("pinfold", dict).setdefault("written", {"version": VERSION})
        elif value_at(self._settings, KEY) is not None:
            del self._settings["pinfold"]["written"]
        for key in sorted(self._made, key=len, reverse=True):
            if value_at(self._settings, key) in ({}, []):
                parent_key, _, name = key.rpartition(".")
                del (value_at(self._settings, parent_key) if parent_key else self._settings)[name]
                self._made.remove(key)
        if needed:
            parts = (self._values, self._items, self._made, self._facts)
            filled = {name: part for name, part in zip(_PARTS, parts, strict=True) if part}
            del self._settings["pinfold"]["written"]  # to go last, below what people read
            self._settings["pinfold"]["written"] = {"version": VERSION, **filled}


def add_own_items(settings: Settings, key: str, new: list[Any]) -> None:
    """Add items for the user. One that pinfold had derived becomes theirs, and so stays."""
    record = Record(settings)
    record.put_items(key, [item for item in record.items(key) if item not in new])
    items = container_at(settings, key, list)
    items += [item for item in new if item not in items]


def users_own(settings: Settings) -> Settings:
    """Return `settings` without the record, and without the list items that pinfold derived."""
    if value_at(settings, KEY) is None:
        return settings
    own = copy.deepcopy(settings)
    if _readable(value_at(own, KEY)):
        Record(own).drop_items()
    own.get("pinfold", {}).pop("written", None)
    return own


def _digest(item: Any) -> str:
    return hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()[:8]


def _readable(stored: Any) -> bool:
    return (
        isinstance(stored, dict)
        and stored.get("version") == VERSION
        and all(isinstance(stored.get(name, kind()), kind) for name, kind in _PARTS.items())
        and all(isinstance(v, dict) and "now" in v for v in stored.get("values", {}).values())
        and all(isinstance(digests, str) for digests in stored.get("items", {}).values())
        and all(isinstance(n, str) for n in stored.get("made", []) + stored.get("facts", []))
        and not any(
            key.startswith(KEY)
            for part in ("values", "items", "made")
            for key in stored.get(part, ())
        )
    )
