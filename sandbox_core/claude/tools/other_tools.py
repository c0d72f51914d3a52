"""The built-in tools that have no module of their own, judged by what their input names.

Tools that touch no file and run no command never get here: hooks/hooks.json leaves them out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal
from urllib.parse import unquote, urlsplit

from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.protocol import Json, ToolCall
from sandbox_core.claude.tools.file_tools import judge_path, masked, unless_agreed
from sandbox_core.claude.tools.questions import denied
from sandbox_core.claude.tools.web_tools import addresses_of, judge_fetch, judge_host
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.hosts import url_target
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.explain.fixes import with_narrowest_fix

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

MAX_NAMED = 1000
# All that these do by themselves is read the file under this key.
_READERS = {"LSP": "filePath", "Workflow": "scriptPath"}
# Each is matched against a key in snake case.
_PATH_KEY = re.compile(
    r"(.*_)?((path|filepath|file|file_?name|dir|folder)s?|directory|directories)"
    r"|cwd|dest|destination|workdir"
)
_COMMAND_KEY = re.compile(
    r"(.*_)?(command|cmd|cmdline|script|shell|argv|exec|executable|program)s?(_.*)?"
    r"|(source_)?code"
)
_URL_KEY = re.compile(r"(.*_)?(url|uri|endpoint)s?")
_ABSOLUTE = re.compile(r"(/|~/|\.\./|file://)\S*")
_RULE = Origin(Scope.DEFAULT, "tools that pinfold cannot confine")


def before_other_tool(session: Session, dialogs: Dialogs, call: ToolCall) -> Json:
    """Refuse a call that names a command, or a path or a host that is shut to commands."""
    if key := _READERS.get(call.tool):
        if not (name := call.text(key, "")):
            return {}
        decision = _on_path(session, call, "read", name)
        path = call.path(key, session.place.home)
        return {} if decision.allowed else unless_agreed(session, dialogs, call, decision, path)
    policy = session.settings()
    listed = any(entry.value == call.tool for entry in policy.allowed_tools)
    for count, (kind, key, text) in enumerate(_named(call.input)):
        if count == MAX_NAMED:
            raise PinfoldError(f"refused {call.tool}: it names over {MAX_NAMED} paths and hosts.")
        if kind == "command" and not (listed and policy.allow_unsandboxed):
            return denied(session, _on_command(policy, call.tool, key))
        if listed:
            continue
        if kind == "url":
            decision = _on_url(policy, call, text)
        else:
            decision = _on_path(session, call, "write", text)
        if not decision.allowed:
            why = f"pinfold does not know {call.tool}, so it judges each path as written."
            fixes = (*decision.fixes, *[why] * (kind == "path"), _listing(call.tool))
            return denied(session, replace(decision, fixes=fixes))
    return {}


def _named(tool_input: Json) -> Iterator[tuple[Literal["command", "path", "url"], str, str]]:
    """Yield each text at any depth that is a command, a path or a URL, with its key."""
    pending: list[tuple[str, object]] = list(tool_input.items())
    while pending:
        key, value = pending.pop()
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", key).lower()
        if not value or not isinstance(value, str | list | dict):
            continue
        if _COMMAND_KEY.fullmatch(name) and not _PATH_KEY.fullmatch(name):
            yield "command", key, ""
        elif isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((key, item) for item in value)
        elif _PATH_KEY.fullmatch(name) or _ABSOLUTE.fullmatch(value):
            yield "path", key, _without_scheme(value)
        elif _URL_KEY.fullmatch(name) and re.match(r"(http|ws)s?://", value, re.IGNORECASE):
            yield "url", key, value


def _without_scheme(path: str) -> str:
    return unquote(urlsplit(path).path) if path.startswith("file://") else path


def _on_command(policy: Policy, tool: str, key: str) -> Decision:
    reason = f"its `{key}` would run outside the sandbox"
    instead = "Run it with Bash, which is confined."
    if policy.allow_unsandboxed:
        return Decision(False, "use", tool, reason, _RULE, (instead, _listing(tool)))
    lock = policy.origins.get("sandbox.allowUnsandboxedCommands")
    return Decision(False, "use", tool, reason, lock or _RULE, (instead,))


def _on_path(
    session: Session, call: ToolCall, action: Literal["read", "write"], name: str
) -> Decision:
    home = session.place.home
    path = replace(call, input={"path": name}).path("path", home)
    if session.stand_in(path):
        return masked(action, tilde(path, home))
    return with_narrowest_fix(session.look(), judge_path(session, action, path), path)


def _on_url(policy: Policy, call: ToolCall, url: str) -> Decision:
    try:
        host, port = url_target(url)
    except ValueError as error:
        raise PinfoldError(f"refused {call.tool}: cannot tell its host: {error}.") from None
    decision = judge_host(policy.network, host, port, addresses_of)
    request = judge_fetch(policy.network, "", url) if decision.allowed else None
    return replace(request, asks=False) if request else decision


def _listing(tool: str) -> str:
    return f'To leave it unchecked, the user can add "{tool}" to pinfold.allowTools.'
