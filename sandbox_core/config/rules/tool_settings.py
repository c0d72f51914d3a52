"""Tools' settings files: the real one is hidden, and commands get it without its secrets."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from sandbox_core.config.redaction import gitconfig
from sandbox_core.config.rules.openings import Links
from sandbox_core.config.settings.sources import Source
from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.faults import DiskFault
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.home_entries import START_UP_FILES, present
from sandbox_core.host.place import Place
from sandbox_core.host.stores import user_paths
from sandbox_core.host.toolchains import TOOL_SETTINGS, SettingsFiles
from sandbox_core.policy.decision import printable
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.masks import GIT, TOOL_FILES, ToolFile
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import PathPattern, inside, join, tilde
from sandbox_core.policy.variables import secret_variables

MAX_BYTES = 256 << 10
_MAX_GIT_FILES = 100
_GIT_FORMAT = SettingsFiles("gitconfig", (), "extraheader")
_CLAUDE_FORMAT = SettingsFiles("claude", ())
_NOTE = "# pinfold hides this file, which may hold secrets. To open it: pinfold allow read {}\n"
# The system's profile sets a login shell's PATH afresh, and the user's would have put it right.
_RESTORE_PATH = """\
case ":$PATH:" in *":${PINFOLD_PATH-}:"*) ;; *) PATH=${PINFOLD_FULL_PATH:-$PATH} ;; esac
"""
LOAD_FUNCTIONS = """\
case ${PINFOLD_SNAPSHOT-} in */snapshot-"${BASH_VERSION:+bash}${ZSH_VERSION:+zsh}"-*)
    pinfold_path=$PATH; . "$PINFOLD_SNAPSHOT" 2>/dev/null; PATH=$pinfold_path ;;
esac
"""


def tool_files(
    place: Place, observations: Observations, links: Links, is_set: Callable[[str], bool]
) -> Iterator[ToolFile]:
    """Yield each settings file that a tool would read, whether it exists or not."""
    for tool, row in TOOL_SETTINGS.items():
        names = (n for n in row.names if sys.platform == "darwin" or not n.startswith("Library/"))
        for path in dict.fromkeys(user_paths(place, tuple(names))):
            yield from _file(tool, path, row, observations, links, is_set)


def git_files(
    place: Place, observations: Observations, links: Links, is_set: Callable[[str], bool]
) -> tuple[list[ToolFile], list[str]]:
    """Return the user's git configuration with its includes, and the other paths it names."""
    usual = (join(place.home, ".config/git/config"), join(place.home, ".gitconfig"))
    pending = [*usual, *map(os.path.normpath, place.git_sources.moved(place.root))]
    named = [*user_paths(place, (".config/git/ignore", ".config/git/attributes"))]
    files: dict[str, ToolFile] = {}
    while pending and len(files) < _MAX_GIT_FILES:
        if (path := pending.pop(0)) in files:
            continue
        for file in _file(GIT, path, _GIT_FORMAT, observations, links, is_set):
            files[path] = file
            # No command can write git's configuration, so none can choose what this opens.
            folder = os.path.dirname(path)
            includes, others = gitconfig.paths_in(file.content or b"", folder, place.home)
            pending += includes
            named += others
    found = [file for file in files.values() if file.fault or file.content is not None]
    if sys.platform == "darwin" and any(file.is_secret for file in found):
        # Nothing can be shown in a file's place there, so git is pointed at copies of them all.
        found = [_for_a_copy(file, place.home) for file in found]
    return found, named


def _for_a_copy(file: ToolFile, home: str) -> ToolFile:
    content = file.content and gitconfig.anchored(file.content, os.path.dirname(file.path), home)
    return replace(file, content=content, is_secret=True)


def claude_codes_files(
    sources: Iterable[Source], observations: Observations, links: Links
) -> Iterator[ToolFile]:
    """Yield the local and managed settings files that have a secret in their `env`."""
    for source in sources:
        if source.scope in (Scope.LOCAL, Scope.MANAGED) and secret_variables(source.get("env")):
            yield from _file("Claude Code", source.file, _CLAUDE_FORMAT, observations, links, bool)


def start_up_files(place: Place, observations: Observations, links: Links) -> Iterator[ToolFile]:
    """Yield the shells' start-up files, each with a text that does their work in a command.

    No line of the real ones is shown, since nothing could tell all of their secrets by sight.
    """
    for folder in dict.fromkeys((place.home, *place.pointed("ZDOTDIR"))):
        for name, _ in sorted(observations.see(present, folder, frozenset(START_UP_FILES))):
            real = real_path(path := join(folder, name))
            if disk.is_file(real) and not links.is_writable(path):
                text = _NOTE.format(printable(tilde(path, place.home)))
                # Every zsh script reads .zshenv, and must not get the user's aliases from it.
                text += _RESTORE_PATH if name.endswith(("profile", "login", "rc")) else ""
                text += LOAD_FUNCTIONS if name.endswith(("rc", "aliases")) else ""
                yield ToolFile("the shell", path, real, os.fsencode(text))


def _file(
    tool: str,
    path: str,
    row: SettingsFiles,
    observations: Observations,
    links: Links,
    is_set: Callable[[str], bool],
) -> Iterator[ToolFile]:
    real = links.real(path)
    if inside(path, "/dev") or inside(real, "/dev"):  # PIP_CONFIG_FILE=/dev/null
        return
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
