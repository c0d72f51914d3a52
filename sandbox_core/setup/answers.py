"""The settings that `pinfold configure` asks about: their values now, and what to change."""

from __future__ import annotations

import glob
import json
import os
import shlex
import sys
from collections.abc import Collection, Mapping
from typing import Any

from sandbox_core.config.rules.server_rules import HOOKS, SERVERS
from sandbox_core.config.settings.reader import read_settings, value_at
from sandbox_core.config.settings.record import users_own
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.grants import read_only_entries
from sandbox_core.policy.hosts import canonical_entry, for_each_port
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import escape, inside, join, tilde

ISOLATION = "pinfold.sessionIsolation"
WORKSPACE = "pinfold.workspaceRoot"
WRITABLE = "sandbox.filesystem.allowWrite"
NETWORK = "pinfold.networkMode"
HOSTS = "sandbox.network.allowedDomains"
REGISTRIES = "sandbox.network.allow"
LOCAL_BINDING = "sandbox.network.allowLocalBinding"
AUTO_ALLOW = "sandbox.autoAllowBashIfSandboxed"
UNSANDBOXED = "sandbox.allowUnsandboxedCommands"
CONTAINERS = "pinfold.containers"
CONFINED_HOOKS, CONFINED_SERVERS = HOOKS, SERVERS

ISOLATIONS = {
    "strict": "This project only",
    "workspace": "Every project in my workspace",
    "custom": "This project and folders that I list",
}
NETWORKS = {
    "custom": "Hosts that I list or approve",
    "blocked": "None",
    "allowed": "Any, but for this machine and denied hosts",
}
_LABELS = {
    ISOLATION: "Where commands may write",
    WORKSPACE: "Your workspace",
    WRITABLE: "More folders to write",
    NETWORK: "Hosts that commands may reach",
    HOSTS: "Hosts to allow",
    REGISTRIES: "For installing only, with no publishing",
    LOCAL_BINDING: "Your browser may reach servers that commands start",
    AUTO_ALLOW: "Sandboxed commands run without asking you",
    UNSANDBOXED: "A command may ask to run outside the sandbox",
    CONTAINERS: "Commands may run containers",
    CONFINED_HOOKS: "Hooks that run the project's code are confined",
    CONFINED_SERVERS: "Confined MCP servers",
}
_CONTAINER_FILE = ("[Dd]ockerfile*", "*.[Dd]ockerfile", "Containerfile", "*compose*.y*ml")


def in_force(place: Place, policy: Policy) -> dict[str, Any]:
    """Return each question's default answer, which is what is in force now."""
    written = {key: origin.text for key, origin in policy.origins.items() if origin.file}
    return {
        ISOLATION: written.get(ISOLATION, "strict"),
        WORKSPACE: written.get(WORKSPACE) or suggested_workspace(place.home),
        NETWORK: policy.network.mode,
        LOCAL_BINDING: policy.network.local_binding,
        AUTO_ALLOW: policy.auto_allow,
        UNSANDBOXED: policy.allow_unsandboxed,
        CONTAINERS: policy.containers,
        CONFINED_HOOKS: bool(policy.extensions.confine_hooks),
    }


def container_file(root: str) -> str | None:
    """Return a Dockerfile or a compose file in the project's top folder, or in one just below."""
    patterns = (folder + name for folder in ("", "*/") for name in _CONTAINER_FILE)
    found = (path for each in patterns for path in sorted(glob.glob(each, root_dir=root)))
    return next(map(printable, found), None)


def suggested_workspace(home: str, platform: str = sys.platform) -> str | None:
    names = ["Developer", "Develop"]
    names = [*names, "Workspace"] if platform == "darwin" else ["Workspace", *names]
    return next((f"~/{name}" for name in names if os.path.isdir(join(home, name))), None)


