"""Takes a fix that would be a way out of the sandbox from a refusal, and offers what is safe."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.host.stores import store_rules, user_paths
from sandbox_core.host.tool_columns import Login
from sandbox_core.host.toolchains import IN_THEIR_TERMINAL, LOGINS
from sandbox_core.host.ways_out import runs_outside
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.patterns import inside, join, tilde

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_RUNS = "Programs outside the sandbox run what is there, so do not ask to open it."
_ELSEWHERE = "Write in the project instead, or ask the user to do this in their own terminal."
_LIST = "ask the user to add {} to sandbox.network.allowUnixSockets."


def without_way_out(session: Session, decision: Decision, path: str, opened: str) -> Decision:
    """The fixes of `decision` would open `opened`, which is `path` or a folder above it."""
    place = session.place
    stores = (real_path(rule.pattern.base) for rule in store_rules(place, agent=False))
    if store := next((each for each in stores if inside(path, each)), None):
        return replace(decision, fixes=(_instead_of_a_store(session, store),))
    if decision.action != "write" or not runs_outside(opened, place, session.environ):
        return decision
    if runs_outside(path, place, session.environ):
        return replace(decision, fixes=(_RUNS, _ELSEWHERE))
    return replace(decision, fixes=session.settings().files.grant_fixes("write", path))


def gnupg_home(session: Session) -> str:
    place = session.place
    return real_path((*place.pointed("GNUPGHOME"), join(place.home, ".gnupg"))[0])


def gnupg_fix(session: Session) -> str:
    """Empty if commands can reach the agent."""
    place, policy = session.place, session.settings()
    own, runtime = gnupg_home(session), f"/run/user/{os.getuid()}"
    socket = f"{own}/S.gpg-agent"
    if os.path.isdir(runtime):  # for another home than the usual, gpg names a folder by a hash
        socket = "" if place.pointed("GNUPGHOME") else f"{runtime}/gnupg/S.gpg-agent"
    listed = [entry.value for entry in policy.unix_sockets]
    is_listed = any(inside(socket, each) or each.endswith("/S.gpg-agent") for each in listed)
    start = "gpgconf --launch gpg-agent"
    if is_listed or policy.all_unix_sockets:
        is_down = socket and not os.path.exists(socket)
        return f"Their agent is not running. Ask the user to run: {start}" if is_down else ""
    where = "the path from `gpgconf --list-dirs agent-socket`"
    where = f'"{tilde(socket, place.home)}"' if socket else where
    return (
        f"To use them through their agent, {_LIST.format(where)} It has to run ({start}), and it "
        "lets commands export a key that has no passphrase."
    )


def login_fix(login: Login, source: str) -> str:
    """`source` is a variable's name or a path."""
    extract = "" if source.isidentifier() else " --extract REGEX"
    masking = f"pinfold credentials mask {source} --host HOST{extract}"
    return login.fix or f"To use it without seeing it, ask the user to run: {masking}"


def login_files(session: Session, login: Login) -> list[str]:
    """Those in which the user has logged in."""
    found = []
    for path in map(real_path, user_paths(session.place, login.files)):
        with logged(OSError):
            if disk.is_file(path) and re.search(login.marks.encode(), nofollow.read(path).data):
                found.append(path)
    return found


def _instead_of_a_store(session: Session, store: str) -> str:
    home = session.place.home
    if store == gnupg_home(session):
        return gnupg_fix(session) or f"Commands can only use their agent. {IN_THEIR_TERMINAL}"
    if store == real_path(join(home, ".ssh")):
        where = _LIST.format("the socket of their ssh-agent")
        return f"It stays shut. To log in or sign with the user's keys, {where}"
    for login in LOGINS.values():
        for file in login_files(session, login):
            if inside(file, store):
                return login_fix(login, tilde(file, home))
    return "It stays shut. To use a token without seeing it, see: pinfold credentials mask --help"
