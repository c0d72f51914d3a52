"""Chooses the fix for a refusal: the narrowest opening, and none that would be a way out."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from itertools import islice, takewhile

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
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
from sandbox_core.writes.refused import Attempt

_RUNS = "Programs outside the sandbox run what is there, so do not ask to open it."
_ELSEWHERE = "Write in the project instead, or ask the user to do this in their own terminal."
_MAX_SUBFOLDERS = 200
_LIST = "ask the user to add {} to sandbox.network.allowUnixSockets."


# These folders in the home are used by many programs.
_SHARED = (
    ".cache", ".config", ".local", ".local/share", ".local/state", "Library", "Library/Caches",
    "Library/Application Support", "Library/Preferences", "Desktop", "Documents", "Downloads",
)  # fmt: skip


# Programs give these names to the file that they write first, and then rename over the real one.
_TEMPORARY = re.compile(
    r"(sed|XX)(?![a-z]+$)[A-Za-z0-9]{6}|\.?tmp\.?\w{6,}(\.\w+)?"
    r"|.*\.(?!tmpl$|templ(ate)?$)(tmp|temp|sw[px])([.-]?\w+)?|.+\.(?=.*[A-Z\d].)[A-Za-z0-9]{6,}"
)
_AFTER_ITS_FILE = re.compile(r"(.+?)(\.(lock|new|bak|part|\d+)|~)")


def is_shared(folder: str, place: Place) -> bool:
    """Whether much else uses it, or it holds projects, so that it is never suggested whole."""
    shared = (place.home, place.main_root, *(join(place.home, name) for name in _SHARED))
    if depth_of(folder) < 2 or any(inside(other, folder) for other in shared):
        return True
    subfolders = (each.path for each in disk.entries(folder) if each.is_dir(follow_symlinks=False))
    return any(os.path.lexists(f"{each}/.git") for each in islice(subfolders, _MAX_SUBFOLDERS))


def is_temporary(path: str) -> bool:
    """Whether a program seems to have made the name up, so that a grant of it would not help."""
    folder, name = os.path.split(path)
    named = _AFTER_ITS_FILE.fullmatch(name)
    return bool(_TEMPORARY.fullmatch(name) or (named and os.path.isfile(join(folder, named[1]))))


def is_only_unlisted(files: FileRules, path: str) -> bool:
    """Whether `path` is hidden only because nothing is known to need it."""
    hiders = files.hiders(files.matches(real_path(path)))
    return bool(hiders) and all(rule.catch_all for rule in hiders)


def with_narrowest_fix(
    now: Snapshot, decision: Decision, path: str, attempt: Attempt = ""
) -> Decision:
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
    real = real_path(path)
    if decision.action != "write" or (os.path.lexists(real) and attempt != "name"):
        return without_way_out(now, decision, real, real)
    return with_fix_for_a_name(now, decision, path if attempt == "name" else real, attempt)


def with_fix_for_a_name(now: Snapshot, decision: Decision, path: str, attempt: Attempt) -> Decision:
    """The refusal to make, remove or replace a name, which takes the right to write its folder.

    Where that folder is too wide to open, the first new name below it can be made and opened.
    """
    place, files = now.place, now.settings.files
    folder = real_path(os.path.dirname(path))
    target = path = join(folder, os.path.basename(path))
    if not os.path.lexists(folder):
        missing = takewhile(lambda each: not os.path.lexists(each), lineage(folder))
        target = [path, *(each for each in missing if not is_shared(each, place))][-1]
    elif files.access(folder) == "write":
        pass  # A rule on the name itself is in the way.
    elif not (is_shared(folder, place) or runs_outside(folder, place, now.environ)):
        target = folder
    elif attempt == "name" or is_temporary(path):
        fixes = (
            f"That takes a grant of all of {tilde(folder, place.home)}, which is too wide.",
            "To change a file there, edit a copy in the project, and then run: cat COPY >FILE",
            "For anything else, ask the user to do this in their own terminal.",
        )
        return without_way_out(now, replace(decision, fixes=fixes), path, path)
    makes = "" if os.path.lexists(target) else "folder" if target != path else made_by(attempt)
    decision = replace(decision, fixes=files.grant_fixes("write", target, makes))
    return without_way_out(now, decision, path, target)


def made_by(attempt: Attempt) -> str:
    """The type that a grant has to give a missing path, or an empty string if that is unknown."""
    return "" if attempt == "name" else attempt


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
    from sandbox_core.credentials.envfiles.keys import has_a_providers_key, is_named_as_a_key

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
