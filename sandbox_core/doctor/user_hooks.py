"""Where each hook and MCP server runs, and which of them run the project's code outside."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.extensions import exec_form, placement
from sandbox_core.claude.extensions.hook_definitions import (
    OF_THE_PROJECT,
    RUN_AS_HOOKS,
    commands_in,
    is_pinfolds,
    read_or_empty,
)
from sandbox_core.claude.extensions.server_definitions import as_started, defined, identify
from sandbox_core.claude.extensions.server_terms import out_of_reach, terms_for
from sandbox_core.config.rules.server_rules import EXCLUDED_HOOKS, EXCLUDED_SERVERS, HOOKS
from sandbox_core.config.settings.reader import Settings, value_at
from sandbox_core.config.settings.sources import settings_files
from sandbox_core.doctor.finding import Finding
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.extensions import EVERY
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import tilde

_SETTINGS = {
    "hooks": "A hook",
    "statusLine": "The status line",
    "subagentStatusLine": "The subagents' status line",
    "fileSuggestion": "The file suggester",
    "apiKeyHelper": "apiKeyHelper",
}
_LOADS_CODE = re.compile(r"LD_(PRELOAD|AUDIT|LIBRARY_PATH)|DYLD_\w+|GCONV_PATH")
_BY_HAND = "Start it with `pinfold run --`, or put what it runs in denyWrite."


def run_outside(place: Place, policy: Policy, environ: Mapping[str, str]) -> Iterator[Finding]:
    read = {file: read_or_empty(file) for _, file, _ in settings_files(place, Observations())}
    switches = ((file, value_at(s, "disableAllHooks")) for file, s in read.items())
    file, disabled = next((pair for pair in switches if pair[1] is not None), ("", False))
    if disabled:
        message = "disableAllHooks turns pinfold's hooks off, so the file tools are not judged."
        yield Finding("fail", message, f"Remove disableAllHooks from {file}.")
    environ = {**environ, "CLAUDE_PROJECT_DIR": place.start}
    if policy.extensions.confine_hooks:
        yield Finding(
            "ok", "The project's hooks, and any that run its code, are set to be confined."
        )
    for file, settings in read.items():
        yield from _hooks(tilde(file, place.home), settings, place, policy, environ)
    for hook in exec_form.open_hooks(place, Flags(), policy, environ):
        yield Finding("warn", f"{hook} No tool runs until you allow that.", exec_form.FIX)
    yield from _servers(place, policy, environ)


def _hooks(
    file: str, settings: Settings, place: Place, policy: Policy, environ: Mapping[str, str]
) -> Iterator[Finding]:
    """Yield what there is to say about one file's hooks. A hook's line may hold a token."""
    for key, what in _SETTINGS.items():
        block = settings.get(key)
        for hook in commands_in({"command": block} if isinstance(block, str) else block):
            arguments = hook["args"] if isinstance(hook.get("args"), list) else None
            line = " ".join(map(str, (hook["command"], *(arguments or ()))))
            if is_pinfolds(line, "", place):
                continue
            found = placement.by_its_code(line, environ, place.start, place, policy).facts
            if key in RUN_AS_HOOKS and policy.extensions.confines_hook(line):
                placed = placement.of_hook(line, environ, place.start, place, policy)
                if arguments is None and placed.environ and (program := placed.facts.loader):
                    message = f"{what} in {file} starts in an empty folder, since `{program}`"
                    yield Finding("note", f"{message} may load code from the project's.")
            elif code := found.project_code:
                setting = EXCLUDED_HOOKS if policy.extensions.confine_hooks else HOOKS
                fix = f"To confine it, change {setting}." if key in RUN_AS_HOOKS else _BY_HAND
                yield Finding("warn", f"{what} in {file} runs {code}, outside the sandbox.", fix)


def _servers(place: Place, policy: Policy, client_environ: Mapping[str, str]) -> Iterator[Finding]:
    servers = defined(place, Flags())
    yield from (Finding("note", str(problem)) for problem in out_of_reach(servers, policy))
    for name, origin in policy.extensions.servers.items():
        if name not in (EVERY, *(s.name for s in servers)) and not name.startswith("plugin:"):
            message = f"{origin} names no MCP server that is defined here."
            if origin.scope in OF_THE_PROJECT:
                yield Finding("warn", message, "`claude mcp list` shows the names.")
            else:  # The server may be another project's.
                yield Finding("note", message)
    for server in (server for server in servers if server.words):
        line, environ = as_started(server, client_environ)
        identity = identify(line, environ, client_environ, servers)
        what = f'The MCP server "{server.name}"'
        where = placement.of_server(line, environ, place.start, identity, place, policy)
        if not where.confined_since:
            found = placement.by_its_code(line, environ, place.start, place, policy, is_server=True)
            if code := found.facts.project_code:
                fix = f"To confine it, change {EXCLUDED_SERVERS}."
                yield Finding("warn", f"{what} runs {code}, outside the sandbox.", fix)
            continue
        terms = terms_for(identity, servers, place, policy, environ, client_environ)
        problems = [*terms.problems, *filter(None, [terms.refusal])]
        for name in filter(_LOADS_CODE.fullmatch, server.env):
            message = f'{name} in the `env` of "{server.name}" acts before its sandbox starts.'
            problems.append(Problem(message, fix="Set it in a script that starts the server."))
        for problem in problems:
            yield Finding("warn", str(replace(problem, fix="")), problem.fix or "Take it out.")
        if not problems:
            yield Finding("ok", f"{what} has its own sandbox, since {where.confined_since}.")
