"""Answers each of Claude Code's hook events, and tells the entry what was admitted."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from sandbox_core import log
from sandbox_core.claude import wire
from sandbox_core.claude.admissions import Admission, Admissions
from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.gate import config_change
from sandbox_core.claude.gate.briefing import briefing
from sandbox_core.claude.gate.builtin_sandbox import BuiltinSandbox
from sandbox_core.claude.gate.switch import Switch
from sandbox_core.claude.gate.upkeep import Upkeep
from sandbox_core.claude.protocol import (
    GRANT,
    STATUS,
    Call,
    Json,
    block,
    failure,
    telling_model,
    telling_user,
)
from sandbox_core.claude.tools import grant_requests, held_commands, own_commands
from sandbox_core.claude.tools.dispatch import Tools
from sandbox_core.fs.links import real_path
from sandbox_core.host import client_version
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session

_MAX_PROBLEMS_SHOWN = 5
_NOT_IN_EFFECT = (
    "nothing ran: commands would not be confined, since CLAUDE_CODE_SHELL_PREFIX is not pinfold's "
    "entry.\n  Try again in a few seconds. If this stays, the user must run `pinfold enable` and "
    "restart Claude Code, without a --settings or --setting-sources that overrides the local file."
)


@dataclass(frozen=True)
class HookContext:
    """The hook's own CLAUDE_CODE_SHELL_PREFIX and PINFOLD."""

    prefix: str
    switch: str