def changes(
    place: Place,
    file: str,
    answers: Mapping[str, Any],
    now: Mapping[str, Any],
    insist: Collection[str],
) -> dict[str, Any]:
    """Return the new values and the items to add to lists. Raise PinfoldError for a bad answer.

    An answer that only repeats what is in force is not written, unless its key is in `insist`:
    here it would override a later change by the team.
    """
    wanted = {k: v for k, v in answers.items() if k in insist or v != now.get(k)}
    if answers.get(ISOLATION) == "workspace":
        wanted[WORKSPACE] = _workspace(answers.get(WORKSPACE) or now[WORKSPACE], place)
    wanted[WRITABLE] = [escape(_spelled(path, place)) for path in wanted.get(WRITABLE, ())]
    wanted[HOSTS] = [_host(host) for host in wanted.get(HOSTS, ())]
    settings = users_own(read_settings(file))
    wanted[REGISTRIES] = [e for h in wanted.get(REGISTRIES, ()) for e in _for_installs(_host(h))]
    for key in (WRITABLE, HOSTS, REGISTRIES):
        listed = value_at(settings, key) or []
        new = (item for n, item in enumerate(wanted[key]) if item not in wanted[key][:n])
        wanted[key] = [item for item in new if item not in listed]
    if CONFINED_SERVERS in wanted:  # A server that is listed already keeps its settings.
        named = value_at(settings, CONFINED_SERVERS) or {}
        wanted[CONFINED_SERVERS] = {name: {} for name in wanted[CONFINED_SERVERS]} | named
    return {k: v for k, v in wanted.items() if v != [] and v != value_at(settings, k)}


def in_words(key: str, value: Any) -> str:
    """Return one of the `changes` as a line for the user."""
    if isinstance(value, bool):
        text = "yes" if value else "no"
    elif isinstance(value, str):
        text = {ISOLATION: ISOLATIONS, NETWORK: NETWORKS}.get(key, {}).get(value, value)
    else:
        text = ", ".join(dict.fromkeys(e["domain"] if isinstance(e, dict) else e for e in value))
    return printable(f"{_LABELS[key]}: {text}")


def without_effect(
    answers: Mapping[str, Any], changed: Mapping[str, Any], policy: Policy
) -> list[str]:
    """Return a note for each saved answer that another setting overrides."""
    notes = []
    for key, value in changed.items():
        origin = policy.origins.get(key)
        if origin and key != CONFINED_SERVERS and origin.text not in (value, json.dumps(value)):
            notes.append(f"{key}, because of {origin}.")
    if HOSTS in changed and policy.network.mode == "blocked":
        notes.append(f'{HOSTS}, while {NETWORK} is "blocked".')
    for host in answers.get(HOSTS, ()):
        pattern, for_reads = for_each_port(host)[0], host in answers.get(REGISTRIES, ())
        origin = policy.network.narrowed_by(pattern.host, pattern.port or 443)
        if for_reads and not origin and policy.network.listing(pattern.host, pattern.port or 443):
            notes.append(
                f"installing only from {host}. `pinfold status` shows what opens it fully."
            )
        elif origin and not for_reads:
            fix = f"To open it fully, run: pinfold allow host {shlex.quote(host)} --save"
            notes.append(f"every request to {host}, because of {origin}. {fix}")
    if answers.get(ISOLATION) == "strict":
        listed = (rule.origin for rule in policy.files.rules if rule.origin.key == WRITABLE)
        notes += (f"writing to the project only, because of {o}." for o in dict.fromkeys(listed))
    return notes


def _for_installs(host: str) -> list[dict[str, str]]:
    """Return entries that allow reads, and the POSTs of `npm audit` and of a git fetch."""
    audit = {"domain": host, "path": "/**/-/npm/v1/security/**"}
    return [*read_only_entries(host), audit]


def _workspace(text: str | None, place: Place) -> str:
    if not text:
        raise PinfoldError("say which folder holds your projects, with --workspace-root FOLDER.")
    spelled = _spelled(text, place)
    real = real_path(os.path.expanduser(spelled))
    if not os.path.isdir(real):
        raise PinfoldError(printable(f"the workspace root {text} is not a folder."))
    if inside(place.home, real):
        raise PinfoldError(printable(f"{text} holds your whole home. Choose a folder inside it."))
    return spelled


def _spelled(text: str, place: Place) -> str:
    """Respell a path typed in this folder, so that it means the same in any settings file."""
    if not text.strip():
        raise PinfoldError("a path cannot be empty.")
    return tilde(os.path.abspath(os.path.expanduser(text)), place.home)


def _host(text: str) -> str:
    try:
        return canonical_entry(text)
    except ValueError as error:
        raise PinfoldError(printable(f"{text} is not a host: {error}.")) from None
