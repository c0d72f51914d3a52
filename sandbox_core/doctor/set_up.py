"""Checks that all which pinfold needs, Claude Code included, is installed and switched on."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.dialog import answering_hooks
from sandbox_core.confine.platforms import new_watcher
from sandbox_core.containers import requirements
from sandbox_core.doctor.finding import Finding
from sandbox_core.git.program import git_program
from sandbox_core.host import client_version
from sandbox_core.host.place import Place
from sandbox_core.host.programs import system_program
from sandbox_core.log import logged
from sandbox_core.policy.decision import ASKS_FIRST
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.audit.export.exporter import last_problem
from sandbox_core.report.explain.resources import decide_containers
from sandbox_core.setup import plugin
from sandbox_core.setup.answers import container_file
from sandbox_core.setup.runtime import installed_python

UNTRIED_ON_MACOS = "The macOS backend has not yet been run on a Mac, only against a model."
_LINUX = sys.platform == "linux"
_REINSTALL = "Run pinfold's install.sh again."


def dependencies(place: Place) -> Iterator[Finding]:
    yield _libraries()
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


def _libraries() -> Finding:
    """Most are imported only when needed, so a missing one would otherwise show in mid-session."""
    try:
        from packaging.requirements import Requirement

        listed = map(Requirement, metadata.requires("pinfold") or ())
    except ImportError as error:  # It is raised for pinfold's own metadata too.
        return Finding("fail", f"Python lacks {error.name}.", _REINSTALL)
    lacking = []
    for needed in (r for r in listed if not r.marker or r.marker.evaluate({"extra": ""})):
        versions = (each.version for each in metadata.distributions(name=needed.name))
        if not ((found := next(versions, None)) and needed.specifier.contains(found, True)):
            lacking.append(f"{needed.name}{needed.specifier}")
    if lacking:
        return Finding("fail", f"Python lacks {', '.join(lacking)}.", _REINSTALL)
    return Finding("ok", f"Python {platform.python_version()} has every library.")


def containers(place: Place, policy: Policy) -> Iterator[Finding]:
    """Name what the engine lacks, if containers are on or the project seems to use them."""
    if not (policy.containers or (file := container_file(place.root))):
        return
    if not policy.containers:
        fix = decide_containers(policy).fixes[0].removesuffix(ASKS_FIRST)
        yield Finding("note", f"This project has {file}, but containers are off. {fix}")
    if not _LINUX:
        return
    for what, fix in (lacks := requirements.missing()):
        fix = f"Run: {fix}" if fix.startswith("sudo ") else f"To mend it, {fix}."
        if policy.containers:
            yield Finding("fail", f"Containers cannot start: {what}.", fix)
        else:
            yield Finding("note", f"Containers could not start: {what}. {fix}")
    if policy.containers and not lacks:
        yield Finding("ok", "This machine has what containers need.")


def git(place: Place) -> Iterator[Finding]:
    """Name the git that pinfold runs. That is chosen as the policy is loaded."""
    if program := git_program():
        yield Finding("ok", f"git is {program}.")
    else:
        fix = "Install it with the system's package manager."
        yield Finding("fail" if place.git_dir else "warn", "git is not in a system folder.", fix)


def bubblewrap(policy: Policy) -> Iterator[Finding]:
    """Name bubblewrap's version. If it is missing or broken, the first gate says so."""
    if sys.platform == "linux":
        from sandbox_core.confine.linux import apparmor

        if leftover := apparmor.leftover():
            yield Finding("warn", *leftover)
    if _LINUX and (program := policy.bwrap_path or system_program("bwrap")):
        with logged(OSError, subprocess.SubprocessError):
            argv, quiet = [program, "--version"], subprocess.DEVNULL
            said = subprocess.check_output(argv, env={}, cwd="/", stderr=quiet, timeout=30)
            yield Finding("ok", f"{os.fsdecode(said).strip()} is {program}.")


def watching(place: Place) -> Iterator[Finding]:
    """Warn if inotify has no watch to spare. The caller's session holds its own meanwhile."""
    with closing(new_watcher()) as watcher:
        if _LINUX and not watcher.watch(place.root, _NullListener()):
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
    yield from map(Finding.of_problem, problems)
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
    yield from map(Finding.of_problem, policy.problems)
    yield Finding("note", UNTRIED_ON_MACOS)


class _NullListener:
    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        """Only whether a watch can be had is of interest."""


def claude_code(place: Place, enabled: bool) -> Iterator[Finding]:
    """Check that Claude Code is new enough, and start it to see that it runs the hooks."""
    claude = plugin.find_claude(place)
    if claude is None:
        message = "Claude Code was not found, so its version and its hooks are not checked."
        yield Finding("warn", message, "Put `claude` on PATH.")
        return
    version = plugin.version(claude, place)
    if version is None or version < client_version.OLDEST:
        said = f"is {client_version.dotted(version)}" if version else "does not tell its version"
        oldest = client_version.dotted(client_version.OLDEST)
        message = f"{claude} {said}. Before {oldest}, tool calls are refused."
        yield Finding("fail", message, "Run: claude update")
        return
    yield Finding("ok", f"Claude Code {client_version.dotted(version)} is {claude}.")
    # A session that runs doctor may have the plugin by --plugin-dir, which leaves no record.
    needed = enabled and "CLAUDE_PLUGIN_ROOT" not in os.environ
    if not (needed or plugin.registered(place.config_dir)):
        return
    yield from _dialogs(place)
    if plugin.hooks_run(claude, place):
        yield Finding("ok", "Claude Code was started, and ran pinfold's hook.")
    else:
        message = "Claude Code was started, and ran no hook of pinfold's, so no tool is judged."
        fix = "Run `pinfold install`. If this stays, `claude plugin list` shows what did not load."
        yield Finding("fail", message, plugin.obstacle(place) or fix)


def _dialogs(place: Place) -> Iterator[Finding]:
    events, server = answering_hooks.DIALOG_EVENTS, answering_hooks.SERVER
    if file := answering_hooks.find(place, Flags(), events, server):
        yield Finding(
            "note",
            f"pinfold opens no dialog, since a hook in {tilde(file, place.home)} could answer it.",
            "Give that hook a matcher that lists its own MCP servers by name.",
        )
