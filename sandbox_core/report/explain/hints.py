"""Advice for known failures whose output names no path or host."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from sandbox_core.confine.backend import NO_DATAGRAM_SOCKETS, NO_UNIX_SOCKETS
from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.host.symptoms import SERVICES, SYMPTOMS, Symptom
from sandbox_core.host.toolchains import LOGINS, TOOL_SETTINGS, Login
from sandbox_core.policy.masks import Mask
from sandbox_core.policy.model import Limits
from sandbox_core.policy.origin import Origin
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.explain.fixes import (
    gnupg_fix,
    gnupg_home,
    is_only_unlisted,
    login_files,
    login_fix,
    variable_fix,
    with_narrowest_fix,
)
from sandbox_core.report.explain.masked_secrets import about_secrets
from sandbox_core.report.explain.refused_names import about_repositories
from sandbox_core.report.explain.resources import decide_socket
from sandbox_core.report.mailbox import Mailbox
from sandbox_core.report.outcome import Outcome
from sandbox_core.snapshot import Snapshot

_MAX_VARIABLES = 3
_MAX_FILES = 50
_NOT_FOUND = 127  # A shell ends with this status where there is no such program.
_SSH_AGENT = (
    "permission denied (publickey", "error connecting to agent", "couldn't get agent socket",
    "connection to your authentication agent",
)  # fmt: skip
_GPG_AGENT = (
    "gpg failed to sign", "can't connect to the agent", "can't connect to the gpg-agent",
    "no agent running", "no secret key", "no default secret key",
)  # fmt: skip
_GIT_IS_STUCK = ("would be overwritten by", "not uptodate")
# After status 0, only these tell a program that misses a variable from a listing that names it.
_TROUBLE = (
    "error", "missing", "required", "not set", "unset", "unbound", "undefined", "not defined",
    "must be", "must set", "not found", "notpresent", "unauthorized",
)  # fmt: skip
# This finds the first word of each command on a line, and of one that a runner starts.
# A variable's value is bounded, since each `&` or `;` of a long word begins another search.
_PROGRAM = re.compile(r"(?:^|[;&|(\n]|\b(?:npx|uvx|exec|run|-m) ) *(?:\w+=\S{0,300} +)*([\w./+-]+)")
_DOTFILE = re.compile(r"~/(?:\.config/|\.(?!claude$))([\w-]+?)(?:rc)?(?:\.[a-z]{1,4})?")
# Commands see the settings file in each of these, though the rest is hidden.
_SETTINGS_FOLDERS = {
    f"~/{os.path.dirname(name)}" for files in TOOL_SETTINGS.values() for name in files.names
}
_FOUND_BY_GREP = r"([^\s:]+:)?\d+:(?!in )"
_REFUSED = ("operation not permitted", "eperm")
_OF_A_SOCKET = re.compile(r"socket|\b(listen|connect) eperm|connecting to /|\bunix|\.sock\b")
_LINES_BEFORE = 4  # a traceback names the call above the error
_TOO_LARGE = r"(?i)file too large|file ?size limit exceeded|EFBIG:"
# As shells and C programs, Node, Python, the JVM and Go put it. A socket gives EAGAIN too.
_NO_TASK = (
    r"(?i)(fork|spawn|thread)[^\n]{0,200}resource temporarily unavailable|can(not|'t) fork"
    r"|spawn[^\n]{0,200} EAGAIN|can't start new thread|(fork|spawn)(?s:.{0,600})BlockingIOError"
    r"|unable to create native thread|failed to create new OS thread"
)


def hints(command: str, output: str, outcome: Outcome, mailbox: Mailbox) -> list[str]:
    """Advice for each failure that the output shows, if pinfold may be its cause."""
    now, status, said = outcome.snapshot, outcome.status, output.lower()

    def shows(signs: Iterable[str]) -> bool:
        return any(sign in said for sign in signs)

    found = [*_about_dotfiles(now, command, output)] if status != _NOT_FOUND else []
    if shows(_SSH_AGENT):
        found += _about_ssh(now, said)
    if shows(_GIT_IS_STUCK):
        found += _about_hidden_files(now, output)
    if not (status or (output and may_hide_a_failure(command))):
        return found
    found += (
        symptom.advice
        for symptom in SYMPTOMS.values()
        if shows(symptom.signs) and sys.platform.startswith(symptom.platform)
        if re.search(symptom.pattern, said) and _has_its_cause(now, symptom)
    )
    found += (
        f"{name} would open the whole host, so it is shut. {service.fix}"
        for name, service in SERVICES.items()
        if shows(service.signs)
        if any(now.environ.get(each) or _is_there(each) for each in service.present)
    )
    found += about_repositories(now, said)
    found += about_secrets(now, output, mailbox)
    found += _about_shut_sockets(outcome, said)
    if "filter 'lfs' failed" in said:
        found += _about_lfs(now)
    if shows(_GPG_AGENT):
        found += _about_gnupg(now)
    logins = {tool: login for tool, login in LOGINS.items() if shows(login.signs)}
    told = [text for tool, login in logins.items() for text in _about_login(now, tool, login)]
    if status:
        found += _about_git(now, output)
    missed = _missed(now, command, output, status)
    missed -= {name for login in logins.values() for name in login.variables if told}
    return [*found, *told, *_about_variables(now, missed)]


def may_hide_a_failure(command: str) -> bool:
    """Whether it has a pipe or a list. Without one, status 0 means success."""
    return bool(re.search(r"[|;\n]", command))


def _about_dotfiles(now: Snapshot, command: str, output: str) -> Iterator[str]:
    """Names a program's hidden settings, since most programs pass over those without a word."""
    by_program, home = _dotfiles(now.hidden, now.place.home), now.place.home
    programs = dict.fromkeys(map(os.path.basename, _PROGRAM.findall(command))) if by_program else ()
    for program in programs:
        for path in by_program.get(program, ()):
            # Where the output names the path, the refusal itself is explained.
            if path not in output and is_only_unlisted(now.command_files, path):
                fix = with_narrowest_fix(now, now.decide("read", path), path).fixes[0]
                yield f"{tilde(path, home)} is hidden, so {program} ran without it. {fix}"


