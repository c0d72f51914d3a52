"""What Claude Code itself runs outside the sandbox: hooks, MCP servers and the status line."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from sandbox_core.cli.checks.finding import Finding
from sandbox_core.config.settings.reader import Settings, SettingsError, read_settings, value_at
from sandbox_core.config.settings.sources import settings_files
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import Place
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import join, tilde

# Each of these finds what to run in the folder where it starts.
RUNNERS = re.compile(
    r"\b(make|just|pytest|tox|npx|bunx|pre-commit|(npm|pnpm|yarn|bun|uv|poetry|cargo|go) "
    r"(run|test|start|exec|build)|python[\d.]* -m)(?![\w./-])"
)
_PROJECT_VARIABLE = re.compile(r"\$\{CLAUDE_PROJECT_DIR[^}]*\}|\$CLAUDE_PROJECT_DIR|\$\{?PWD\}?")
_SCRIPT = re.compile(r"[\w./][^*\s:=]*\.(sh|bash|py|[cm]?js|ts|rb|pl|php|jar)")
# A folder that follows one of these is a package to run.
_TAKES_A_PACKAGE = re.compile(r"--(from|spec|with|with-editable|directory|project|prefix)|node|uvx")
_SETTINGS = {
    "hooks": "A hook",
    "statusLine": "The status line",
    "fileSuggestion": "The file suggester",
    "apiKeyHelper": "apiKeyHelper",
}


def run_outside(place: Place, files: FileRules) -> Iterator[Finding]:
    read = {file: _read(file) for _, file, _ in settings_files(place, Observations())}
    switches = ((file, value_at(s, "disableAllHooks")) for file, s in read.items())
    file, disabled = next((pair for pair in switches if pair[1] is not None), ("", False))
    if disabled:
        message = "disableAllHooks turns pinfold's hooks off, so the file tools are not judged."
        yield Finding("fail", message, f"Remove disableAllHooks from {file}.")
    blocks = [(what, f, s.get(key)) for f, s in read.items() for key, what in _SETTINGS.items()]
    for what, file, block in (*blocks, *_servers(place)):
        for line in _commands(block if not isinstance(block, str) else {"command": block}):
            if found := _project_code(line, place, files):
                yield Finding(
                    "warn",
                    f"{what} in {tilde(file, place.home)} runs {found} outside the sandbox.",
                    "Start it with `pinfold run --`, or put what it runs in denyWrite.",
                )


def _read(file: str) -> Settings:
    try:
        return read_settings(file)
    except SettingsError:  # Claude Code runs nothing from a file that it cannot read
        return {}


def _servers(place: Place) -> Iterator[tuple[str, str, object]]:
    shared = join(place.root, ".mcp.json")
    own = join(os.environ.get("CLAUDE_CONFIG_DIR") or place.home, ".claude.json")
    state = _read(own)
    projects = state.get("projects")
    here = projects.get(place.root) if isinstance(projects, dict) else None
    for file, holder in ((shared, _read(shared)), (own, state), (own, here)):
        servers = holder.get("mcpServers") if isinstance(holder, dict) else None
        for name, server in servers.items() if isinstance(servers, dict) else ():
            yield f'The MCP server "{name}"', file, server


def _commands(block: Any) -> Iterator[str]:
    """Every `command` in it, at any depth, with its `args`."""
    if isinstance(block, dict) and isinstance(block.get("command"), str):
        args = block.get("args")
        yield f"{block['command']} {shlex.join(map(str, args if isinstance(args, list) else ()))}"
    elif isinstance(block, dict | list):
        for item in block.values() if isinstance(block, dict) else block:
            yield from _commands(item)


def _project_code(line: str, place: Place, files: FileRules) -> str | None:
    """Never the line itself, which may hold a token."""
    if re.match(r"(\S*/)?pinfold run |: pinfold guard ", line):  # the guard only names install.sh
        return None
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    pieces = re.split(r"[\s=]+", " ".join(words))
    for before, word in dict.fromkeys((*pairwise(["", *words]), *pairwise(["", *pieces]))):
        name = _PROJECT_VARIABLE.sub(lambda _: place.root, word.strip("\"';&|()"))
        name = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: place.home, name)
        path = os.path.join(place.root, name)
        is_code = os.path.isfile(path) or _SCRIPT.fullmatch(name)  # a command could make it
        if _TAKES_A_PACKAGE.fullmatch(before) and name.startswith((".", "/")):
            is_code = True
        if is_code and files.write(real_path(path)).allowed:
            return f"{tilde(os.path.normpath(path), place.home)}, which commands can change,"
    runner = RUNNERS.search(line)
    if runner and files.write(join(place.root, "file")).allowed:
        return f"`{runner[0]}`, which can load the project's files,"
    return None
