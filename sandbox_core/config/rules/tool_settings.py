"""Tools' settings files: the real one is hidden, and commands get it without its secrets."""

from __future__ import annotations

import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from sandbox_core.config.rules.openings import Links
from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.faults import DiskFault
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import Place
from sandbox_core.host.stores import user_paths
from sandbox_core.host.toolchains import TOOL_SETTINGS, SettingsFiles
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.masks import TOOL_FILES, ToolFile
from sandbox_core.policy.patterns import PathPattern, inside

MAX_BYTES = 256 << 10


def tool_files(
    place: Place, observations: Observations, links: Links, is_set: Callable[[str], bool]
) -> Iterator[ToolFile]:
    """Yield each settings file that a tool would read, whether it exists or not."""
    for tool, row in TOOL_SETTINGS.items():
        names = (n for n in row.names if sys.platform == "darwin" or not n.startswith("Library/"))
        for path in dict.fromkeys(user_paths(place, tuple(names))):
            real = links.real(path)
            if inside(path, "/dev") or inside(real, "/dev"):  # PIP_CONFIG_FILE=/dev/null
                continue
            file = ToolFile(tool, path, real)
            if not links.exists(real):
                yield file
            elif disk.kind(observations.add(real)) != stat.S_IFDIR:
                yield _read(file, row, links, is_set)


def _read(
    file: ToolFile, row: SettingsFiles, links: Links, is_set: Callable[[str], bool]
) -> ToolFile:
    from sandbox_core.config.redaction.formats import Unparsable, redact
    from sandbox_core.config.redaction.secret_signs import SecretFilter

    if link := links.planted(file.path):
        cause = f"{link} is a link that a command could have made"
        return replace(file, fault=cause, is_secret=True)
    try:
        data = nofollow.read(file.real, MAX_BYTES).data
        content, had_secret = redact(row.format, data, SecretFilter(row.secret_keys, is_set))
    except DiskFault:
        raise
    except OSError as error:
        return replace(file, fault=f"it cannot be read ({error.strerror})", is_secret=True)
    except Unparsable as cause:
        return replace(file, fault=str(cause), is_secret=True)
    if links.is_writable(file.real):  # it may be tracked, and git compares sizes
        content = content.ljust(len(data), b"\n")
    return replace(file, content=content, is_secret=had_secret)


def hiding(file: ToolFile, place: Place, links: Links, *, remaps: bool) -> Iterator[PathRule]:
    """Yield the rules that hide a tool's real settings file.

    One in the home is hidden even before it has a secret, since a login can add one at any time.
    That is skipped where it would take away settings, or a file that commands may change.
    """
    costs_nothing = remaps or file.content is None
    ahead = costs_nothing and inside(file.path, place.home) and not links.is_writable(file.real)
    if file.is_secret or ahead:
        paths = (file.path,) if links.planted(file.path) else (file.path, file.real)
        for path in dict.fromkeys(paths):
            yield PathRule(Effect.DENY_READ, PathPattern(path), TOOL_FILES)
