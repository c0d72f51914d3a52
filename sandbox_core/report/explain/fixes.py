"""Chooses the fix for a refusal: the narrowest opening, and none that would be a way out."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from sandbox_core.credentials.envfiles.keys import has_a_providers_key, is_named_as_a_key
from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.host.stores import store_rules, user_paths
from sandbox_core.host.toolchains import IN_THEIR_TERMINAL, LOGINS, Login
from sandbox_core.host.ways_out import runs_outside
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.grants import how_to_ask
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import depth_of, inside, join, lineage, tilde
from sandbox_core.report.explain.masked_secrets import offering_a_mask
from sandbox_core.report.explain.resources import decide_variable
from sandbox_core.snapshot import Snapshot

_RUNS = "Programs outside the sandbox run what is there, so do not ask to open it."
_ELSEWHERE = "Write in the project instead, or ask the user to do this in their own terminal."
_LIST = "ask the user to add {} to sandbox.network.allowUnixSockets."


# These folders in the home are used by many programs.
_SHARED = (
    ".cache", ".config", ".local", ".local/share", ".local/state", "Library", "Library/Caches",
    "Library/Application Support", "Library/Preferences", "Desktop", "Documents", "Downloads",
)  # fmt: skip


def is_shared(folder: str, home: str) -> bool:
    """Whether much else uses it, so that it is never suggested whole."""
    shared = (home, *(join(home, name) for name in _SHARED))
    return depth_of(folder) < 2 or any(inside(other, folder) for other in shared)


def is_only_unlisted(files: FileRules, path: str) -> bool:
    """Whether `path` is hidden only because nothing is known to need it."""
    hiders = files.hiders(files.matches(real_path(path)))
    return bool(hiders) and all(rule.catch_all for rule in hiders)


def with_narrowest_fix(now: Snapshot, decision: Decision, path: str) -> Decision:
    """The refusal of `path`, with the smallest opening that would let it through."""
    if decision.allowed or not decision.grantable:
        return decision
    policy = now.settings
    if policy.private_tmp and inside(real_path(path), now.place.temp[0]):
        fix = "To reach what a command left in its /tmp, use a command, or a file in the project."
        return replace(decision, fixes=(fix,))
    if lock := policy.grant_locks.get(decision.action):
        fix = f"No grant can open it, because of {lock}."
        return replace(decision, fixes=(fix, *filter(None, [lock.way_out])), grantable=False)
    if masking := offering_a_mask(now, decision, path):
        return masking
    target = real = real_path(path)
    if decision.action != "write" or os.path.lexists(real):
        return without_way_out(now, decision, real, real)
    # A new name needs its folder. In a shared one, the first new name below it is enough.
    for folder in list(lineage(target))[1:]:
        if os.path.lexists(folder):
            alone = target == real_path(path) and not is_shared(folder, now.place.home)
            target = folder if alone else target
            break
        if not is_shared(folder, now.place.home):
            target = folder
    decision = replace(decision, fixes=policy.files.grant_fixes("write", target))
    return without_way_out(now, decision, real, target)


def without_way_out(now: Snapshot, decision: Decision, path: str, opened: str) -> Decision:
    """Replaces fixes that would open a credential store, or code that runs outside.

    The fixes of `decision` would open `opened`, which is `path` or a folder above it.
    """
    place = now.place
    stores = (real_path(rule.pattern.base) for rule in store_rules(place, agent=False))
    if store := next((each for each in stores if inside(path, each)), None):
        return replace(decision, fixes=(_instead_of_a_store(now, store),))
    if decision.action != "write" or not runs_outside(opened, place, now.environ):
        return decision
    if runs_outside(path, place, now.environ):
        return replace(decision, fixes=(_RUNS, _ELSEWHERE))
    return replace(decision, fixes=now.settings.files.grant_fixes("write", path))


def variable_fix(now: Snapshot, name: str) -> str:
    """How to use a hidden variable. A mask serves only a value that is sent to a host as it is."""
    value = now.environ[name]
    decision = decide_variable(now.settings, name, value)
    if decision.origin and decision.origin.scope is not Scope.DEFAULT and not decision.grantable:
        return decision.fixes[0]
    masking = f"To use it without seeing it, ask the user to run: pinfold credentials mask {name}"
    if any(name in login.variables for login in LOGINS.values()):
        return masking
    if has_a_providers_key(value) or not decision.grantable:
        return f"{masking} --host HOST"
    if is_named_as_a_key(name):
        return f"{masking} --host HOST. If it goes to no host, run: {how_to_ask('variable', name)}"
    return decision.fixes[0]


def gnupg_home(now: Snapshot) -> str:
    place = now.place
    return real_path((*place.pointed("GNUPGHOME"), join(place.home, ".gnupg"))[0])


def gnupg_fix(now: Snapshot) -> str:
    """How to let commands use GnuPG's agent, or an empty string if they can already."""
    place, policy = now.place, now.settings
    own, runtime = gnupg_home(now), f"/run/user/{os.getuid()}"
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
    """How to use a hidden login. `source` is a variable's name or a path."""
    extract = "" if source.isidentifier() else " --extract REGEX"
    masking = f"pinfold credentials mask {source} --host HOST{extract}"
    return login.fix or f"To use it without seeing it, ask the user to run: {masking}"


def login_files(now: Snapshot, login: Login) -> list[str]:
    """The tool's files that show the user to be logged in."""
    found = []
    for path in map(real_path, user_paths(now.place, login.files)):
        with logged(OSError):
            if disk.is_file(path) and re.search(login.marks.encode(), nofollow.read(path).data):
                found.append(path)
    return found


def _instead_of_a_store(now: Snapshot, store: str) -> str:
    home = now.place.home
    if store == gnupg_home(now):
        return gnupg_fix(now) or f"Commands can only use their agent. {IN_THEIR_TERMINAL}"
    if store == real_path(join(home, ".ssh")):
        where = _LIST.format("the socket of their ssh-agent")
        return f"It stays shut. To log in or sign with the user's keys, {where}"
    for login in LOGINS.values():
        for file in login_files(now, login):
            if inside(file, store):
                return login_fix(login, tilde(file, home))
    return "It stays shut. To use a token without seeing it, see: pinfold credentials mask --help"
