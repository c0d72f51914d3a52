"""Checking settings against settings/schema.json."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from sandbox_core.config.settings.reader import Settings
from sandbox_core.host.folders import ASSETS, Folders
from sandbox_core.log import logged

if TYPE_CHECKING:
    from jsonschema import ValidationError

CACHE_VERSION = 1
MAX_MISTAKES = 200
_SECTIONS = ("sandbox", "pinfold", "permissions")
_RULE_LISTS = ("allow", "deny", "ask")
_TYPES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "object": "an object",
    "string": "text in quotes",
}


class Mistake(NamedTuple):
    path: Sequence[str | int]
    message: str
    unknown: bool = False  # a key that pinfold does not know, rather than a wrong value
    fix: str = ""

    @property
    def key(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return "".join(steps).removeprefix(".")


def check(settings: Settings, file: str, folders: Folders) -> list[Mistake]:
    """Validate a file, and cache the result by content: importing jsonschema takes 100 ms."""
    if not settings:
        return []
    digest = hashlib.sha256(_schema_text() + json.dumps(_outline(settings)).encode()).hexdigest()
    memo = folders.private / "validated" / hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
    with logged(OSError, ValueError, TypeError):
        version, known, rows = json.loads(memo.read_bytes())
        if (version, known) == (CACHE_VERSION, digest):
            return [Mistake(*row) for row in rows]
    mistakes = validate(settings)
    with logged(OSError):  # a torn memo does not parse, and so is only a miss
        folders.make_private(memo.parent)
        memo.write_text(json.dumps([CACHE_VERSION, digest, mistakes]))
    return mistakes


def validate(settings: Settings) -> list[Mistake]:
    from jsonschema import Draft202012Validator

    mistakes = list(_strays(settings))
    for error in Draft202012Validator(schema()).iter_errors(settings):
        path = list(error.absolute_path)
        if error.validator == "additionalProperties":
            part: Any = error.schema
            extra = [name for name in _names(error.instance) if name not in part["properties"]]
            mistakes += (_unknown(path, n, list(part["properties"])) for n in extra[:MAX_MISTAKES])
        else:
            mistakes.append(Mistake(path, _expectation(error)))
        # Checking so many entries would be slow.
        if error.validator in ("maxItems", "maxProperties"):
            return [
                *mistakes,
                Mistake([], f"has a list or an object that {mistakes[-1].message}"),
            ]
        if len(mistakes) > MAX_MISTAKES:
            return [*mistakes, Mistake([], f"has more than {MAX_MISTAKES} mistakes")]
    return mistakes


@cache
def schema() -> Settings:
    content: Settings = json.loads(_schema_text())
    return content


def dotted_keys(node: Mapping[str, Any] | None = None, prefix: str = "") -> Iterator[str]:
    for name, child in (node or schema()).get("properties", {}).items():
        yield prefix + name
        yield from dotted_keys(child, f"{prefix}{name}.")


@cache
def _schema_text() -> bytes:
    return (ASSETS / "settings/schema.json").read_bytes()


def _outline(settings: Settings) -> Settings:
    """Return what validation depends on, so that a new "don't ask again" rule keeps the cache."""
    outline = {k: v if k in schema()["properties"] else None for k, v in settings.items()}
    if isinstance(permissions := outline.get("permissions"), dict):
        limit = schema()["properties"]["permissions"]["properties"]["allow"]["maxItems"]
        outline["permissions"] = {
            name: value
            for name, value in permissions.items()
            if not (name in _RULE_LISTS and isinstance(value, list) and len(value) <= limit)
        }
    return outline


def _names(value: object) -> list[str]:
    return list(value) if isinstance(value, dict) else []


def _strays(settings: Settings) -> Iterator[Mistake]:
    """Find misspelt keys of pinfold's among Claude Code's own, which the schema does not list."""
    from difflib import get_close_matches

    ours = {key.rpartition(".")[2] for key in dotted_keys() if key.startswith(_SECTIONS[:2])}
    for name in list(settings)[:MAX_MISTAKES]:
        near = get_close_matches(name.lower()[:80], _SECTIONS, cutoff=0.7)
        misplaced = name in ours or name.startswith(tuple(f"{s}." for s in _SECTIONS))
        if name not in _SECTIONS and (misplaced or (near and name != "permissionMode")):
            yield _unknown([], name, _SECTIONS)
    lists = (*_RULE_LISTS, "additionalDirectories")
    for name in _names(settings.get("permissions"))[:MAX_MISTAKES]:
        if name not in lists and get_close_matches(name.lower()[:80], lists, cutoff=0.7):
            yield _unknown(["permissions"], name, lists)


def _unknown(path: list[str | int], name: str, siblings: Sequence[str]) -> Mistake:
    from difflib import get_close_matches

    spelled = {sibling.lower(): sibling for sibling in siblings}
    short = name.lower()[:80]
    nearest = [spelled[match] for match in get_close_matches(short, spelled, 1, cutoff=0.6)]
    elsewhere = [key for key in dotted_keys() if f".{key}".endswith(f".{name}")]
    if elsewhere:
        fix = f"It belongs at {elsewhere[0]}, as nested objects."
    else:
        fix = f'Did you mean "{nearest[0]}"?' if nearest else "docs/settings.md lists the keys."
    return Mistake([*path, name[:80]], "it is not a known key, so it has no effect.", True, fix)


def _expectation(error: ValidationError) -> str:
    """Say what was expected. jsonschema's message quotes the value, which may be a secret."""
    wanted: Any = error.validator_value
    match error.validator:
        case "type":
            kinds = [wanted] if isinstance(wanted, str) else wanted
            return "must be " + " or ".join(_TYPES[kind] for kind in kinds)
        case "enum":
            return "must be one of " + ", ".join(map(json.dumps, wanted))
        case "required":
            return "must have " + " and ".join(map(json.dumps, wanted))
        case "maxItems" | "maxProperties":
            return f"has more entries than the limit of {wanted}"
        case "maxLength":
            return f"is longer than the limit of {wanted} characters"
        case "minimum":
            return f"must be at least {wanted}"
        case "maximum":
            return f"must be at most {wanted}"
        case "pattern" if wanted.startswith("^http"):
            return "must be an http:// or https:// address, with no login and no query"
        case _:
            return "must be an absolute path"
