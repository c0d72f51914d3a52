"""Whether everything that pinfold needs is installed and switched on."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec

from sandbox_core.confine.platforms import new_watcher
from sandbox_core.doctor.finding import Finding
from sandbox_core.host.place import Place
from sandbox_core.host.programs import system_program
from sandbox_core.log import logged
from sandbox_core.policy.model import Policy
from sandbox_core.report.audit.export.exporter import last_problem
from sandbox_core.setup import plugin
from sandbox_core.setup.runtime import installed_python

# Most are imported only when needed, so a missing one would otherwise show in mid-session.
LIBRARIES = (
    "cryptography", "dns", "filelock", "h11", "jsonschema", "pathspec", "platformdirs",
    "questionary", "rich", "tomli", "tree_sitter", "tree_sitter_bash",
)  # fmt: skip
UNTRIED_ON_MACOS = "The macOS backend has not yet been run on a Mac, only against a model."
_LINUX = sys.platform == "linux"
_REINSTALL = "Run pinfold's install.sh again."


def dependencies(place: Place) -> Iterator[Finding]:
    if missing := [name for name in LIBRARIES if find_spec(name) is None]:
        yield Finding("fail", f"Python cannot import {', '.join(missing)}.", _REINSTALL)
    else:
        yield Finding("ok", f"Python {platform.python_version()} has every library.")
    if git := system_program("git"):
        yield Finding("ok", f"git is {git}.")
    else:
        fix = "Install it with the system's package manager."
        yield Finding("fail" if place.git_dir else "warn", "git is not in a system folder.", fix)
    python = installed_python(place.folders)
    if python and not (os.access(python, os.X_OK) and os.access(place.folders.entry, os.X_OK)):
        yield Finding(
            "fail", f"The hooks cannot run {python} or {place.folders.entry}.", _REINSTALL
        )
    elif python and plugin.registered(place.config_dir):
        yield Finding("ok", "Claude Code has the plugin.")
    else:
        message = "Claude Code does not have the plugin, so its file tools are not judged."
        yield Finding("warn", message, "Run: pinfold install")


def bubblewrap(policy: Policy) -> Iterator[Finding]:
    """If it is missing or broken, the first gate says so, with the fix."""
    if _LINUX and (program := policy.bwrap_path or system_program("bwrap")):
        with logged(OSError, subprocess.SubprocessError):
            argv, quiet = [program, "--version"], subprocess.DEVNULL
            said = subprocess.check_output(argv, env={}, cwd="/", stderr=quiet, timeout=30)
            yield Finding("ok", f"{os.fsdecode(said).strip()} is {program}.")


def watching(place: Place) -> Iterator[Finding]:
    """To be asked while a session holds its own watches."""
    with closing(new_watcher()) as watcher:
        if _LINUX and not watcher.watch(place.root, _Deaf()):
            yield Finding(
                "warn",
                "inotify's limit is used up, or the project is on a network or Windows drive. "
                "Folders are looked through before each command instead, which is slower.",
                "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances with sysctl, "
                "or move the project to a local disk.",
            )


def collector(place: Place, policy: Policy) -> Iterator[Finding]:
    if policy.collector is None:
        return
    problems = last_problem(place.folders.project_state(place.root), policy.collector)
    for problem in problems:
        message = problem.message[:1].upper() + problem.message[1:]
        yield Finding("warn", message, problem.fix, problem.origin)
    if not problems:
        yield Finding("note", f"The audit log is set to go to {policy.collector.url}.")


def in_force(policy: Policy) -> Iterator[Finding]:
    if policy.enabled:
        yield Finding("ok", f"pinfold is on here, with the profile {policy.profile}.")
    else:
        message = "pinfold is off here. The gates below hold for `pinfold run` only."
        yield Finding("warn", message, "Run: pinfold enable")
    if os.environ.get("PINFOLD") == "off" and not policy.locked_on:
        message = "PINFOLD=off is set, so Claude Code started from here skips pinfold."
        yield Finding("warn", message, "Run: unset PINFOLD")
    if policy.builtin_forced:
        message = "Claude Code's own sandbox confines its commands. The probes test pinfold's."
        yield Finding("note", message, origin=policy.builtin_forced)
    for problem in policy.problems:
        fix = problem.fix or "Change or remove that setting."
        yield Finding(
            "warn", problem.message[:1].upper() + problem.message[1:], fix, problem.origin
        )
    yield Finding("note", UNTRIED_ON_MACOS)


class _Deaf:
    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        """Only whether a watch can be had is of interest."""
