"""One file's settings, taken apart into single values that know where they came from."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sandbox_core.config.settings.sources import Source
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.origin import Origin

_RULE = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
_NEVER_USED = {"Write": "Edit", "MultiEdit": "Edit", "NotebookEdit": "Edit", "Glob": "Read"}
_MAX_RULE = 4096


@dataclass(frozen=True)
class Item:
    """A single value, or one entry of a list. Of a permission rule, what is in the brackets."""

    value: Any
    origin: Origin
    source: Source
    listed: bool = False


def items_of(source: Source, key: str) -> Iterator[Item]:
    """`key` is one of `scopes.KEYS`."""
    name, _, kind = key.partition(":")
    found = source.get(name)
    if found is None:
        return
    listed = isinstance(found, list)
    for value in found if listed else [found]:
        text = _text(value)
        if kind and name.startswith("permissions."):
            rule = _RULE.fullmatch(text.strip()) if len(text) <= _MAX_RULE else None
            if not rule or rule[1] != kind:
                continue
            value = rule[2]
        elif kind and value["mode"] != kind:
            continue
        origin = Origin(source.scope, text, name, source.file, source.way_out)
        yield Item(value, origin, source, listed)


def idle_rules(source: Source) -> Iterator[Problem]:
    """Deny and ask rules that look as if they guarded a path or a host, and do not."""
    for key in ("permissions.deny", "permissions.ask"):
        for text in map(_text, source.get(key) or ()):
            origin = Origin(source.scope, text[:200], key, source.file)
            rule = _RULE.fullmatch(text.strip()) if len(text) <= _MAX_RULE else None
            if rule and rule[1] in _NEVER_USED:
                fix = f"Write {_NEVER_USED[rule[1]]}({rule[2]})."
                yield Problem(f"a path in a {rule[1]} rule has no effect.", origin, fix)
            elif not rule and re.match(r"\s*(Read|Edit|WebFetch)\s*\(", text):
                fix = f"Write Tool(pattern), in at most {_MAX_RULE} characters."
                yield Problem("it is malformed, so it has no effect.", origin, fix)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = next((value[name] for name in ("domain", "path", "name") if name in value), value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
