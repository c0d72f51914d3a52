"""Carrying out a hook that has reached the entry: in a sandbox, or outside as it is placed.

Hooks have a sandbox apart from the commands', with the same policy and grants. So no command can
signal or trace a guard, a held edit does not change one, and no hook uses up a command's notes.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from string import Template

from sandbox_core.claude.entry.commands import ScriptRequest, hand_back, pass_signals
from sandbox_core.claude.entry.hook_output import HookOutput
from sandbox_core.claude.entry.script import shell_argv
from sandbox_core.claude.entry.socket_caller import EntryCaller
from sandbox_core.claude.extensions import placement
from sandbox_core.claude.extensions.hook_definitions import is_status_line
from sandbox_core.claude.extensions.placement import Placement
from sandbox_core.claude.extensions.server_terms import lacking
from sandbox_core.claude.gate.extension_questions import Need
from sandbox_core.claude.gate.hook_events import Gate
from sandbox_core.config.rules.server_rules import EXCLUDED_HOOKS, for_hooks
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.confine.backend import Unavailable
from sandbox_core.fs import nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.log import logged
from sandbox_core.memo import Memo
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, join
from sandbox_core.report.explain.account import explain
from sandbox_core.report.mailbox import Topic
from sandbox_core.report.outcome import Outcome
from sandbox_core.session.session import Session

_MAX_NAMED = 80
_ENV_FILE = "CLAUDE_ENV_FILE"
_MAX_ENV_FILE = 1 << 20
_NOT_RUN = (126, 127)
# The hook's own status may be one of _NOT_RUN too, so a file tells whether it got this far.
_STARTER = ': >"$0" || exit 126; exec "$@"'


class HookRunner:
    """Runs a session's hooks. `in_background` runs a function on another thread."""

    def __init__(
        self, session: Session, gate: Gate, in_background: Callable[[Callable[[], None]], object]
    ) -> None:
        self._session, self._gate, self._in_background = session, gate, in_background
        self._lock = threading.Lock()
        self._own: Session | None = None
        self._memo = Memo()
        self._scripts: frozenset[str] = frozenset()  # The user's confined hooks run these.
        # This has the hidden variables that each hook has named when it failed.
        self._missed: dict[str, list[str]] = {}

    def leaves_alone(self, line: str, plugin: str) -> bool:
        """Return whether the entry may run the hook as it came, and so needs no relay."""
        session = self._session
        with logged(PinfoldError, OSError):  # The relay will say what is wrong.
            return not self._gate.is_on() or placement.leaves_alone(
                line, plugin, session.place, session.settings()
            )
        return False

    def run(self, call: ScriptRequest, channel: EntryCaller) -> None:
        place, argv = self._session.place, shell_argv("/bin/sh", call.text, call.environ)
        where = self._place(call)
        if where.confined_since and self._has_a_sandbox():
            status = self._confined(argv, call, channel, where)
            channel.release_fds()
            channel.send("exit", str(status))
        else:
            hand_back(
                channel,
                "exec",
                *placement.outside_start(where, argv, call.environ, call.cwd, place),
            )

    def close(self) -> None:
        if self._own:
            self._own.close()

    def _place(self, call: ScriptRequest) -> Placement:
        hook = (call.text, call.environ, call.cwd, self._session.place)
        try:
            is_on = self._gate.is_on()
            return placement.of_hook(*hook, self._session.settings()) if is_on else Placement()
        except SettingsError:  # A hook that needs no sandbox need not wait for the file's repair.
            if (where := placement.without_settings(*hook)).confined_since:
                raise
            return where

    def _sandbox(self) -> Session:
        with self._lock:
            if self._own is None:
                parent = self._session
                self._own = Session(
                    parent.place,
                    parent.environ,
                    parent.place.folders.make_private(parent.folder / "hooks"),
                    parent=parent,
                    make_asker=self._gate.hosts.for_hooks,
                    adapt=self._policy,
                )
            return self._own

    def _policy(self, commands: Policy, brokered: bool) -> Policy:
        variables = self._gate.questions.allowed("variable")
        with self._lock:
            return self._memo(
                for_hooks, commands, brokered, self._session.place, self._scripts, variables
            )

    def _has_a_sandbox(self) -> bool:
        """Start the sandbox. Without one, hooks do as commands do, unless a setting says so."""
        try:
            self._sandbox().ready().gateway.bridge(self._session, self._may_reach)
        except Unavailable:
            settings = self._session.settings()
            origin = settings.extensions.confine_hooks
            if settings.fail_if_unavailable or (origin and origin.scope is not Scope.DEFAULT):
                raise
            return False
        return True

    def _may_reach(self, port: int) -> bool:
        running = self._sandbox().running_commands()
        return self._gate.questions.allows(Need("port", str(port)), "".join(running[-1:]))

    def _confined(
        self, argv: list[str], call: ScriptRequest, channel: EntryCaller, where: Placement
    ) -> int:
        """Run the hook in the sandbox. Raises PinfoldError if it had no chance to answer."""
        own = self._sandbox()
        with self._lock:
            self._scripts |= {*where.facts.scripts}
        wanted = {*where.variables, *self._missed.get(call.text, ())}
        for name in lacking(wanted, own.settings(), call.environ):
            self._gate.questions.allows(
                Need("variable", name), f"Hook: {own.audit.clean(call.text)}"
            )
        started, exports = (own.scratch / os.urandom(8).hex() for _ in range(2))
        environ = dict(call.environ)
        if env_file := environ.get(_ENV_FILE):
            environ[_ENV_FILE] = str(exports)
        if ".claude" in call.text:  # Bytecode is code, so Python could not keep it there.
            environ.setdefault("PYTHONDONTWRITEBYTECODE", "1")
        try:
            argv = ["/bin/sh", "-c", _STARTER, str(started), *argv]
            outcome, output, errors = self._wait_for(argv, environ, call, channel)
            lines = explain(call.text, errors, call.cwd, outcome, own.audit, own.mailbox)
            if outcome.was_stopped:
                raise PinfoldError("\n".join(outcome.notes))
            if outcome.status in _NOT_RUN:
                self._check_it_ran(own, call, started)
            if env_file:
                self._carry_back(exports, env_file)
        finally:
            for file in (started, exports):
                with logged(OSError):
                    file.unlink(missing_ok=True)
        if outcome.status:
            named = re.findall(r"\w+", errors)
            self._missed[call.text] = lacking({*named}, own.settings(), call.environ)
        if lines:
            self._tell(lines, call, channel, where, outcome.status, is_silent=not output)
        return outcome.status

    def _wait_for(
        self, argv: list[str], environ: dict[str, str], call: ScriptRequest, channel: EntryCaller
    ) -> tuple[Outcome, str, str]:
        """Run the hook to its end. Return that, and the ends of its output and of its errors."""
        tails: list[str] = []
        with ExitStack() as stack:
            fds = [channel.fds[0]]
            for stream in map(HookOutput, channel.fds[1:]):
                stack.callback(lambda each: tails.insert(0, each.finish()), stream)
                fds.append(stream.fd)
            job = self._sandbox().start(argv, environ, call.cwd, fds, label=f"hook: {call.text}")
            self._in_background(lambda: pass_signals(channel, job))
            outcome = job.wait()
        return outcome, tails[0], tails[1]

    def _tell(
        self,
        lines: list[str],
        call: ScriptRequest,
        channel: EntryCaller,
        where: Placement,
        status: int,
        *,
        is_silent: bool,
    ) -> None:
        """Show the hook's refusals with its own result, where that has room for them.

        Otherwise they wait in the mailbox for the next reply of one of pinfold's hooks.
        """
        session = self._session
        shown = " ".join(session.audit.clean(call.text).split())[:_MAX_NAMED]
        note = printable(
            f"pinfold: the hook `{shown}` is confined, since {where.confined_since}."
            f" To run it outside, name it in {EXCLUDED_HOOKS}."
        )
        if session.mailbox.first_mention(note):
            session.mailbox.post(Topic.USER, note)
        if status:
            channel.print(2, "\n".join(("", *lines, note)))
        elif is_silent and not is_status_line(call.text, session.place):
            channel.print(1, json.dumps(self._gate.news()))

    def _check_it_ran(self, own: Session, call: ScriptRequest, started: Path) -> None:
        """Raise PinfoldError if the sandbox kept the hook from starting, or hid its program."""
        if not os.path.lexists(started):
            raise PinfoldError("it could not start in the sandbox.")
        with suppress(ValueError):  # The shell has already said what is wrong with its quotes.
            for word in shlex.split(call.text):
                word = Template(word).safe_substitute(call.environ)
                word = own.place.home + word[1:] if word.startswith("~/") else word
                folders = ["", *call.environ.get("PATH", "").split(":")]
                for path in (os.path.join(call.cwd, folder, word) for folder in folders):
                    if os.path.isfile(path) and os.access(path, os.X_OK):
                        if not (decision := own.look().decide("read", path)).allowed:
                            raise PinfoldError(decision.explain())
                        break

    def _carry_back(self, exports: Path, env_file: str) -> None:
        """Append what the hook exported to CLAUDE_ENV_FILE, which no sandbox can write.

        That is safe, since only sandboxed commands run what the file holds.
        """
        kept_in = real_path(join(self._session.place.config_dir, "session-env"))
        if os.path.lexists(exports) and inside(real_path(env_file), kept_in):
            data = nofollow.read(str(exports), _MAX_ENV_FILE).data
            with open(env_file, "ab") as file:
                file.write(data)