@lru_cache(maxsize=1)
def _dotfiles(hidden: frozenset[str], home: str) -> dict[str, list[str]]:
    """The hidden entries of the home and of ~/.config, by the program that each is named after."""
    found = defaultdict(list)
    for path in sorted(hidden):
        named = _DOTFILE.fullmatch(shown := tilde(path, home))
        if named and shown not in _SETTINGS_FOLDERS:
            found[named[1]].append(path)
    return found


def _has_its_cause(now: Snapshot, symptom: Symptom) -> bool:
    if not symptom.cause:
        return True
    policy = now.settings
    masks, tls = policy.credentials.masks, policy.credentials.tls
    return {
        "trustd": not policy.weaker_network,
        "authority": bool(masks or now.masking.trust or tls.judged or tls.everywhere),
        "binding": not policy.network.local_binding,
        "no engine": not policy.containers,
    }[symptom.cause]


def _is_there(path: str) -> bool:
    return os.path.isabs(path) and os.path.exists(path)


def _about_ssh(now: Snapshot, said: str) -> Iterator[str]:
    policy = now.settings
    if policy.all_unix_sockets:
        return
    if socket := now.environ.get("SSH_AUTH_SOCK"):
        if not (decision := decide_socket(now.policy, socket)).allowed:
            yield f"SSH keys are hidden, and their agent is shut. {decision.fixes[0]}"
    elif "publickey" in said and now.hidden_under(f"{now.place.home}/.ssh"):
        yield (
            "SSH keys are hidden, and no agent runs. Ask the user to start ssh-agent and then "
            "Claude Code, and to run: pinfold allow socket $SSH_AUTH_SOCK"
        )


def _about_shut_sockets(outcome: Outcome, said: str) -> list[str]:
    """Explains a Unix socket that could not be made. The filter refuses it, and tells nobody."""
    if not any(sign in said for sign in _REFUSED) or outcome.snapshot.settings.all_unix_sockets:
        return []
    lines = said.splitlines()
    errors = (at for at, line in enumerate(lines) if any(sign in line for sign in _REFUSED))
    nearby = (line for at in errors for line in lines[max(at - _LINES_BEFORE, 0) : at + 1])
    if not any(map(_OF_A_SOCKET.search, nearby)):
        return []
    return [each for each in outcome.shortcomings if each in (NO_DATAGRAM_SOCKETS, NO_UNIX_SOCKETS)]


