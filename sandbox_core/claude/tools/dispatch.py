"""Hands each tool's call to the module that judges it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandbox_core.claude.admissions import Admissions, Prompts
from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.protocol import Call, Json
from sandbox_core.claude.tools.file_tools import PATH_KEYS, before_file_tool, refusal
from sandbox_core.claude.tools.glob_tool import after_glob, before_glob
from sandbox_core.claude.tools.grep_tool import after_grep, before_grep
from sandbox_core.claude.tools.other_tools import before_other_tool
from sandbox_core.claude.tools.own_commands import Proposer
from sandbox_core.claude.tools.shell_tools import ShellTools
from sandbox_core.claude.tools.subfolder_skills import SubfolderSkills
from sandbox_core.claude.tools.web_tools import WebTools, url_of
from sandbox_core.fs.links import real_path
from sandbox_core.host.worktrees import is_worktree_of

if TYPE_CHECKING:
    from sandbox_core.session.session import Session


class Tools:
    """Judges one session's tool calls, before each runs and, for some tools, afterwards."""

    def __init__(
        self, session: Session, admissions: Admissions, dialogs: Dialogs, propose: Proposer
    ) -> None:
        self._dialogs = dialogs
        self._session = session
        self._admissions = admissions
        self._prompts = Prompts()
        self._shell = ShellTools(session, admissions, self._prompts, propose)
        self._web = WebTools(session, self._prompts)
        self.skills = SubfolderSkills(session, dialogs)

    @staticmethod
    def runs_commands(call: Call) -> bool:
        """Return whether a call can start a shell. A skill's inline shell passes no gate."""
        return call.tool in ("Bash", "Monitor", "Skill") and not _on_the_web(call)

    def before(self, call: Call, *, builtin: bool) -> Json:
        self._admissions.lapse(call.agent)
        if _on_the_web(call):
            return self._web.before(call)
        if call.tool in ("Bash", "Monitor"):
            return self._shell.before(call, builtin=builtin)
        if call.tool in PATH_KEYS:
            return self._before_file(call)
        if call.tool == "Skill":
            return self._before_skill(call)
        judge = {"Grep": before_grep, "Glob": before_glob}.get(call.tool, before_other_tool)
        return judge(self._session, call)

    def prompted(self, call: Call) -> None:
        """Note that Claude Code is showing the user a prompt for this call."""
        self._prompts.saw(call, url_of(call) if _on_the_web(call) else call.text("command", ""))

    def after(self, call: Call, response: object) -> Json:
        result = response if isinstance(response, dict) else {}
        if _on_the_web(call):
            return self._web.after(call)
        if call.tool == "Grep":
            return after_grep(self._session, call)
        if call.tool == "Glob":
            return after_glob(self._session, call, {"filenames": [], **result})
        if call.tool == "EnterWorktree":
            self._enter(real_path(str(result.get("worktreePath", call.cwd))))
        return {}

    def _before_file(self, call: Call) -> Json:
        reply = before_file_tool(self._session, self._dialogs, call)
        if reply.get("hookSpecificOutput", {}).get("permissionDecision") != "deny":
            self.skills.before_file(call, call.path(PATH_KEYS[call.tool], self._session.place.home))
        return reply

    def _before_skill(self, call: Call) -> Json:
        if decision := self.skills.refusal(call.text("skill", ""), call.transcript):
            return refusal(self._session, decision)
        self._admissions.expect_inline_shell(call)
        return {}

    def _enter(self, folder: str) -> None:
        """Open a worktree that the session has moved to, if it really is this repository's."""
        place = self._session.place
        if folder not in (place.root, place.main_root) and is_worktree_of(folder, place):
            self._session.additions.add_directory(folder)


def _on_the_web(call: Call) -> bool:
    return call.tool == "WebFetch" or (call.tool == "Monitor" and call.input.get("ws") is not None)
