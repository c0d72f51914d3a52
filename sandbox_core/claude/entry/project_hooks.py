"""Carrying out a hook that has reached the entry: the project's in a sandbox, others as they are.

Hooks have a sandbox apart from the commands', with the same policy and grants. So no command can
signal or trace a guard, a held edit does not change one, and no hook uses up a command's notes.
"""

from __future__ import annotations

import os
import shlex
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from string import Template

from sandbox_core.claude.entry.commands import ScriptRequest, hand_back, pass_signals
from sandbox_core.claude.entry.script import shell_argv
from sandbox_core.claude.entry.socket_caller import EntryCaller
from sandbox_core.claude.extensions.hook_definitions import is_the_projects
from sandbox_core.fs import nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import inside, join
from sandbox_core.report.explain.account import explain
from sandbox_core.session.session import Session

_MARK = "confines-hooks"  # hooks/entry looks for this file.
_ENV_FILE = "CLAUDE_ENV_FILE"
_MAX_ENV_FILE = 1 << 20
_NOT_RUN = (126, 127)
# The hook's own status may be one of _NOT_RUN too, so a file tells whether it got this far.
_STARTER = ': >"$0" || exit 126; exec "$@"'


class HookRunner:
    """Runs a session's hooks.

    `is_on` tells whether pinfold is on, and `in_background` runs a function on another thread.
    """

    def __init__(
        self,
        session: Session,
        is_on: Callable[[], bool],
        in_background: Callable[[Callable[[], None]], object],
    ) -> None:
        self._session = session
        self._is_on, self._in_background = is_on, in_background
        self._lock = threading.Lock()
        self._own: Session | None = None
        # A hook that needs the settings will say what is wrong.
        with logged(PinfoldError, OSError):
            self._is_wanted()

    def run(self, call: ScriptRequest, channel: EntryCaller) -> None:
        argv = shell_argv("/bin/sh", call.text, call.environ)
        is_ours = is_the_projects(call.text, call.environ, self._session.place)
        if not (is_ours and self._is_on() and self._is_wanted()):
            hand_back(channel, "exec", argv, call.environ)
            return
        status = self._confined(argv, call, channel)
        channel.release_fds()
        channel.send("exit", str(status))

    def close(self) -> None:
        if self._own:
            self._own.close()

    def _is_wanted(self) -> bool:
        """Return whether hooks are to be confined, and leave that as a mark for the entry.

        The mark keeps hooks coming here while a settings file is broken or emptied.
        """
        mark = self._session.folder / _MARK
        if wanted := bool(self._session.settings().confine_hooks):
            mark.touch()
        else:
            mark.unlink(missing_ok=True)
        return wanted

    def _sandbox(self) -> Session:
        with self._lock:
            if self._own is None:
                parent = self._session
                folder = parent.place.folders.make_private(parent.folder / "hooks")
                self._own = Session(parent.place, parent.environ, folder, parent=parent)
            return self._own

    def _confined(self, argv: list[str], call: ScriptRequest, channel: EntryCaller) -> int:
        """Run the hook in the sandbox. Raises PinfoldError if it had no chance to answer."""
        own = self._sandbox()
        own.ready()
        started, exports = (own.scratch / os.urandom(8).hex() for _ in range(2))
        environ = dict(call.environ)
        if env_file := environ.get(_ENV_FILE):
            environ[_ENV_FILE] = str(exports)
        try:
            argv = ["/bin/sh", "-c", _STARTER, str(started), *argv]
            job = own.start(argv, environ, call.cwd, channel.fds, label=f"hook: {call.text}")
            self._in_background(lambda: pass_signals(channel, job))
            outcome = job.wait()
            # Only the log and the user get the explanation.
            explain(call.text, "", call.cwd, outcome, own.audit, own.mailbox)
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
        return outcome.status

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