def _about_gnupg(now: Snapshot) -> Iterator[str]:
    keys = f"{gnupg_home(now)}/private-keys-v1.d"
    are_hidden = disk.entries(keys) and not now.decide("read", keys).allowed
    if are_hidden and (fix := gnupg_fix(now)):
        yield f"GnuPG's keys are hidden. {fix}"


def _about_login(now: Snapshot, tool: str, login: Login) -> Iterator[str]:
    """Advice on a hidden login, if the user has one and commands have no stand-in for it."""
    masked = {real_path(m.source) if m.kind == "file" else m.source for m in _masks(now)}
    files = login_files(now, login)
    if masked.intersection((*files, *filter(now.environ.get, login.variables))):
        return
    hidden = [name for name in login.variables if _hider(now, name)]
    hidden += (tilde(f, now.place.home) for f in files if not now.decide("read", f).allowed)
    if hidden:
        yield f"the login of {tool}, in {hidden[0]}, is hidden. {login_fix(login, hidden[0])}"


def _about_git(now: Snapshot, output: str) -> Iterator[str]:
    stopped = (
        r"could not detach HEAD|strategy \w+ failed|(?m:^Updating \w+\.\.)|Could not reset index"
    )
    refused = r"unable to (unlink old|create file) .*(Read-only|busy|not permitted)"
    if re.search(refused, output) and re.search(stopped, output):
        yield (
            "git stopped part-way at a protected file, and may have changed other files: see "
            "`git status`. Ask the user to undo those, and run this in their own terminal."
        )
    if "Cannot save the current status" in output and now.settings.git_access == "ticket":
        yield "all worktrees share the stash, so a ticket cannot use it. Commit instead."


def _about_lfs(now: Snapshot) -> Iterator[str]:
    """Names the rule for git-lfs's store, since its error does not say which write failed."""
    store = f"{now.place.common_dir}/lfs/objects"
    if now.place.common_dir and (rule := now.decide("write", store).origin) and rule.way_out:
        yield f"{rule.text}. {rule.way_out}"


def _about_hidden_files(now: Snapshot, output: str) -> Iterator[str]:
    names = re.findall(r"^\t(.+)$|Entry '(.+)' not uptodate", output, re.MULTILINE)
    files = now.command_files
    for name in map("".join, names[:_MAX_FILES]):
        if files.access(os.path.join(now.place.root, name)) == "hide":
            yield (
                f"{name} is hidden, so git cannot update it. "
                "Ask the user to run this git command in their own terminal."
            )
            return


def _missed(now: Snapshot, command: str, output: str, status: int) -> set[str]:
    """The names of the variables that the command may have failed for want of."""
    used = set(re.findall(r"\$\{?(\w+)", command))
    named = {name for name in now.environ if name in output and name.isupper()}
    if not (status or used or named):
        return set()
    if not status:
        lines = (line for line in output.splitlines() if not re.match(_FOUND_BY_GREP, line))
        output = "\n".join(line for line in lines if any(w in line.lower() for w in _TROUBLE))
        if not output:
            return set()
    return used | named.intersection(re.findall(r"\w+", output))


def _about_variables(now: Snapshot, names: set[str]) -> list[str]:
    return [
        f"{name} is unset for commands. Rule: {rule}. {variable_fix(now, name)}"
        for name in sorted(names)
        if (rule := _hider(now, name)) and all(m.source != name for m in _masks(now))
    ][:_MAX_VARIABLES]


def _hider(now: Snapshot, name: str) -> Origin | None:
    value = now.environ.get(name)
    return now.settings.variables.hidden_by(name, value) if value else None


def _masks(now: Snapshot) -> tuple[Mask, ...]:
    return now.settings.credentials.masks


def limit_hints(
    limits: Limits, command: str, output: str, status: int, said: Sequence[str]
) -> list[str]:
    """Names the limit behind an error that the kernel gave a command, and pinfold never saw.

    `said` are the result's other notes, which may have named the limit already.
    """
    if not (output and (status or re.search(r"[|;&\n]", command))):
        return []
    processes = limits.processes if sys.platform == "linux" else None
    signs = (
        (limits.file_size, _TOO_LARGE, "a file seems to have met the size limit"),
        (processes, _NO_TASK, "the sandbox seems to have met its limit on processes and threads"),
    )
    return [
        limit.explain(text)
        for limit, sign, text in signs
        if limit and limit.key not in "".join(said) and re.search(sign, output)
    ]
