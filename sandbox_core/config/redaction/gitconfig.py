"""The user's git configuration, as git-config(1) gives its syntax.

Each entry that holds no secret is kept as it was written and where it was, since order counts.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sandbox_core.config.redaction.secret_signs import SecretFilter

_ITEM = re.compile(
    r"""\s+|(?P<comment>[#;].*)
    |\[(?P<section>[\w.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n]|\\.)*)")?\]
    |(?P<name>[A-Za-z][\w-]*)[ \t]*
     (?:=(?P<value>(?:[^"\\\n#;]|\\[\s\S]|"(?:[^"\\\n]|\\[\s\S])*")*))?(?=[\n#;]|\Z)""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}
# These look like a secret's name, but they name a key or a file.
_PUBLIC = ("signingkey", "sslkey", "cookiefile", "showsignature", "proxyauthmethod")
_INCLUDES = ("include.path", "includeif.path")
_NAMING_A_PATH = (
    "core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "mailmap.file",
    "init.templatedir", "blame.ignorerevsfile", "http.sslcainfo", "gpg.allowedsignersfile",
)  # fmt: skip


class ConfigEntry(NamedTuple):
    """One setting. `written` is its value in git's own quoting, and None where it has no `=`."""

    section: str
    subsection: str | None
    name: str
    written: str | None

    @property
    def key(self) -> str:
        return f"{self.section}.{self.name}".lower()

    @property
    def value(self) -> str:
        def plain(found: re.Match[str]) -> str:
            return _ESCAPES.get(found[1], found[1]) if found[1] else ""

        return re.sub(r'\\([\s\S])|"', plain, (self.written or "").strip())

    def __str__(self) -> str:
        subsection = "" if self.subsection is None else f' "{self.subsection}"'
        value = "" if self.written is None else f" ={self.written}"
        return f"[{self.section}{subsection}]\n\t{self.name}{value}\n"


def redacted(data: bytes, secrets: SecretFilter) -> bytes:
    """Return the configuration without its secrets. Raises ValueError if it is not valid."""
    kept = []
    for entry in _entries(data, secrets):
        is_named = entry.section.lower() != "alias" and entry.name.lower() not in _PUBLIC
        value = secrets.value(entry.name.lower() if is_named else "", entry.value)
        subsection = entry.subsection and secrets.text(entry.subsection)
        # A part of a shell line could do something else than the whole.
        is_whole = value == entry.value or not entry.value.startswith("!")
        if value is not None and is_whole and (subsection is None) == (entry.subsection is None):
            written = entry.written if value == entry.value else f" {quoted(value)}"
            kept.append(entry._replace(subsection=subsection, written=written))
    return os.fsencode("".join(map(str, kept)))


def paths_in(data: bytes, folder: str, home: str) -> tuple[list[str], list[str]]:
    """Return the files that a configuration in `folder` includes, and the others that git reads."""
    entries = [entry for entry in _entries(data) if entry.value and "\0" not in entry.value]
    includes = (entry for entry in entries if entry.key in _INCLUDES)
    others = (e for e in entries if e.key in _NAMING_A_PATH or e.value.endswith(".pub"))
    return (
        [_path(entry, folder, home) for entry in includes],
        [_path(entry, folder, home) for entry in others if entry.value.startswith(("/", "~/"))],
    )


def anchored(data: bytes, folder: str, home: str) -> bytes:
    """Return the configuration with each include's path absolute, so that a copy means the same."""
    entries = (
        e._replace(written=f" {quoted(_path(e, folder, home))}") if e.key in _INCLUDES else e
        for e in _entries(data)
    )
    return os.fsencode("".join(map(str, entries)))


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def _path(entry: ConfigEntry, folder: str, home: str) -> str:
    name = entry.value
    return os.path.normpath(os.path.join(folder, home + name[1:] if name[:2] == "~/" else name))


def _entries(data: bytes, secrets: SecretFilter | None = None) -> Iterator[ConfigEntry]:
    text = os.fsdecode(data.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n")
    section, subsection, at = "", None, 0
    while at < len(text):
        if not (item := _ITEM.match(text, at)):
            raise ValueError
        at = item.end()
        if item["section"]:
            section, subsection = item["section"], item["subsection"]
        elif item["name"] and section:
            yield ConfigEntry(section, subsection, item["name"], item["value"])
        elif secrets:
            secrets.comment(item[0])
