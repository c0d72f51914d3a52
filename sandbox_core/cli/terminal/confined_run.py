"""Runs one program in a session of its own, and ends as it ends."""

from __future__ import annotations

import gc
import os
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import NoReturn

from sandbox_core.cli.terminal.streams import Streams
from sandbox_core.confine.backend import Unavailable
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import announce
from sandbox_core.policy.decision import ASKS_FIRST, PinfoldError
from sandbox_core.session.environment import MARK
from sandbox_core.session.session import Session

_FORWARDED = (
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2,
)  # fmt: skip


def run(argv: tuple[str, ...], profile: str | None = None, agent: bool = False) -> NoReturn:
    if MARK in os.environ:
        raise PinfoldError("this is inside the sandbox already. Run the program without pinfold.")
    place = Place.find(os.getcwd(), os.environ)
    if agent:
        _make_agent_folders(place, argv[0])
    with Session.temporary(place, os.environ, profile=profile, agent=agent) as session:
        announce(session.folder, place.root)
        available = _available(session)
        for problem in session.problems():
            _say(f"pinfold: {problem}")
        status = _confined(session, argv) if available else None
    if status is None:
        os.execvp(argv[0], argv)
    if status < 0:  # Die of the same signal, since a shell can tell that from an exit with 130.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # All is closed by now. Python's own ending is slow, and lets a late signal change the status.
    os._exit(status if status >= 0 else 128 - status)


def _make_agent_folders(place: Place, program: str) -> None:
    """Make an agent's folders, since a mount opens only what exists and it could not make them."""
    names = ("shell-snapshots", "session-env", "plugins")
    folders = [os.path.join(place.config_dir, name) for name in names]
    codex = os.path.basename(program) == "codex"
    for folder in [os.path.join(place.home, ".codex")] if codex else folders:
        os.makedirs(folder, 0o700, exist_ok=True)


def _available(session: Session) -> bool:
    try:
        session.ready()
    except Unavailable as error:
        if session.policy().fail_if_unavailable:
            raise
        warning = "Running WITHOUT a sandbox, since sandbox.failIfUnavailable is false."
        _say(f"pinfold: {error}\n  {warning}")
        return False
    return True


def _confined(session: Session, argv: tuple[str, ...]) -> int:
    label, cwd = shlex.join(argv), session.place.start
    with closing(Streams(session.ready().sandbox.terminal)) as streams:
        try:
            early: list[int] = []
            _forward_signals(early.append)
            job = session.start(argv, os.environ, cwd, streams.fds, label=label)
            streams.started()
            _forward_signals(job.signal)
            for number in early:
                job.signal(number)
            gc.freeze()  # The collector, which `main` held back, need not scan what is loaded.
            gc.enable()
            outcome = job.wait()
        finally:
            notes = session.stop()
    outcome = replace(outcome, notes=(*outcome.notes, *notes))
    if streams.tail or outcome.status or outcome.refusals or outcome.writes or outcome.notes:
        from sandbox_core.report.explain.account import explain

        tail = streams.tail.decode(errors="replace")
        for line in explain(label, tail, cwd, outcome, session.audit, session.mailbox):
            _say(line.replace(ASKS_FIRST, " --save"))  # Only a saved grant outlasts this session.
    return outcome.status


def _forward_signals(forward: Callable[[int], None]) -> None:
    for number in _FORWARDED:
        if signal.getsignal(number) is not signal.SIG_IGN:  # Under nohup, it must stay ignored.
            signal.signal(number, lambda number, _: forward(number))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
