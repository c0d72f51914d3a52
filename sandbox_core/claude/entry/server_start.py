"""Starts an MCP server in a sandbox of its own, or as it is if no setting names it.

hooks/entry becomes this program. It is not the supervisor's work: a server may start before any
hook has, it outlives a supervisor that is replaced, and its `env` must not become the session's.
"""

from __future__ import annotations

import hashlib
import os
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from sandbox_core import log
from sandbox_core.claude import client_process, wire
from sandbox_core.claude.client_settings import Flags, given_settings
from sandbox_core.claude.entry.script import shell_argv
from sandbox_core.claude.extensions import server_definitions, server_terms
from sandbox_core.claude.extensions.hook_definitions import OF_THE_PROJECT, read_or_empty
from sandbox_core.claude.extensions.server_definitions import Identity
from sandbox_core.claude.extensions.server_terms import ServerTerms
from sandbox_core.claude.folder_names import session_folder
from sandbox_core.config.loader import load, opted_in
from sandbox_core.config.rules.server_rules import SERVERS
from sandbox_core.config.settings.sources import unchecked_sources
from sandbox_core.fs.faults import describe
from sandbox_core.fs.links import real_path
from sandbox_core.host.folders import ASSETS
from sandbox_core.host.given_settings import COPY, GivenSettings
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside

_DIALOGS = ("plugin:pinfold:dialogs", ("${CLAUDE_PLUGIN_ROOT}/hooks/dialog",))
# Claude Code takes none of these from a project's settings. They say what is hidden and writable.
_FOLDER_VARIABLE = re.compile(r"HOME|CLAUDE_CONFIG_DIR|(CLAUDE_CODE_)?TMPDIR|TE?MP|XDG_\w+")


def main(stem: str, ctype: str, line: str) -> NoReturn:
    """Run the server's `line`. `stem` leads to the session's folder, which need not exist."""
    folder = session_folder(stem)
    environ = {**os.environ, "LC_CTYPE": ctype}  # Python may have set it for itself.
    if not ctype:
        del environ["LC_CTYPE"]
    pid = int(os.path.basename(folder).partition("@")[0])
    place, claudes = _as_claude_has_it(pid, Path(folder))
    os.environ.clear()  # The server's `env` must not steer what pinfold itself runs.
    os.environ.update(claudes)
    if not opted_in(place):
        _unconfined(line, environ)

    servers = server_definitions.defined(
        place, Flags.of(client_process.arguments(pid), place.start)
    )
    if plugin := environ.get("CLAUDE_PLUGIN_ROOT"):
        servers += server_definitions.of_plugin(plugin, place)
    identity = server_definitions.identify(line, environ, claudes, servers)
    if _is_our_own(identity, place):
        _unconfined(line, environ)
    settings = load(place)
    is_off = claudes.get("PINFOLD") == "off" and not settings.locked_on
    # A hook that has lost its parent looks like a server that nothing defines.
    may_be_a_hook = settings.confine_hooks and "CLAUDE_PID" in environ and not identity.candidates
    if is_off or not (may_be_a_hook or server_terms.confined_by(identity, settings)):
        _unconfined(line, environ)

    log.log_to(place.folders.log)
    terms = server_terms.terms_for(identity, servers, place, settings, environ, claudes)
    if terms.refusal:
        raise PinfoldError(str(terms.refusal))
    for problem in terms.problems:
        _say(str(problem))
    status = _confined(line, environ, _with_own_cache(place, identity, line), claudes, terms)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def _as_claude_has_it(pid: int, folder: Path) -> tuple[Place, dict[str, str]]:
    """Return Claude Code's place and variables. This process has the server's, HOME included."""
    environ = client_process.starting_environment(pid) | {"CLAUDE_PID": str(pid)}
    # A server that reconnects may start in another folder.
    owner = read_or_empty(str(folder / "owner"))
    is_known = owner.get("owner", "") == client_process.identity(pid)
    start = owner["start"] if is_known else os.getcwd()
    given = GivenSettings.saved(folder / "session" / COPY) if is_known else None
    given = given or given_settings(client_process.arguments(pid), start)
    first = replace(Place.find(start, environ), given=given)
    for source in reversed(unchecked_sources(first)):
        if isinstance(added := source.get("env"), dict):
            environ |= {n: str(v) for n, v in added.items() if _is_taken(n, str(v), source.scope)}
    place = Place.find(start, environ, first.config_dir)
    data = Path(real_path(folder.parents[2]))
    return replace(place, folders=replace(place.folders, data=data), given=given), environ


def _is_taken(name: str, value: str, scope: Scope) -> bool:
    if scope in OF_THE_PROJECT and _FOLDER_VARIABLE.fullmatch(name):
        return False
    return bool(name) and "=" not in name and "\0" not in name + value


def _is_our_own(identity: Identity, place: Place) -> bool:
    """Return whether this is pinfold's dialog server, which has to reach the supervisor."""
    if identity.name != _DIALOGS[0] or identity.candidates[0].words != _DIALOGS[1]:
        return False
    folder = real_path(identity.candidates[0].file)
    is_open = any(inside(folder, top) for top in (place.root, *place.temp))
    return not is_open or inside(folder, place.config_dir) or inside(str(ASSETS), folder)


def _with_own_cache(place: Place, identity: Identity, line: str) -> Place:
    """Give the server a package cache of its own.

    npx and uvx run a server from the cache, and commands can write the project's.
    """
    files = sorted(server.file for server in identity.candidates)
    key = hashlib.sha256(repr((identity.name or line, files)).encode()).hexdigest()[:16]
    cache = place.folders.cache / "servers" / key
    return replace(place, folders=replace(place.folders, cache=cache))


def _unconfined(line: str, environ: dict[str, str]) -> NoReturn:
    # Python ignores these, and exec would keep that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    argv = shell_argv("/bin/sh", line, environ)
    os.execve(argv[0], argv, environ)


def _confined(
    line: str, environ: dict[str, str], place: Place, claudes: dict[str, str], terms: ServerTerms
) -> int:
    from sandbox_core.report.explain.account import explain
    from sandbox_core.session.session import Session

    given = {name: value for name, value in environ.items() if name not in terms.withheld}
    name = terms.openings.name
    # The label is not the server's line, which may hold a token.
    label = f"the MCP server {name}" if name else "an MCP server"
    with Session.temporary(place, claudes, server=terms.openings) as session:
        session.ready()
        for problem in session.problems():
            if problem not in session.settings().problems:
                _say(str(problem))
        argv = shell_argv("/bin/sh", line, environ)
        job = session.start(argv, given, os.getcwd(), (0, 1, 2), label=label)
        for forwarded in wire.SIGNALS:
            signal.signal(signal.Signals[forwarded], lambda number, _: job.signal(number))
        outcome = job.wait()
        lines = explain(label, "", place.start, outcome, session.audit, session.mailbox)
        notes = (*lines, *session.stop())
    for note in notes:
        _say(note.partition("\n")[0])  # The rest says how to open it for commands.
    for key, refused in (("allowedDomains", outcome.refusals), ("allowWrite", outcome.writes)):
        if refused:
            _say(f"To allow that, use {SERVERS}.{name or 'NAME'}.{key}.")
    return outcome.status


def _say(text: str) -> None:
    """Print to Claude Code's log of the server, which it shows if the server fails to start."""
    lines = map(printable, text.removeprefix("pinfold: ").split("\n"))
    with log.logged(OSError):
        print("pinfold:", "\n".join(lines), file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (PinfoldError, OSError) as error:
        _say(f"this MCP server was not started: {describe(error)}")
        sys.exit(wire.CANNOT_RUN)
