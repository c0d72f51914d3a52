"""Hooks and MCP servers that were to be confined, and that Claude Code starts without the entry."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.extensions import server_definitions, server_terms
from sandbox_core.claude.extensions.server_definitions import Identity
from sandbox_core.policy.decision import PinfoldError, Problem, printable

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_MARK = "confines-servers"  # hooks/entry looks for this file, in case the settings break later.
_HOOKS = (
    "nothing ran: the project's hooks would not be confined, since CLAUDE_CODE_SHELL_PREFIX is not"
    " pinfold's entry.\n  Try again in a few seconds. If this stays, the user must run `pinfold"
    " enable` and restart Claude Code."
)


class UnconfinedStarts:
    """Refuses tool calls if a hook or a server may be running unconfined.

    What has started cannot be called back. But with no tool, the model cannot steer it.
    """

    def __init__(self, session: Session, flags: Flags) -> None:
        self._session, self._flags = session, flags
        self._record = session.folder / "early-servers"  # The file outlasts this supervisor.
        self._early = self._record.read_text() if self._record.exists() else ""
        self.problems: tuple[Problem, ...] = (Problem(self._early),) if self._early else ()

    def at_start(self, in_effect: bool) -> None:
        """Note any server that has missed the entry. `in_effect` is whether that is the prefix."""
        settings = self._session.settings()
        if self._early or not settings.mcp_servers:
            return
        (self._session.folder / _MARK).touch()
        servers = server_definitions.defined(self._session.place, self._flags)
        self.problems = tuple(server_terms.out_of_reach(servers, settings))
        local = (Identity(server.name, (server,)) for server in servers if server.words)
        names = [f'"{one.name}"' for one in local if server_terms.confined_by(one, settings)]
        if names and not in_effect:
            self._early = printable(
                "Restart Claude Code: it had no shell prefix of pinfold's when it started its MCP"
                f" servers, so {', '.join(dict.fromkeys(names))} may be running unconfined."
                " Until then, no tool runs."
            )
            self._record.write_text(self._early)
            self.problems = (Problem(self._early),)

    def before_a_tool(self, in_effect: bool) -> None:
        if self._early:
            raise PinfoldError(f"nothing ran. Tell the user: {self._early}")
        if not in_effect and self._session.settings().confine_hooks:
            raise PinfoldError(_HOOKS)
