"""Runs one MCP server in its sandbox, and has its refusals told as they happen."""

from __future__ import annotations

import signal
import sys
import threading
from contextlib import closing
from functools import partial

from sandbox_core.claude import wire
from sandbox_core.claude.entry.server_link import LinkedAsker, LinkedMailbox, SupervisorLink
from sandbox_core.claude.extensions.placement import Placement
from sandbox_core.claude.extensions.server_terms import ServerTerms
from sandbox_core.config.rules.server_rules import EXCLUDED_SERVERS, SERVERS, for_extensions
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import temporary_folder
from sandbox_core.log import logged
from sandbox_core.memo import Memo
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.report.explain.account import explain
from sandbox_core.report.explain.refusals import refusals_of
from sandbox_core.session.session import Session

_WATCH_SECONDS = 0.25


def run_confined(
    argv: list[str],
    environ: dict[str, str],
    cwd: str,
    place: Place,
    claudes: dict[str, str],
    terms: ServerTerms,
    where: Placement,
    link: SupervisorLink,
) -> int:
    """Run the server to its end, and return its status."""
    given = {name: value for name, value in environ.items() if name not in terms.withheld}
    name = terms.openings.name
    # The label is not the server's line, which may hold a token.
    label, entry = (
        f"the MCP server {name}" if name else "an MCP server",
        f"{SERVERS}.{name or 'NAME'}",
    )
    advice = printable(
        f"pinfold: {label} is confined, since {where.confined_since}. To give it more, use {entry}."
        f" To run it outside, name it in {EXCLUDED_SERVERS}."
    )
    memo, scripts = Memo(), where.facts.scripts
    with temporary_folder(place.folders) as folder:
        session = Session(
            place,
            claudes,
            folder,
            server=terms.openings,
            make_asker=partial(LinkedAsker, link=link),
            adapt=lambda policy, brokered: memo(for_extensions, policy, brokered, place, scripts),
            outbox=LinkedMailbox(link, printable(label), advice),
        )
        with closing(session):
            session.ready().gateway.bridge(link, lambda port: link.allows("port", str(port)))
            for problem in session.problems():
                if problem not in session.settings().problems:
                    say(str(problem))
            ended = threading.Event()
            threading.Thread(target=_watch_writes, args=(session, ended), daemon=True).start()
            job = session.start(argv, given, cwd, (0, 1, 2), label=label)
            for forwarded in wire.SIGNALS:
                signal.signal(signal.Signals[forwarded], lambda number, _: job.signal(number))
            outcome = job.wait()
            ended.set()
            lines = explain(label, "", place.start, outcome, session.audit, session.mailbox)
            notes = (*lines, *session.stop())
    for note in notes:
        say(note.partition("\n")[0])  # The rest says how to open it for commands.
    for key, refused in (("allowedDomains", outcome.refusals), ("allowWrite", outcome.writes)):
        if refused:
            say(f"To allow that, use {entry}.{key}.")
    return outcome.status


def _watch_writes(session: Session, ended: threading.Event) -> None:
    """Explain refused writes as they come. A command's wait for its end, which a server lacks."""
    gathered = session.refused_writes.begin("")
    while not ended.wait(_WATCH_SECONDS):
        following = session.refused_writes.begin("")
        writes, gathered = gathered(), following
        with logged(PinfoldError, OSError):
            for decision in refusals_of(session.look(), writes) if writes else ():
                if session.mailbox.first_mention(("logged", decision)):
                    session.audit.decision(decision)
                    session.mailbox.refused(decision)


def say(text: str) -> None:
    """Print to Claude Code's log of the server, which it shows if the server fails to start."""
    lines = map(printable, text.removeprefix("pinfold: ").split("\n"))
    with logged(OSError):
        print("pinfold:", "\n".join(lines), file=sys.stderr, flush=True)
