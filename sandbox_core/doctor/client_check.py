"""Whether Claude Code is new enough, and really runs the plugin's hooks."""

from __future__ import annotations

import os
from collections.abc import Iterator

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.dialog import answering_hooks
from sandbox_core.doctor.finding import Finding
from sandbox_core.host import client_version
from sandbox_core.host.place import Place
from sandbox_core.policy.patterns import tilde
from sandbox_core.setup import plugin


def claude_code(place: Place, enabled: bool) -> Iterator[Finding]:
    claude = plugin.find_claude(place)
    if claude is None:
        message = "Claude Code was not found, so its version and its hooks are not checked."
        yield Finding("warn", message, "Put `claude` on PATH.")
        return
    version = plugin.version(claude, place)
    if version is None or version < client_version.OLDEST:
        said = f"is {client_version.dotted(version)}" if version else "does not tell its version"
        oldest = client_version.dotted(client_version.OLDEST)
        message = f"{claude} {said}. Before {oldest}, tool calls are refused."
        yield Finding("fail", message, "Run: claude update")
        return
    yield Finding("ok", f"Claude Code {client_version.dotted(version)} is {claude}.")
    # A session that runs doctor may have the plugin by --plugin-dir, which leaves no record.
    needed = enabled and "CLAUDE_PLUGIN_ROOT" not in os.environ
    if not (needed or plugin.registered(place.config_dir)):
        return
    yield from _dialogs(place)
    if plugin.hooks_run(claude, place):
        yield Finding("ok", "Claude Code was started, and ran pinfold's hook.")
    else:
        message = "Claude Code was started, and ran no hook of pinfold's, so no tool is judged."
        fix = "Run `pinfold install`. If this stays, `claude plugin list` shows what did not load."
        yield Finding("fail", message, plugin.obstacle(place) or fix)


def _dialogs(place: Place) -> Iterator[Finding]:
    events, server = answering_hooks.DIALOG_EVENTS, answering_hooks.SERVER
    if file := answering_hooks.find(place, Flags(), events, server):
        yield Finding(
            "note",
            f"pinfold opens no dialog, since a hook in {tilde(file, place.home)} could answer it.",
            "Give that hook a matcher that lists its own MCP servers by name.",
        )
