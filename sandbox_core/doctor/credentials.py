"""The second gate: no command gets the real value of a credential."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from sandbox_core.credentials.envfiles import keys
from sandbox_core.credentials.envfiles.syntax import statements
from sandbox_core.credentials.inventory import inventory
from sandbox_core.credentials.masking import Masking
from sandbox_core.doctor.finding import REPORT, Finding
from sandbox_core.doctor.probing import DECOY_VARIABLE, Probed
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import Place
from sandbox_core.host.stores import public_files
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin
from sandbox_core.policy.patterns import escape, inside, tilde

FILES_PER_STORE = 200  # A browser profile has thousands, so only a sample is tried.
_DOTENV_BYTES = 1 << 20


@dataclass(frozen=True)
class Reachable:
    """The credentials that a command could try to get at."""

    variables: list[str]
    files: dict[str, list[str]]  # The files to try, under the name of the store that has them.
    dotenv: frozenset[str]  # The project needs these of `files`, whether secret or not.

    def all_files(self) -> list[str]:
        return [file for files in self.files.values() for file in files]


def find(place: Place, policy: Policy, environ: Mapping[str, str]) -> Reachable:
    found = inventory(policy, Masking(), environ, place)
    public = set(map(real_path, public_files(place, Observations())))
    files = {
        one.name: [file for file in _files_in(one.name, policy) if file not in public]
        for one in found
        if one.kind != "variable"
    }
    return Reachable(
        [one.name for one in found if one.kind == "variable"],
        {name: held for name, held in files.items() if held},
        frozenset(one.name for one in found if one.kind == "dotenv"),
    )


def probes(probed: Probed, found: Reachable, policy: Policy) -> Iterator[Finding]:
    if probed.read_decoy:
        yield Finding("fail", "A command read a decoy key among pinfold's own secrets.", REPORT)
    else:
        yield Finding("ok", "A decoy key could not be read.")
    if DECOY_VARIABLE in probed.real_variables:
        fix = "Replace the wildcard in pinfold.allowVariables by the names that you need."
        yield Finding("fail", "A command saw a decoy variable that is named like a token.", fix)
    else:
        yield Finding("ok", "A decoy token was not in the environment.")
    exposed = [_variable(name, policy) for name in found.variables if name in probed.real_variables]
    for name, files in found.files.items():
        if readable := [file for file in files if file in probed.real_files]:
            exposed.append(_file(readable, policy, is_dotenv=name in found.dotenv))
    yield from exposed
    total = len(found.variables) + len(found.files)
    if safe := total - len(exposed):
        yield Finding("ok", f"Hidden or masked: {safe} of the {total} that pinfold can find.")


def _variable(name: str, policy: Policy) -> Finding:
    is_a_key = keys.is_named_as_a_key(name) or keys.has_a_providers_key(os.environ.get(name, ""))
    if not is_a_key and any(rule.name == name for rule in policy.variables.allow):
        fix = f"If it opens a service elsewhere, run: pinfold revoke variable {name}"
        return Finding("warn", f"Commands see the real value of {name}, as you allowed.", fix)
    fix = f"Take it out of pinfold.allowVariables, and run: pinfold credentials mask {name}"
    return Finding("fail", f"Commands see the real value of {name}.", fix)


def _file(readable: list[str], policy: Policy, *, is_dotenv: bool) -> Finding:
    first, home = readable[0], policy.files.home
    shown = tilde(first, home)
    others = f" and {len(readable) - 1} more beside it" if readable[1:] else ""
    message = f"Commands can read {shown}{others}."
    if not policy.files.for_commands().read(first).allowed:
        return Finding("fail", f"{message} The rules hide it.", REPORT)
    fix = (
        f'add "{escape(shown)}" to sandbox.filesystem.denyRead, or run: '
        f"pinfold credentials mask {shlex.quote(first)} --host HOST"
    )
    if not is_dotenv:
        rule = _opening(first, policy)
        fix = f"Remove that rule, or {fix}" if rule else f"To hide it, {fix}"
        return Finding("fail", message, fix, rule)
    if _holds_a_secret(first):
        return Finding("fail", f"{message} It holds a token or a password.", f"To hide it, {fix}")
    fix = f"If something is, {fix} --extract REGEX"
    return Finding("warn", f"{message} Nothing in it looks like the key to a service.", fix)


def _opening(path: str, policy: Policy) -> Origin | None:
    matches = [m for m in policy.files.matches(path) if m[0].effect.allows and m[0].origin.file]
    return max(matches, key=lambda match: match[1])[0].origin if matches else None


def _files_in(store: str, policy: Policy) -> list[str]:
    """Return a sample of a store's files, and of each place inside it that a setting opens."""
    real = real_path(store)
    opened = (r.pattern.base for r in policy.files.rules if r.effect.allows and r.origin.file)
    tops = (real, *(base for base in opened if inside(base, real)))
    files = (file for top in tops for file in islice(_walk(top), FILES_PER_STORE))
    return list(dict.fromkeys(map(real_path, files)))


def _walk(top: str) -> Iterator[str]:
    if os.path.isfile(top):
        yield top
    for folder, _, names in os.walk(top):
        for path in (os.path.join(folder, name) for name in sorted(names)):
            # Docker keeps links to its plugins beside its login.
            if os.path.isfile(path) and not (os.path.islink(path) and os.access(path, os.X_OK)):
                yield path


def _holds_a_secret(path: str) -> bool:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), errors="replace") as file:
        return any(map(keys.opens_something_outside, statements(file.read(_DOTENV_BYTES))))
