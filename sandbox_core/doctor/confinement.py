"""The first gate: the sandbox confines, and no setting opens a way out of it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from sandbox_core.doctor.finding import REPORT, Finding
from sandbox_core.doctor.probing import Probed
from sandbox_core.fs.links import real_path
from sandbox_core.host.symptoms import SERVICES
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import tilde

_WHOLE_HOST = re.compile(r"docker|podman|containerd|crio|colima|orbstack|libvirt|lxd|incus")
_LAUNCHERS = ("com.apple.coreservices.launchservicesd", "com.apple.coreservices.appleevents")
# Given any arguments, each of these runs any program.
_INTERPRETERS = r"(ba|da|z|k|fi)?sh|python[\d.]*|node|deno|bun|ruby|perl|php"
# Each of these finds what to run in the folder where it starts.
_RUNNERS = re.compile(
    r"\b(make|just|pytest|tox|npx|bunx|pre-commit|(npm|pnpm|yarn|bun|uv|poetry|cargo|go) "
    r"(run|test|start|exec|build)|python[\d.]* -m)(?![\w./-])"
)
_RUNS_ANYTHING = re.compile(
    rf"{_INTERPRETERS}|env|sudo|xargs|find|awk|eval|"
    r"exec|make|npx|npm|pnpm|yarn|uv|uvx|pip3?|cargo|go|git"
)


def probes(probed: Probed, policy: Policy) -> Iterator[Finding]:
    if probed.wrote_outside:
        rule = policy.files.write(probed.wrote_outside)
        fix = "Start in a project's own folder, and open only the folders that it needs."
        message = "A command made a file in your home folder."
        yield Finding("fail", message, fix if rule.allowed else REPORT, rule.origin)
    else:
        yield Finding("ok", "A write outside the writable folders was refused.")
    if not probed.reached_socket:
        yield Finding("ok", "A Unix socket of the host was out of reach.")
    elif not policy.all_unix_sockets:
        fix = "List single sockets in sandbox.network.allowUnixSockets, not their folder."
        yield Finding("fail", "A command reached a new Unix socket of the host, in /tmp.", fix)
    if not probed.reached_port:
        yield Finding("ok", "An unlisted port of this machine was out of reach.")
    else:
        yield Finding("fail", "A command reached an unlisted port of this machine.", REPORT)


def sockets(policy: Policy) -> Iterator[Finding]:
    if policy.all_unix_sockets:
        yield Finding(
            "fail",
            "Every Unix socket of the host is open: Docker's, the desktop's, the SSH agent's.",
            "Set allowAllUnixSockets to false, and list those you need in allowUnixSockets.",
            policy.origins.get("sandbox.network.allowAllUnixSockets"),
        )
    for entry in policy.unix_sockets:
        holds_docker = os.path.exists(os.path.join(entry.value, "docker.sock"))
        if holds_docker or _WHOLE_HOST.search("/".join(entry.value.split("/")[-2:])):
            yield Finding(
                "fail",
                f"{entry.value} gives commands Docker or its like, and with it the whole host.",
                f"Remove it. {SERVICES['Docker'].fix}",
                entry.origin,
            )


def exclusions(policy: Policy) -> Iterator[Finding]:
    for entry in policy.excluded_commands:
        program, *rest = entry.value.replace(":*", " *").split() or [""]
        name = os.path.basename(program)
        open_ended = rest[:1] == ["*"] or (name.endswith("*") and not rest)
        anything = name.startswith("*") or _RUNS_ANYTHING.fullmatch(name.rstrip("*"))
        fix = 'Name the one command that needs it, as in "docker compose up *", or remove it.'
        script = _script(name, rest)
        runner = _RUNNERS.match(line := " ".join((name, *rest)))
        any_task = runner and line[runner.end() :].lstrip().startswith("*")
        if (anything and (open_ended or rest[:2] == ["-c", "*"])) or any_task or "*" in script:
            message = f'The exclusion "{entry.value}" can run any program outside the sandbox.'
            yield Finding("fail", message, fix, entry.origin)
        elif open_ended or name.startswith("*"):
            message = f'The exclusion "{entry.value}" is broad: any arguments run outside.'
            yield Finding("warn", message, fix, entry.origin)
        elif runner:
            message = f'The exclusion "{entry.value}" runs project files that commands can change.'
            yield Finding("warn", message, "Remove it, and open what it needs.", entry.origin)
        elif ("/" in program and _changeable(program, policy)) or _changeable(script, policy):
            message = f'The exclusion "{entry.value}" runs a file that commands can change.'
            yield Finding("warn", message, "Move that program out of the project.", entry.origin)


def _script(program: str, arguments: list[str]) -> str:
    """Return the script that an interpreter is given to run, if this is one."""
    operands = (word for word in arguments if not word.startswith("-"))
    return next(operands, "") if re.fullmatch(_INTERPRETERS, program) else ""


def _changeable(name: str, policy: Policy) -> bool:
    """Return whether commands can change this file. A relative name may be any file."""
    path = os.path.expanduser(name)
    if os.path.isabs(path):
        return policy.files.write(real_path(path)).allowed
    return bool(name)


def switches(policy: Policy) -> Iterator[Finding]:
    if not policy.fail_if_unavailable:
        key = "sandbox.failIfUnavailable"
        message = "If the sandbox cannot start, commands run without it."
        yield Finding("warn", message, f"Remove {key}.", policy.origins.get(key))
    for entry in policy.allowed_tools:
        message = f"The tool {entry.value} is left unchecked, and acts outside the sandbox."
        yield Finding("warn", message, "Remove it from pinfold.allowTools.", entry.origin)
    for entry in policy.mach_lookup if sys.platform == "darwin" else ():
        if any(fnmatchcase(service, entry.value) for service in _LAUNCHERS):
            message = f"The Mach service {entry.value} lets commands start programs outside."
            yield Finding("fail", message, "Remove it, or name a narrower one.", entry.origin)


def search_path(policy: Policy, environ: Mapping[str, str]) -> Iterator[Finding]:
    files = policy.files.for_commands()
    for folder in dict.fromkeys(os.get_exec_path(environ)):
        real = real_path(folder)
        if files.write(os.path.join(real, "program")).allowed:
            yield Finding(
                "warn",
                f"{tilde(real, files.home)} is on PATH, and commands can write there. A program "
                "left there runs unconfined in your own shell.",
                "Take it off PATH, or add it to sandbox.filesystem.denyWrite.",
            )
