"""Reads the files from which `configure` guesses what a project needs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar
from xml.etree import ElementTree

import yaml

from sandbox_core.policy.decision import printable

_MAX_BYTES = 16 << 20
_MAX_YAML_BYTES = 1 << 20  # Its parser is slow.
_START_BYTES = 200_000
# A line that says where packages come from, unlike one that names a home page or a sponsor.
_SOURCE_LINE = re.compile(
    r"registry|index|resolved|remote:|url *=|^-[if] |\b(url|maven|uri)\b[ (]+[\"']", re.IGNORECASE
)
Parsed = TypeVar("Parsed")


class ProjectFiles:
    """Takes names relative to `root`. A file that is absent or broken counts as empty.

    `faults` says which were broken, and why, without quoting them.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self.faults: list[str] = []

    def text(self, name: str) -> str:
        return self._decoded(name, self._parsed(name, bytes, b""))

    def json(self, name: str) -> Any:
        return self._parsed(name, json.loads, None)

    def xml(self, name: str) -> ElementTree.Element:
        return self._parsed(name, ElementTree.fromstring, ElementTree.Element("empty"))

    def yaml(self, name: str) -> Any:
        """Every scalar stays text, or `22:22` would be a number in base 60."""
        return self._parsed(name, lambda d: yaml.load(d, yaml.BaseLoader), None, _MAX_YAML_BYTES)

    def source_lines(self, name: str) -> str:
        """Return the lines that say where packages come from. Of a lock file, the start will do."""
        file = os.path.join(self._root, name)
        if not os.path.isfile(file):
            return ""
        if os.path.islink(file):  # It could lead to a private file, whose hosts would be shown.
            self._note(name, "it is a link")
            return ""
        try:
            with open(file, "rb") as opened:
                data = opened.read(_START_BYTES)
                if opened.read(1):
                    data = data.rpartition(b"\n")[0]  # Half a host's name must not be offered.
        except OSError as error:
            self._note(name, str(error.strerror).lower())
            return ""
        text = self._decoded(name, data)
        lines = (re.sub(r"(^|\s)([#;]|//).*", "", line) for line in text.splitlines())
        # A Java properties file escapes each colon.
        return "\n".join(filter(_SOURCE_LINE.search, lines)).replace("\\:", ":")

    def _parsed(
        self, name: str, parse: Callable[[bytes], Parsed], empty: Parsed, limit: int = _MAX_BYTES
    ) -> Parsed:
        file = os.path.join(self._root, name)
        if not os.path.isfile(file):
            return empty
        try:
            with open(file, "rb") as opened:
                data = opened.read(limit + 1)
            if len(data) <= limit:
                return parse(data) if data.strip() else empty
            cause = f"it is larger than {limit >> 20} MiB"
        except OSError as error:
            cause = str(error.strerror).lower()
        except (ValueError, LookupError, RecursionError, yaml.YAMLError, ElementTree.ParseError):
            cause = "its syntax is not valid"
        self._note(name, cause)
        return empty

    def _decoded(self, name: str, data: bytes) -> str:
        if b"\0" in data:
            self._note(name, "it is not UTF-8")
            return ""
        return "\n".join(data.decode("utf-8-sig", "replace").splitlines())

    def _note(self, name: str, cause: str) -> None:
        fault = printable(f"Nothing is offered from {name}, since {cause}.")
        if fault not in self.faults:
            self.faults.append(fault)


def members(value: object) -> list[dict[str, Any]]:
    """Return the objects in a list or among an object's values, and none for anything else."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [item for item in items if isinstance(item, dict)]


def field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
