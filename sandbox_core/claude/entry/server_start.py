"""Starts an MCP server in a sandbox of its own, or outside as it is placed.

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
from functools import partial
from pathlib import Path
from typing import NoReturn

from sandbox_core import log
from sandbox_core.claude import client_process, wire
from sandbox_core.claude.client_settings import Flags, given_settings
from sandbox_core.claude.entry.script import shell_argv
from sandbox_core.claude.extensions import placement, server_definitions, server_terms
from sandbox_core.claude.extensions.hook_definitions import (
    OF_THE_PROJECT,
    is_pinfolds,
    read_or_empty,
)
from sandbox_core.claude.extensions.server_definitions import Identity
from sandbox_core.claude.folder_names import session_folder
from sandbox_core.config.loader import load, opted_in
from sandbox_core.config.settings.sources import unchecked_sources
from sandbox_core.confine.backend import Unavailable
from sandbox_core.fs.faults import describe
from sandbox_core.fs.links import real_path
from sandbox_core.host.given_settings import COPY, GivenSettings
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.origin import Scope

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
    cwd, argv = os.getcwd(), shell_argv("/bin/sh", line, environ)
    plugin = environ.get("CLAUDE_PLUGIN_ROOT", "")
    if not opted_in(place) or is_pinfolds(line, plugin, place):
        _become(argv, environ)

    servers = server_definitions.defined(
        place, Flags.of(client_process.arguments(pid), place.start)
    )
    if plugin:
        servers += server_definitions.of_plugin(plugin, place)
    identity = server_definitions.identify(line, environ, claudes, servers)
    settings = load(place)
    if claudes.get("PINFOLD") == "off" and not settings.locked_on:
        _become(argv, environ)
    # A hook that has lost its parent looks like a server that nothing defines.
    if "CLAUDE_PID" in environ and not (
        identity.candidates or placement.named_by(identity, settings)
    ):
        where = placement.of_hook(line, environ, cwd, place, settings)
    else:
        where = placement.of_server(line, environ, cwd, identity, place, settings)
    if not where.confined_since:
        _become(*placement.outside_start(where, argv, environ, cwd, place))

    from sandbox_core.claude.entry.confined_server import run_confined, say
    from sandbox_core.claude.entry.server_link import SupervisorLink

    log.log_to(place.folders.log)
    link = SupervisorLink(Path(folder), identity.name, claudes)
    asks = partial(link.allows, "variable")
    terms = server_terms.terms_for(
        identity, servers, place, settings, environ, claudes, where.variables, asks
    )
    if terms.refusal:
        raise PinfoldError(str(terms.refusal))
    for problem in terms.problems:
        say(str(problem))
    link.server = terms.openings.name
    try:
        own = _with_own_cache(place, identity, line)
        status = run_confined(argv, environ, cwd, own, claudes, terms, where, link)
    except Unavailable:  # The server then does as commands do, unless a setting confines it.
        if settings.fail_if_unavailable or placement.named_by(identity, settings):
            raise
        os.chdir(cwd)
        _become(argv, environ)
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


def _with_own_cache(place: Place, identity: Identity, line: str) -> Place:
    """Give the server a package cache of its own.

    npx and uvx run a server from the cache, and commands can write the project's.
    """
    files = sorted(server.file for server in identity.candidates)
    key = hashlib.sha256(repr((identity.name or line, files)).encode()).hexdigest()[:16]
    cache = place.folders.cache / "servers" / key
    return replace(place, folders=replace(place.folders, cache=cache))


def _become(argv: list[str], environ: dict[str, str]) -> NoReturn:
    # Python ignores these, and exec would keep that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(argv[0], argv, environ)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (PinfoldError, OSError) as error:
        from sandbox_core.claude.entry.confined_server import say

        say(f"this MCP server was not started: {describe(error)}")
        sys.exit(wire.CANNOT_RUN)
