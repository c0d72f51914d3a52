"""What the user's Mercurial, Sapling and jj load for a repository that exists."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator

from sandbox_core.fs.observations import Observations
from sandbox_core.git.formats import layout
from sandbox_core.policy.patterns import join

SETTINGS = {
    ".hg": ("hgrc", "hgrc-not-shared"),
    ".sl": ("config",),
    ".jj": ("repo/config.toml", "repo/config-id", "workspace-config.toml", "workspace-config-id"),
}
POINTERS = {
    ".hg": ("sharedpath",),
    ".sl": ("sharedpath", "store/gitdir"),
    ".jj": ("repo", "repo/store/git_target"),
}
_IN_HOME = (".hgrc", ".config/hg/hgrc", ".config/sapling/sapling.conf")
_MAX_FILES = 100
_LINE = re.compile(
    r"%include\s+(?P<include>.*\S)|\[(?P<section>[^]]+)\]|[^#;=][^=]*=\s*(?P<value>.*\S)"
)


def pointers(folder: str, watch: Observations) -> Iterator[tuple[str, str]]:
    """Each pointer file in the `.hg`, `.sl` or `.jj` at `folder`, and the path that it names."""
    for name in POINTERS[os.path.basename(folder).lower()]:
        is_file = watch.kind(file := join(folder, name)) == stat.S_IFREG
        data = layout.content(watch.add(file)) if is_file else b""
        if text := os.fsdecode(data).partition("\0")[0].rstrip("\n"):
            yield file, os.path.join(os.path.dirname(file), text)


def named_code(folder: str, home: str, watch: Observations) -> Iterator[str]:
    """The files that Mercurial's or Sapling's settings include, or load as hooks or extensions."""
    system, checkout = os.path.basename(folder).lower(), os.path.dirname(folder)
    if system == ".jj":  # Its settings include no file, and it has no hooks.
        return
    files = [*(join(folder, n) for n in SETTINGS[system]), *(join(home, n) for n in _IN_HOME)]

    def located(start: str, name: str) -> str:
        return os.path.join(start, re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: home, name))

    for file in files:
        section = ""
        for line in filter(None, map(_LINE.match, _lines(file, watch))):
            if line["section"]:
                section = line["section"]
            elif line["include"]:
                yield (included := located(os.path.dirname(file), line["include"]))
                if included not in files and len(files) < _MAX_FILES:
                    files.append(included)
            elif name := _code_in(section, line["value"]):
                yield located(checkout, name)


def _code_in(section: str, value: str) -> str:
    """The file that a setting loads, if it names one by its path."""
    if section == "extensions":
        return "" if value.startswith("!") else value
    if section != "hooks":
        return ""
    if value.startswith("python:"):  # This is either `python:FILE:FUNCTION` or a module's name.
        return value.removeprefix("python:").rpartition(":")[0]
    program = value.split()[0].strip("\"'")
    return program if "/" in program else ""


def _lines(file: str, watch: Observations) -> list[str]:
    real = layout.route(file, watch).end
    text = os.fsdecode(layout.content(watch.add(real))) if real else ""
    return text.removeprefix("\ufeff").replace("\0", "").splitlines()