class Gate:
    """Thread-safe. `in_background` runs a function on another thread."""

    def __init__(
        self,
        session: Session,
        flags: Flags,
        claude_version: client_version.Version | None,
        in_background: Callable[[Callable[[], None]], object],
    ) -> None:
        self._session, self._flags, self._in_background = session, flags, in_background
        self._switch = Switch(session)
        self._upkeep = Upkeep(session, flags.builtin)
        self._builtin = BuiltinSandbox(session, self._upkeep, flags.builtin)
        self._too_old = client_version.too_old(claude_version)
        self._admissions = Admissions()
        self._tools = Tools(session, self._admissions)
        self._told: set[str] = set()
        self._lock = threading.Lock()
        for directory in flags.directories:
            session.add_directory(directory)

    def answer(self, event: Json, hook: HookContext) -> Json:
        name = str(event["hook_event_name"])
        if name in (GRANT, STATUS):
            return self._from_the_terminal(name, event)
        self._switch.value = hook.switch
        try:
            if name == "PermissionRequest":  # any decision here would answer for the user
                self._tools.prompted(Call.of(event))
                return {}
            with self._session.one_reading() if name == "PreToolUse" else nullcontext():
                if not self._switch.is_on():
                    return self._with_news({}, self._switch.notices() if self._opted_in() else [])
                reply = self._dispatch(name, event, hook)
                if name == "ConfigChange":  # Claude Code shows nothing of this reply
                    return reply
                reply = telling_user(reply, self._builtin.take_notices())
                news = (*self._switch.notices(), *self._session.notices.copy())
                return self._with_news(reply, [*news, *self._problems()])
        except (PinfoldError, OSError) as error:
            log.refusal("a hook's event", error)
            return failure(name, str(event.get("tool_name")), self._session.describe(error))

    def admit(self, command: str) -> Admission:
        admission = self._admissions.take(command)
        return admission if self._switch.is_on() else Admission("outside", untouched=True)

    def admit_unless_outside(self, command: str) -> Admission | None:
        """For an entry that cannot run a command itself. None leaves the admission in place."""
        return self._admissions.take_unless_outside(command) if self._switch.is_on() else None

    def report(self, admission: Admission, cwd: str) -> tuple[int, str]:
        if admission.kind == "held":
            return held_commands.carry_out(self._session, admission.arguments, admission.marks, cwd)
        return own_commands.report(self._session, admission.arguments, cwd)

    def carry_out(self, admission: Admission) -> str:
        """The user has said yes to its grants."""
        lines = [grant_requests.apply(self._session, g, admission.save) for g in admission.grants]
        # A mirrored deny rule would go on refusing what has just been opened.
        if self._upkeep.sync() and any(grant.kind != "host" for grant in admission.grants):
            self._upkeep.await_reload()
        return "\n".join(lines) or "pinfold: that is allowed already."

    def close(self) -> None:
        self._upkeep.close()

    def _dispatch(self, name: str, event: Json, hook: HookContext) -> Json:
        in_effect = config_change.is_entry(hook.prefix, self._session.place)
        if name == "SessionStart":
            return self._start(in_effect)
        if name == "ConfigChange":
            return self._change(event, in_effect)
        if name == "DirectoryAdded":
            self._session.add_directory(real_path(str(event.get("directory"))))
            return {}
        if name == "PostToolUse":
            return self._tools.after(Call.of(event), event.get("tool_response"))
        if self._too_old:
            raise PinfoldError(f"refused {event.get('tool_name')}: {self._too_old}")
        call = Call.of(event)
        if Tools.runs_commands(call) and not in_effect:
            self._upkeep.wire()
            raise PinfoldError(_NOT_IN_EFFECT)
        if self._builtin.settle():
            self._upkeep.await_reload()
        return self._tools.before(call, builtin=self._builtin.forced() is not None)

    def _start(self, in_effect: bool) -> Json:
        session = self._session
        self._admissions.lapse()
        builtin = self._builtin.forced() is not None
        if not (builtin or self._too_old):
            self._in_background(self._warm_up)
        unsettled, wired = self._builtin.settle(), self._upkeep.wire()
        synced = self._upkeep.sync()
        if self._too_old:
            return telling_user({}, [f"{self._too_old} Until then, tool calls are refused."])
        if unsettled or (wired and not in_effect) or (synced and builtin):
            self._upkeep.await_reload()
        text = briefing(session.place, session.settings(), builtin=builtin)
        return telling_model({}, "SessionStart", text)

    def _change(self, event: Json, in_effect: bool) -> Json:
        source, file = event.get("source"), event.get("file_path")
        if source == "skills":
            return {}
        if source == "policy_settings":  # Claude Code lets no hook refuse it
            self._builtin.settle()
            return {}
        reason = config_change.objection(self._session.place, str(file), in_effect)
        if source == "local_settings":
            self._upkeep.saw_reload()
        elif not (reason or in_effect):
            self._upkeep.wire()
        if reason:
            return block(reason)
        self._builtin.settle()  # Claude Code reads the files once its hooks have answered
        return {}

    def _from_the_terminal(self, name: str, event: Json) -> Json:
        session = self._session
        if name == GRANT:
            grant = grant_requests.parse_grant(
                str(event.get("kind")), str(event.get("target")), "/"
            )
            grant_requests.apply(session, grant, save=False)
            self._upkeep.sync()
        builtin = self._builtin.forced()
        return {
            "grants": [(grant.kind, grant.target) for grant in session.additions.grants],
            "directories": session.additions.directories,
            "skipped": self._switch.skipped,
            "builtin": builtin and str(builtin),
        }

    def _warm_up(self) -> None:
        with logged(PinfoldError):  # the first command says what is wrong
            self._session.ready()

    def _opted_in(self) -> bool:
        return self._switch.value != "" and self._session.settings().enabled

    def _problems(self) -> list[str]:
        problems = (*self._session.problems(), *self._flags.problems, *self._upkeep.problems)
        return [f"pinfold: {problem}" for problem in problems]

    def _with_news(self, reply: Json, lines: list[str]) -> Json:
        """Each line reaches the user once."""
        with self._lock:
            news = [line for line in lines if line not in self._told]
            self._told = set(lines)
        if (more := len(news) - _MAX_PROBLEMS_SHOWN) > 0:
            news[_MAX_PROBLEMS_SHOWN:] = [f"pinfold: `pinfold status` shows {more} more."]
        return telling_user(reply, news)


def answer(gate: Gate, fields: list[bytes]) -> bytes:
    """`fields` are the hook's prefix, its PINFOLD and its event. The reply is one line."""
    try:
        prefix, switch, text = fields
        event = json.loads(text.decode(errors="replace"))
        event["hook_event_name"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise wire.BadMessage("the hook's input is not an event of Claude Code") from None
    hook = HookContext(os.fsdecode(prefix), os.fsdecode(switch))
    return json.dumps(gate.answer(event, hook)).encode()
