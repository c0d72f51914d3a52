"""The MCP servers that Claude Code knows of, and which of them a command line starts.

The shell prefix is not told a server's name. It gets the command and its arguments, with
`${NAME}` and `${NAME:-default}` expanded and each word quoted, and the server's `env`.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from glob import escape
from pathlib import Path

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.extensions.hook_definitions import read_or_empty, table_at
from sandbox_core.config.settings.reader import SettingsError, parse_settings
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, join, lineage

_VARIABLE = re.compile(r"\$\{([^}]+?)(?::-([^}]*))?\}")
_FLAG = "Claude Code's --mcp-config flag"


@dataclass(frozen=True)
class McpServer:
    """One definition of a server, as written. A remote server has no `words`."""

    name: str
    file: str
    trusted: bool  # The user or their administrator wrote it, and not the repository.
    words: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Identity:
    """The definitions that a command line could come from, and their name if they share one."""

    name: str | None
    candidates: tuple[McpServer, ...]


def defined(place: Place, flags: Flags) -> list[McpServer]:
    """List the servers that files and flags define for this project, apart from plugins' own."""
    found: list[McpServer] = []
    for folder in dict.fromkeys((*lineage(place.start), place.main_root)):
        found += _in_file(join(folder, ".mcp.json"), trusted=folder == place.home != place.root)
    found += _in_file(join(place.managed_dir, "managed-mcp.json"), trusted=True)
    is_moved = place.config_dir != real_path(join(place.home, ".claude"))
    own = join(place.config_dir if is_moved else place.home, ".claude.json")
    state: object = {}
    with logged(OSError, ValueError):  # This file can outgrow the limit on a settings file.
        state = json.loads(Path(own).read_bytes())
    projects = table_at(state, "projects")
    here = (projects.get(f) for f in dict.fromkeys((place.start, place.root, place.main_root)))
    for holder in (state, *here):
        found += _servers(table_at(holder, "mcpServers"), own, trusted=True)
    for value in flags.mcp_configs:
        if not value.lstrip().startswith("{"):
            file = real_path(os.path.join(place.start, value))
            found += _in_file(file, trusted=not inside(file, place.root))
            continue
        with logged(SettingsError):
            given = parse_settings(os.fsencode(value), _FLAG)
            found += _servers(table_at(given, "mcpServers"), _FLAG, trusted=True)
    return found


def of_plugin(folder: str, place: Place) -> Iterator[McpServer]:
    """Yield a plugin's servers, named as Claude Code names them: plugin:PLUGIN:SERVER."""
    manifest = read_or_empty(f"{folder}/.claude-plugin/plugin.json")
    declared = manifest.get("mcpServers")
    trusted = not inside(real_path(folder), place.root)
    for part in (".mcp.json", *(declared if isinstance(declared, list) else [declared])):
        table = read_or_empty(os.path.join(folder, part)) if isinstance(part, str) else part
        if isinstance(table, dict):
            table = table_at(table, "mcpServers") or table
            named = {f"plugin:{manifest.get('name')}:{n}": block for n, block in table.items()}
            yield from _servers(named, folder, trusted=trusted)


def identify(
    line: str, environ: Mapping[str, str], claudes: Mapping[str, str], servers: Iterable[McpServer]
) -> Identity:
    """Find the server that `line` starts. `environ` came with it; `claudes` is Claude Code's."""
    try:
        words = shlex.split(line)
    except ValueError:
        return Identity(None, ())
    alike = [server for server in servers if _could_expand_to(server.words, words)]
    exact = [server for server in alike if _expands_to(server, words, environ, claudes)]
    # Of two with one command line, the one that accounts for more of the variables was started.
    added = {name for server in exact for name in server.env if environ[name] != claudes.get(name)}
    exact = [server for server in exact if added <= server.env.keys()] or exact
    names = {server.name for server in exact}
    return Identity(names.pop() if len(names) == 1 else None, tuple(exact or alike))


def as_started(server: McpServer, claudes: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return the line and the variables that Claude Code would give the shell prefix."""
    line = shlex.join(expanded(word, claudes) for word in server.words)
    return line, {**claudes, **{name: expanded(v, claudes) for name, v in server.env.items()}}


def variables_in(text: str) -> list[str]:
    return [found[1] for found in _VARIABLE.finditer(text)]


def _could_expand_to(written: Sequence[str], words: Sequence[str]) -> bool:
    patterns = ("*".join(map(escape, _VARIABLE.split(word)[::3])) for word in written)
    return len(written) == len(words) > 0 and all(map(fnmatchcase, words, patterns))


def _expands_to(
    server: McpServer, words: list[str], environ: Mapping[str, str], claudes: Mapping[str, str]
) -> bool:
    inherited = {name: value for name, value in environ.items() if name not in server.env}
    # Claude Code adds some variables for the server, and expands these only in a plugin's.
    views = ({**claudes, **inherited}, claudes)
    return any(
        [expanded(word, known) for word in server.words] == words
        and all(expanded(value, known) == environ.get(n) for n, value in server.env.items())
        for known in views
    )


def expanded(text: str, known: Mapping[str, str]) -> str:
    """Put the values of `known` in for each `${NAME}`, as Claude Code does."""
    return _VARIABLE.sub(lambda m: known.get(m[1], m[0] if m[2] is None else m[2]), text)


def _in_file(file: str, *, trusted: bool) -> Iterator[McpServer]:
    return _servers(table_at(read_or_empty(file), "mcpServers"), file, trusted=trusted)


def _servers(table: Mapping[str, object], file: str, *, trusted: bool) -> Iterator[McpServer]:
    for name, block in table.items():
        if not isinstance(block, dict):
            continue
        command, args = block.get("command"), block.get("args")
        if isinstance(command, str) and block.get("type", "stdio") == "stdio":
            words = (command, *map(str, args if isinstance(args, list) else ()))
            env = {key: str(value) for key, value in table_at(block, "env").items()}
            yield McpServer(name, file, trusted, words, env)
        else:
            yield McpServer(name, file, trusted)
