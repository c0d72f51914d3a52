"""What Claude Code itself runs outside the sandbox: hooks, MCP servers and the status line."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.extensions.hook_definitions import (
    OF_THE_PROJECT,
    RUN_AS_HOOKS,
    commands_in,
    read_or_empty,
)
from sandbox_core.claude.extensions.server_definitions import (
    Identity,
    as_started,
    defined,
    identify,
)
from sandbox_core.claude.extensions.server_terms import confined_by, out_of_reach, terms_for
from sandbox_core.config.rules.server_rules import EVERY, HOOKS, SERVERS
from sandbox_core.config.settings.reader import value_at
from sandbox_core.config.settings.sources import settings_files
from sandbox_core.doctor.finding import Finding
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.model import Policy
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
    "subagentStatusLine": "The subagents' status line",
    "fileSuggestion": "The file suggester",
    "apiKeyHelper": "apiKeyHelper",
}
_LOADS_CODE = re.compile(r"LD_(PRELOAD|AUDIT|LIBRARY_PATH)|DYLD_\w+|GCONV_PATH")
_BY_HAND = "Start it with `pinfold run --`, or put what it runs in denyWrite."


@dataclass(frozen=True)
class Exposure:
    """A hook or a server that runs the project's files outside the sandbox."""

    message: str
    key: str = ""  # The setting that would confine it, if one would.
    server: str = ""
    first: str = ""  # What the user has to do before that setting helps.

    def finding(self) -> Finding:
        if not self.key:
            return Finding("warn", self.message, self.first or _BY_HAND)
        value: object = {self.server: {}} if self.key == SERVERS else True
        line = json.dumps({self.key.partition(".")[2]: value}, ensure_ascii=False)[1:-1]
        fix = f'To confine it, add this to "pinfold" in your settings: {line}'
        return Finding("warn", self.message, f"{self.first} {fix}".strip())


def run_outside(place: Place, policy: Policy, environ: Mapping[str, str]) -> Iterator[Finding]:
    read = {file: read_or_empty(file) for _, file, _ in settings_files(place, Observations())}
    switches = ((file, value_at(s, "disableAllHooks")) for file, s in read.items())
    file, disabled = next((pair for pair in switches if pair[1] is not None), ("", False))
    if disabled:
        message = "disableAllHooks turns pinfold's hooks off, so the file tools are not judged."
        yield Finding("fail", message, f"Remove disableAllHooks from {file}.")
    yield from (exposure.finding() for exposure in exposures(place, policy))
    if policy.confine_hooks:
        yield Finding("ok", "The project's shell hooks are set to run in a sandbox.")
    yield from _confined_servers(place, policy, environ)


def exposures(place: Place, policy: Policy) -> Iterator[Exposure]:
    files = policy.files.for_commands()

    def message(what: str, file: str, line: str) -> str | None:
        found = _project_code(line, place, files)
        return found and f"{what} in {tilde(file, place.home)} runs {found} outside the sandbox."

    for scope, file, _ in settings_files(place, Observations()):
        settings = read_or_empty(file)
        for key, what in _SETTINGS.items():
            block = settings.get(key)
            can_be = scope in OF_THE_PROJECT and key in RUN_AS_HOOKS
            for hook in commands_in({"command": block} if isinstance(block, str) else block):
                has_args = isinstance(hook.get("args"), list)
                line = f"{hook['command']} {shlex.join(map(str, hook['args'] if has_args else ()))}"
                is_confined = can_be and policy.confine_hooks and not has_args
                if not is_confined and (text := message(what, file, line)):
                    first = "Move its `args` into `command`." if can_be and has_args else ""
                    wanted = can_be and not policy.confine_hooks
                    yield Exposure(text, HOOKS if wanted else "", first=first)
    for server in defined(place, Flags()):
        if server.words and not confined_by(Identity(server.name, (server,)), policy):
            line = f"{server.words[0]} {shlex.join(server.words[1:])}"
            if text := message(f'The MCP server "{server.name}"', server.file, line):
                yield Exposure(text, SERVERS, server.name)


def _confined_servers(
    place: Place, policy: Policy, client_environ: Mapping[str, str]
) -> Iterator[Finding]:
    servers = defined(place, Flags()) if policy.mcp_servers else []
    yield from (Finding("note", str(problem)) for problem in out_of_reach(servers, policy))
    for name, origin in policy.mcp_servers.items():
        if name not in (EVERY, *(s.name for s in servers)) and not name.startswith("plugin:"):
            message = f"{origin} names no MCP server that is defined here."
            if origin.scope in OF_THE_PROJECT:
                yield Finding("warn", message, "`claude mcp list` shows the names.")
            else:  # The server may be another project's.
                yield Finding("note", message)
    for server in (server for server in servers if server.words):
        line, environ = as_started(server, client_environ)
        identity = identify(line, environ, client_environ, servers)
        if not confined_by(identity, policy):
            continue
        terms = terms_for(identity, servers, place, policy, environ, client_environ)
        problems = [*terms.problems, *filter(None, [terms.refusal])]
        for name in filter(_LOADS_CODE.fullmatch, server.env):
            message = f'{name} in the `env` of "{server.name}" acts before its sandbox starts.'
            problems.append(Problem(message, fix="Set it in a script that starts the server."))
        for problem in problems:
            yield Finding("warn", str(replace(problem, fix="")), problem.fix or "Take it out.")
        if not problems:
            yield Finding("ok", f'The MCP server "{server.name}" is set to have its own sandbox.')


def _project_code(line: str, place: Place, files: FileRules) -> str | None:
    """Name what `line` runs that commands can change. The line itself may hold a token."""
    # `pinfold run` confines its program, and a team's guard only prints the name of install.sh.
    if re.match(r"(\S*/)?pinfold run |: pinfold guard ", line):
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
        is_code = os.path.isfile(path) or _SCRIPT.fullmatch(name)  # A command could make it.
        if _TAKES_A_PACKAGE.fullmatch(before) and name.startswith((".", "/")):
            is_code = True
        if is_code and files.write(real_path(path)).allowed:
            return f"{tilde(os.path.normpath(path), place.home)}, which commands can change,"
    runner = RUNNERS.search(line)
    if runner and files.write(join(place.root, "file")).allowed:
        return f"`{runner[0]}`, which can load the project's files,"
    return None
