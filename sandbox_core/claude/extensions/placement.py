"""Decides where a hook or a server runs: in a sandbox, or outside and away from the project's code.

What stays outside gets no search path that a command can write. If one of its programs may load
code from the folder where it starts, it starts in an empty one.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sandbox_core.claude.extensions import hook_definitions
from sandbox_core.claude.extensions.code_facts import CodeFacts
from sandbox_core.claude.extensions.server_definitions import Identity
from sandbox_core.claude.search_paths import LOADED_FROM, outside_environment
from sandbox_core.config.rules import default_openings
from sandbox_core.config.rules.server_rules import BY_DEFAULT
from sandbox_core.fs import atomic
from sandbox_core.host.place import Place
from sandbox_core.policy.extensions import EVERY, ExtensionRules
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin

_READS_A_VARIABLE = re.compile(r"(?:\$\{?|(?i:env)\w{0,4}(?:\.get)?\W{1,4})([A-Za-z_]\w*)")
# npm looks for a package, its settings and even `node` in the folder where it starts, so it starts
# in the empty one. It runs the server with this as its shell, which goes back to the project.
_NPM_SHELL = b"""#!/bin/sh
if [ . -ef "${0%/*}/not-the-project" ]; then
    cd "$PINFOLD_START" || exit
    export INIT_CWD="$PWD"
    unset PINFOLD_START npm_config_script_shell npm_config_local_prefix
fi
exec /bin/sh "$@"
"""


@dataclass(frozen=True)
class Placement:
    """Where one hook or server runs. With no field set, it runs as Claude Code started it."""

    confined_since: str = ""  # This says why it is confined, and is empty if it is not.
    environ: Mapping[str, str] | None = None  # It runs outside with these variables.
    facts: CodeFacts = field(default_factory=CodeFacts)

    @property
    def variables(self) -> set[str]:
        """The names of the variables that its line and its scripts are seen to read."""
        return {name for text in self.facts.texts for name in _READS_A_VARIABLE.findall(text)}


def leaves_alone(line: str, plugin: str, place: Place, policy: Policy) -> bool:
    """Return whether the hook runs as it came. `plugin` is its CLAUDE_PLUGIN_ROOT."""
    if not policy.extensions.confines_hook(line):
        return True
    return hook_definitions.is_pinfolds(line, plugin, place)


def of_hook(
    line: str, environ: Mapping[str, str], cwd: str, place: Place, policy: Policy
) -> Placement:
    if leaves_alone(line, environ.get("CLAUDE_PLUGIN_ROOT", ""), place, policy):
        return Placement()
    placement = by_its_code(line, environ, cwd, place, policy)
    if hook_definitions.is_the_projects(line, environ, place):
        return Placement("it is one of the project's", facts=_without_scripts(placement))
    return placement


def without_settings(line: str, environ: Mapping[str, str], cwd: str, place: Place) -> Placement:
    """Place a hook while the settings cannot be read, as if they were the defaults."""
    files = FileRules(default_openings.writable(place, private_tmp=False, agent=False), place.home)
    policy = Policy(files, extensions=ExtensionRules(confine_hooks=BY_DEFAULT))
    return of_hook(line, environ, cwd, place, policy)


def of_server(
    line: str,
    environ: Mapping[str, str],
    cwd: str,
    identity: Identity,
    place: Place,
    policy: Policy,
) -> Placement:
    origin = named_by(identity, policy)
    if policy.extensions.excludes_server(identity.name or EVERY) and (identity.name or not origin):
        return Placement()
    placement = by_its_code(line, environ, cwd, place, policy, is_server=True)
    if not (identity.candidates and all(server.trusted for server in identity.candidates)):
        placement = replace(placement, facts=_without_scripts(placement))
    if origin:
        return replace(placement, confined_since=f"of {origin}")
    # A search path that its own definition sets is one that it cannot do without.
    kept = placement.environ or environ
    own = {name for server in identity.candidates for name in server.env} - {"PATH"}
    for name in sorted(filter(LOADED_FROM.fullmatch, own)):
        if environ.get(name) and environ[name] not in kept.get(name, ""):
            return replace(placement, confined_since=f"its {name} leads into the project")
    return placement


def named_by(identity: Identity, policy: Policy) -> Origin | None:
    """Return the entry of `pinfold.mcpServers` that confines the server, if any does.

    A server that no definition accounts for could be any of those that the settings name.
    """
    entries = policy.extensions.servers
    names = [server.name for server in identity.candidates] or [*entries]
    return next(filter(None, map(entries.get, (*names, EVERY))), None)


def outside_start(
    placement: Placement, argv: list[str], given: Mapping[str, str], cwd: str, place: Place
) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the variables that run `argv` outside, as `placement` says.

    `given` are the variables that it came with.
    """
    if placement.environ is None:
        return argv, dict(given)
    environ = dict(placement.environ)
    if not placement.facts.loader:
        return argv, environ
    folder = place.folders.make_private(place.folders.private / "outside")
    empty = place.folders.make_private(folder / "not-the-project")
    if not (shell := folder / "npm-shell").exists() or shell.read_bytes() != _NPM_SHELL:
        atomic.replace(shell, _NPM_SHELL, 0o700)
    if placement.facts.is_server:
        environ |= {"npm_config_script_shell": str(shell), "PINFOLD_START": cwd}
    return ["/bin/sh", "-c", f'cd {shlex.quote(str(empty))} && exec "$@"', "sh", *argv], environ


def _without_scripts(placement: Placement) -> CodeFacts:
    """A confined one may read its scripts, but a repository must not open a file by naming it."""
    return replace(placement.facts, scripts=[])


def by_its_code(
    line: str,
    environ: Mapping[str, str],
    cwd: str,
    place: Place,
    policy: Policy,
    *,
    is_server: bool = False,
) -> Placement:
    """Place a hook or a server by what it runs alone, whoever defined it."""
    from sandbox_core.claude.extensions.project_code import CodeReader

    files = policy.files.for_commands()
    safe = outside_environment(environ, files)
    found = CodeReader(place, files, environ, safe, is_server=is_server).read(line, cwd)
    if found.project_code:
        return Placement(f"it runs {found.project_code}", facts=found)
    if found.loader and found.needs_folder:
        reason = f"it works in the project, from which `{found.loader}` may load code"
        return Placement(reason, facts=found)
    if found.imports_from_folder:
        # This also takes a script's own folder off the path, so that is put back.
        folders = (*found.python_folders, safe.get("PYTHONPATH", ""))
        safe["PYTHONSAFEPATH"] = "1"
        if search_path := os.pathsep.join(filter(None, folders)):
            safe["PYTHONPATH"] = search_path
    return Placement(environ=safe, facts=found)
