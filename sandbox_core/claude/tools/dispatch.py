"""Hands each tool's call to the module that judges it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from sandbox_core.claude.admissions import Admissions, Prompts
from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.protocol import Json, ToolCall, withheld
from sandbox_core.claude.tools.file_tools import PATH_KEYS, before_file_tool, judge_path
from sandbox_core.claude.tools.glob_tool import after_glob, before_glob, folder_and_pattern
from sandbox_core.claude.tools.grep_tool import after_grep, before_grep
from sandbox_core.claude.tools.other_tools import before_other_tool
from sandbox_core.claude.tools.own_commands import Proposer
from sandbox_core.claude.tools.pinning import PinnedCalls
from sandbox_core.claude.tools.questions import denied
from sandbox_core.claude.tools.shell_tools import ShellTools
from sandbox_core.claude.tools.subfolder_skills import SubfolderSkills
from sandbox_core.claude.tools.web_tools import WebTools, url_of
from sandbox_core.fs.links import real_path
from sandbox_core.git.worktrees import is_worktree_of

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_SEARCHES = ("Grep", "Glob")


class Tools:
    """Judges one session's tool calls, before each runs and, for some tools, afterwards."""

    def __init__(
        self, session: Session, admissions: Admissions, dialogs: Dialogs, propose: Proposer
    ) -> None:
        self._dialogs = dialogs
        self._session = session
        self._admissions = admissions
        self._prompts = Prompts()
        self._shell = ShellTools(session, dialogs, admissions, self._prompts, propose)
        self.pins = PinnedCalls(session.place)
        self._web = WebTools(session, dialogs, self._prompts)
        self.skills = SubfolderSkills(session, dialogs)

    @staticmethod
    def runs_commands(call: ToolCall) -> bool:
        """Return whether a call can start a shell. A skill's inline shell passes no gate."""
        return call.tool in ("Bash", "Monitor", "Skill") and not _on_the_web(call)

    def before(self, call: ToolCall, *, builtin: bool) -> Json:
        self._admissions.lapse(call.agent)
        self.pins.before_call(call.agent)
        if _on_the_web(call):
            return self._web.before(call)
        if call.tool in ("Bash", "Monitor"):
            return self._shell.before(call, builtin=builtin)
        if call.tool in (*PATH_KEYS, *_SEARCHES):
            return self._before_file(call)
        if call.tool == "Skill":
            return self._before_skill(call)
        return before_other_tool(self._session, self._dialogs, call)

    def prompted(self, call: ToolCall) -> None:
        """Note that Claude Code is showing the user a prompt for this call."""
        self._prompts.saw(call, url_of(call) if _on_the_web(call) else call.text("command", ""))

    def after(self, call: ToolCall, response: object) -> Json:
        result = response if isinstance(response, dict) else {}
        if _on_the_web(call):
            return self._web.after(call)
        if call.tool in _SEARCHES and not self.pins.release(call):
            return withheld(call.tool, "a command changed links or folders during the search")
        if call.tool == "Grep":
            return after_grep(self._session, call)
        if call.tool == "Glob":
            return after_glob(self._session, call, {"filenames": [], **result})
        if call.tool == "EnterWorktree":
            self._enter(real_path(str(result.get("worktreePath", call.cwd))))
        return {}

    def _before_file(self, call: ToolCall) -> Json:
        """Judge a file tool's call. It keeps its pin only if it may go on to run."""
        may_run = False
        try:
            reply = self._pin_and_judge(call)
            may_run = not _is_denial(reply)
        finally:
            if not may_run:
                self.pins.release(call)
        return reply

    def _pin_and_judge(self, call: ToolCall) -> Json:
        session, home = self._session, self._session.place.home
        if call.tool == "Glob":
            path = folder_and_pattern(call, home)[0]
        elif call.tool == "Grep":
            path = call.path("path", home, default="")
        else:
            path = call.path(PATH_KEYS[call.tool], home)
        action: Literal["read", "write"] = "read" if call.tool in ("Read", *_SEARCHES) else "write"
        if decision := self.pins.pin(call, action, path, session.settings().files):
            # A rule's own refusal says more, if there is one.
            ruled = judge_path(session, action, path)
            return denied(session, decision if ruled.allowed or ruled.asks else ruled)
        if call.tool in _SEARCHES:
            return (before_grep if call.tool == "Grep" else before_glob)(
                session, self._dialogs, call
            )
        reply = before_file_tool(session, self._dialogs, call)
        if not _is_denial(reply):
            self.skills.before_file(call, path)
        return reply

    def _before_skill(self, call: ToolCall) -> Json:
        if decision := self.skills.refusal(call.text("skill", ""), call.transcript):
            return denied(self._session, decision)
        self._admissions.expect_inline_shell(call)
        return {}

    def _enter(self, folder: str) -> None:
        """Open a worktree that the session has moved to, if it really is this repository's."""
        place = self._session.place
        if folder not in (place.root, place.main_root) and is_worktree_of(folder, place):
            self._session.additions.add_directory(folder)


def _is_denial(reply: Json) -> bool:
    return bool(reply.get("hookSpecificOutput", {}).get("permissionDecision") == "deny")


def _on_the_web(call: ToolCall) -> bool:
    return call.tool == "WebFetch" or (call.tool == "Monitor" and call.input.get("ws") is not None)
