"""The CA files that tools' own settings name. Our variables override those, so we must add them."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress

from sandbox_core.credentials.reach import Writable
from sandbox_core.credentials.refusal import Unmaskable
from sandbox_core.credentials.source import read_source
from sandbox_core.fs.links import real_path
from sandbox_core.host.git_sources import GitSources

_FILES = (
    "~/.npmrc", "/etc/npmrc",
    "~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf",
    "~/Library/Application Support/pip/pip.conf",
    "~/.aws/config", "~/.cargo/config.toml",
)  # fmt: skip
_SETTING = re.compile(
    rb"(?im)^[ \t]*(?:cafile|sslcainfo|cert|ca_bundle|cainfo)[ \t]*=[ \t]*"
    rb"""["']?([~/][^\0\r\n"']*)"""
)


def configured_bundles(environ: Mapping[str, str], writable: Writable) -> Iterator[str]:
    """Never by a file that commands can write: these CAs vouch for the hosts that get secrets."""

    def trusted(names: list[str]) -> Iterator[str]:
        paths = (environ.get("HOME", "") + n[1:] if n.startswith("~/") else n for n in names)
        return (p for p in paths if os.path.isfile(p) and not writable(real_path(p)))

    gits = GitSources.of({**environ, "PATH": ""}, environ.get("HOME", ""))  # the system's only
    names = [*_FILES, *gits.files("/")]
    if node := shutil.which("node", path=environ.get("PATH", "")):
        names.append(os.path.dirname(os.path.dirname(real_path(node))) + "/etc/npmrc")
    for file in trusted(names):
        with suppress(FileNotFoundError, Unmaskable):
            found = _SETTING.findall(read_source(file, writable)[1])
            yield from trusted([os.fsdecode(name.strip()) for name in found])
