"""Finds the folders in which the user's own tools keep what they download and install."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.host.toolchains import Beside, Folder, Prefix, Setting
from sandbox_core.log import logged

_XDG = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
_START = re.compile(r"~(?=/|$)|\$\{user\.home\}|\$\{?(?:env\.)?(\w+)\}?")


def candidates(folder: Folder, environ: Mapping[str, str], home: str) -> tuple[str, ...]:
    """Where the user's counterpart of `folder` may be, the likeliest first. None need exist."""
    for name in (*spellings(folder.variable, environ), folder.alias):
        # Of a list, such as GOPATH, the tool writes to the first.
        if os.path.isabs(first := re.split("[:,]", environ.get(name, ""))[0]):
            return (os.path.normpath(first),)
    found: list[str] = []
    for entry in folder.user:
        if isinstance(entry, Setting):
            if named := _named_in(entry, environ, home):
                return (named,)
        elif isinstance(entry, Prefix):
            if program := on_path(entry.program, environ):
                found.append(os.path.dirname(os.path.dirname(real_path(program))))
        elif isinstance(entry, Beside):
            if program := on_path(entry.program, environ):
                found.append(os.path.dirname(program))
        elif path := expanded(entry, environ, home):
            found.append(path)
    return tuple(found)


def spellings(variable: str, environ: Mapping[str, str]) -> tuple[str, ...]:
    """The variable's name, and its upper case if that is set too: npm takes either."""
    also = variable.upper()
    return (variable, *([also] if also != variable and also in environ else ())) if variable else ()


def expanded(text: str, environ: Mapping[str, str], home: str) -> str:
    """Expands a leading `~` or variable. The result is an absolute path, or else empty."""
    if start := _START.match(text):
        name = start[1]
        value = environ.get(name, "").partition(":")[0] if name else home
        if not os.path.isabs(value):
            if name not in _XDG:
                return ""
            value = f"{home}/{_XDG[name]}"
        text = value + text[start.end() :]
    return os.path.normpath(text) if os.path.isabs(text) and "\0" not in text else ""


def _named_in(setting: Setting, environ: Mapping[str, str], home: str) -> str:
    values = matches_in(expanded(setting.file, environ, home), setting.pattern)
    return expanded(values[-1].strip(), environ, home) if values else ""


def matches_in(file: str, pattern: str) -> list[str]:
    """What `pattern` finds in a tool's settings file, which need not exist."""
    if disk.is_file(file):
        with logged(OSError):  # the tool will say what is wrong with it
            text = os.fsdecode(nofollow.read(real_path(file)).data).removeprefix("\ufeff")
            return [value for value in re.findall(pattern, text) if value]
    return []


def on_path(program: str, environ: Mapping[str, str]) -> str:
    """The first file of that name in the absolute folders of PATH, or else empty."""
    folders = filter(os.path.isabs, environ.get("PATH", "").split(":"))
    return next(filter(disk.is_file, (f"{folder}/{program}" for folder in folders)), "")
