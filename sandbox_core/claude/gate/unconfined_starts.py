"""Hooks and MCP servers that were to be confined, and that Claude Code starts without the entry."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.extensions import exec_form, placement, server_definitions, server_terms
from sandbox_core.claude.extensions.hook_definitions import shell_hooks
from sandbox_core.claude.extensions.server_definitions import Identity, McpServer
from sandbox_core.claude.gate.extension_questions import ExtensionQuestions, Need
from sandbox_core.policy.decision import PinfoldError, Problem, printable
from sandbox_core.policy.model import Policy

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_HOOKS = (
    "nothing ran: the project's hooks would not be confined, since CLAUDE_CODE_SHELL_PREFIX is not"
    " pinfold's entry.\n  Try again in a few seconds. If this stays, the user must run `pinfold"
    " enable` and restart Claude Code."
)


class UnconfinedStarts:
    """Refuses tool calls if a hook or a server may be running unconfined.

    What has started cannot be called back. But with no tool, the model cannot steer it.
    """

    def __init__(self, session: Session, flags: Flags, questions: ExtensionQuestions) -> None:
        self._session, self._flags, self._questions = session, flags, questions
        self._checked: Policy | None = None  # Under this policy, no hook in exec form is open.
        self._record = session.folder / "early-servers"  # The file outlasts this supervisor.
        self._early = self._record.read_text() if self._record.exists() else ""
        self.problems: tuple[Problem, ...] = (Problem(self._early),) if self._early else ()

    def at_start(self, in_effect: bool) -> None:
        """Note any server that has missed the entry. `in_effect` is whether that is the prefix."""
        settings = self._session.settings()
        if self._early or (in_effect and not settings.extensions.servers):
            return
        servers = server_definitions.defined(self._session.place, self._flags)
        self.problems = tuple(server_terms.out_of_reach(servers, settings))
        missed = () if in_effect else filter(self._needs_the_entry, servers)
        if names := [f'"{server.name}"' for server in missed]:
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
        session, settings = self._session, self._session.settings()
        if not in_effect and any(map(self._is_confined, shell_hooks(session.place))):
            raise PinfoldError(_HOOKS)
        if settings is self._checked:
            return
        for hook in exec_form.open_hooks(session.place, self._flags, settings, session.environ):
            if not self._questions.allows(Need("outside", hook.line), f"It is in {hook.file}."):
                lines = (f"nothing ran. Tell the user: {hook}", f"  {exec_form.FIX}")
                raise PinfoldError("\n".join(map(printable, lines)))
        self._checked = settings

    def settings_changed(self) -> None:
        self._checked = None

    def _is_confined(self, line: str) -> bool:
        place, environ = self._session.place, self._session.environ
        where = placement.of_hook(line, environ, place.start, place, self._session.settings())
        return bool(where.confined_since)

    def _needs_the_entry(self, server: McpServer) -> bool:
        session, identity = self._session, Identity(server.name, (server,))
        line, environ = server_definitions.as_started(server, session.environ)
        place, settings = session.place, session.settings()
        where = placement.of_server(line, environ, place.start, identity, place, settings)
        return bool(server.words and where.confined_since)
