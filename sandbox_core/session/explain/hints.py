"""Known failures whose output names no path or host."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import printable
from sandbox_core.session.explain.masked_secrets import about_secrets
from sandbox_core.session.session import Session

_MAX_VARIABLES = 3
_MAX_FILES = 50
# What a program prints, the platform on which the sandbox causes that, and the way round it.
_KNOWN = (
    (
        r"[Ww]atchman (crawl failed|error)|watchman .*get-sockname|Watchman: .*(denied|permitted)",
        "",
        "Watchman is a service outside the sandbox. Run: jest --no-watchman",
    ),
    (
        r"(permission denied|operation not permitted) while trying to connect to the [Dd]ocker"
        r"|docker\.sock.*(permission denied|operation not permitted)",
        "",
        "Docker's socket would open the whole host, so it is shut. Ask the user to add "
        '"docker *" to sandbox.excludedCommands, then run docker alone on its line.',
    ),
    (
        r"unix_listener: cannot bind to path",
        "",
        "ssh cannot share connections from the sandbox. Run it with: -o ControlPath=none",
    ),
    (
        r"ERR_PNPM_UNEXPECTED_STORE|ERR_PNPM_ABORTED_REMOVE_MODULES_DIR_NO_TTY",
        "",
        "node_modules was installed from another pnpm store than the sandbox's. "
        "Run: pnpm install --config.confirmModulesPurge=false",
    ),
    (
        r"(?i)cross-device link.*/tmp/|/tmp/.*cross-device link",
        "linux",
        "/tmp is a mount of its own in the sandbox, so nothing can be renamed out of it. "
        "Run it with TMPDIR set to a folder in the project.",
    ),
    (
        r"No usable sandbox|Failed to move to new namespace|SUID sandbox helper",
        "linux",
        "Chromium's own sandbox cannot start inside this one. Start it with --no-sandbox.",
    ),
    (
        r'"no new privileges" flag is set|sudo: .*(owned by uid|effective uid is not 0)',
        "linux",
        "nothing can gain privileges in the sandbox. Ask the user to run it in their own terminal.",
    ),
    (
        r"OSStatus -26276|x509: .*(trustd|SecPolicyCreateSSL)",
        "darwin",
        "Go programs such as gh, gcloud and terraform check certificates through trustd, which is "
        "shut. Ask the user to set sandbox.enableWeakerNetworkIsolation to true.",
    ),
)
_AGENT = re.compile(
    r"Permission denied \(publickey|Error connecting to agent|Couldn't get agent socket"
    r"|connection to your authentication agent|gpg failed to sign"
)
_GIT_IS_STUCK = re.compile(r"would be overwritten by|not uptodate")


def hints(session: Session, command: str, output: str, status: int) -> list[str]:
    if not output:
        return []
    may_have_failed = status or re.search(r"[|;\n]", command)
    found = [
        text
        for sign, platform, text in _KNOWN
        if may_have_failed and sys.platform.startswith(platform) and re.search(sign, output)
    ]
    if sign := _AGENT.search(output):
        found += _about_keys(session, sign[0])
    if _GIT_IS_STUCK.search(output):
        found += _about_hidden_files(session, output)
    if may_have_failed:
        found += about_secrets(session, output)
    if status:
        found += _about_git(session, output)
        found += _about_variables(session, command, output)
    return [printable(f"pinfold: {text}") for text in found]


def _about_keys(session: Session, sign: str) -> Iterator[str]:
    policy = session.settings()
    if policy.all_unix_sockets:
        return
    ask = "Ask the user to add {} to sandbox.network.allowUnixSockets."
    if "gpg" in sign:
        if not policy.unix_sockets:
            where = "the path from `gpgconf --list-dirs agent-socket`"
            yield f"signing keys are hidden, and their agent is shut. {ask.format(where)}"
    elif socket := session.environ.get("SSH_AUTH_SOCK"):
        if real_path(socket) not in (entry.value for entry in policy.unix_sockets):
            where = f'"{socket}"'
            yield f"SSH keys are hidden, and their agent is shut. {ask.format(where)}"
    elif "publickey" in sign and session.hidden_under(f"{session.place.home}/.ssh"):
        yield f"SSH keys are hidden, and no agent runs. {ask.format('the socket of an ssh-agent')}"


def _about_git(session: Session, output: str) -> Iterator[str]:
    stopped = (
        r"could not detach HEAD|strategy \w+ failed|(?m:^Updating \w+\.\.)|Could not reset index"
    )
    refused = r"unable to (unlink old|create file) .*(Read-only|busy|not permitted)"
    if re.search(refused, output) and re.search(stopped, output):
        yield (
            "git stopped part-way at a protected file, and may have changed other files: see "
            "`git status`. Ask the user to undo those, and run this in their own terminal."
        )
    if "Cannot save the current status" in output and session.settings().git_access == "ticket":
        yield "all worktrees share the stash, so a ticket cannot use it. Commit instead."


def _about_hidden_files(session: Session, output: str) -> Iterator[str]:
    names = re.findall(r"^\t(.+)$|Entry '(.+)' not uptodate", output, re.MULTILINE)
    files = session.policy().files.for_commands()
    for name in map("".join, names[:_MAX_FILES]):
        if files.access(os.path.join(session.place.root, name)) == "hide":
            yield (
                f"{name} is hidden, so git cannot update it. "
                "Ask the user to run this git command in their own terminal."
            )
            return


def _about_variables(session: Session, command: str, output: str) -> list[str]:
    named = {*re.findall(r"\$\{?(\w+)", command), *re.findall(r"\b[A-Z][A-Z0-9_]+\b", output)}
    policy = session.settings()
    masked = {mask.source for mask in policy.credentials.masks}
    return [
        f"{name} is unset for commands. Rule: {rule}. To use it without seeing it, ask the user "
        f"to run: pinfold credentials mask {name}"
        for name in sorted(named.intersection(session.environ) - masked)
        if (rule := policy.variables.hidden_by(name, session.environ[name]))
    ][:_MAX_VARIABLES]
