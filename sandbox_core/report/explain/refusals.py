"""Finds the refusals behind the writes that the broker saw fail, and behind printed errors."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sandbox_core.confine.platforms import REMAPS
from sandbox_core.fs.access import decide_access
from sandbox_core.fs.links import real_path
from sandbox_core.host.toolchains import IN_THEIR_TERMINAL
from sandbox_core.host.ways_out import listening_ports, without_open_port
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.files import Effect
from sandbox_core.policy.patterns import inside, lineage, tilde
from sandbox_core.report.explain.evidence import complaints, local_ports_in, paths_in
from sandbox_core.report.explain.fixes import (
    gnupg_fix,
    gnupg_home,
    is_only_unlisted,
    is_shared,
    made_by,
    with_fix_for_a_name,
    with_narrowest_fix,
    without_way_out,
)
from sandbox_core.report.explain.refused_names import refused_by_name
from sandbox_core.report.explain.resources import decide_socket
from sandbox_core.snapshot import Snapshot
from sandbox_core.writes.refused import Attempt, RefusedWrite, is_incidental

# The errors by which each kernel refuses. Any other one is the program's own trouble.
_ON_READ = ("EACCES",) if sys.platform == "linux" else ("EPERM",)
_ON_WRITE = ("EROFS", "EBUSY") if sys.platform == "linux" else ("EPERM",)
_CONSOLE = r"/dev/(k?mem|port|uinput|uhid|input/|console|tty\d|vcs)"
_AT_EACH_END = 10  # Of a flood of refused writes, this many are explained at each end.
_WRITING = r"(?i)\b(touch|mkdir|tee|creat|writ|remov|renam|unlink)"
_OF_A_SHELL = r"\S*sh: "  # At an absent file, a shell's own error is that of a redirection.
_ATTEMPTS: dict[Attempt, str] = {
    "name": r"\b(rm|mv|ln|remove|unlink|rename)\b",
    "folder": r"\b(mkdir|create (leading )?director)",
    "file": r"^touch: |^\S*sh: ",
}
_UNTRAPPED = r"(?i)\b(f?utimes?\w*|times|ownership|group|l?chown|chgrp|\w*attr\w*)\b"


def refusals_of(now: Snapshot, writes: Iterable[RefusedWrite]) -> Iterator[Decision]:
    """The refusals behind the writes that the broker failed by a rule, without an explanation."""
    if ruled := [write for write in writes if not write.decision]:
        for path, error, _, attempt in dict.fromkeys(
            (*ruled[:_AT_EACH_END], *ruled[-_AT_EACH_END:])
        ):
            if error == errno.EACCES:
                yield from filter(None, [_of_socket(now, path)])
                continue
            # gpg tries to lock its folder, and does without if it has its agent.
            is_lock = path.startswith(f"{gnupg_home(now)}/.#lk") and not gnupg_fix(now)
            if not is_lock and (found := _of_write(now, errno.errorcode[error], path, attempt)):
                yield found


def refusals_in(now: Snapshot, output: str, cwd: str | None) -> Iterator[Decision]:
    """The refusals behind the errors in a command's output.

    Without `cwd`, a relative path could be any file, and is passed over. With a broker,
    `refusals_of` has each refused write, and one that only the output shows may be from an old log.
    """
    for error, line in complaints(output):
        is_shut = error == "EPERM" and "connect" in line.lower() and any(local_ports_in(line))
        if error == "ECONNREFUSED" or (is_shut and sys.platform == "darwin"):
            yield from filter(None, (_of_port(now, port) for port in local_ports_in(line)))
            continue
        home = now.place.home
        found = paths_in(line, lambda name: os.path.lexists(os.path.join(cwd or "/", name)))
        names = (home + name[1:] if inside(name, "~") else name for name in found)
        joined = (os.path.join(cwd or "", name) for name in names if "\0" not in name)
        paths = filter(os.path.isabs, joined)
        # The last path is tried first, since in a copy or a link it is the one that is written.
        seen = now.brokered and error == "EROFS" and not re.search(_UNTRAPPED, line)
        last_first = map(os.path.normpath, reversed(list(paths)))
        refused = (
            _of_unlisted(now, error, path, line)
            or _of_path(now, error, path, seen, _attempt_in(line))
            for path in last_first
        )
        if decision := next(filter(None, refused), None):
            yield decision


def _attempt_in(line: str) -> Attempt:
    """What the words of an error say was tried, for where no broker has seen it."""
    words = re.sub(r"\S*/\S*", "", line)
    return next((attempt for attempt, sign in _ATTEMPTS.items() if re.search(sign, words)), "")


def _of_unlisted(now: Snapshot, error: str, path: str, line: str) -> Decision | None:
    """Explains an error at an entry that is hidden by default, where a read is not the whole story.

    A hidden folder stops a connection or a write as early as a read, and with the same error.
    """
    files = now.command_files
    if error not in ("ENOENT", *_ON_READ) or not is_only_unlisted(files, path):
        return None
    if socket := _of_socket(now, path):
        return socket
    if error == "ENOENT":
        return None
    there = next(filter(os.path.lexists, lineage(path)))
    is_redirection = there != path and re.match(_OF_A_SHELL, line)
    if is_redirection or re.search(_WRITING, line.replace(path, "")):
        return _of_write(now, error, path)
    # A tool that looks for an absent file needs to see that it is absent.
    read = decide_access(files, "read", there)
    return None if there == path or read.allowed else with_narrowest_fix(now, read, there)


def _of_path(now: Snapshot, error: str, path: str, seen: bool, attempt: Attempt) -> Decision | None:
    if inside(path, "/dev"):
        return _of_device(now, path) if error in ("ENOENT", *_ON_READ) else None
    if any(inside(path, folder) for folder in ("/proc", "/sys")):
        return None
    files = now.command_files
    if now.settings.private_tmp and inside(path, now.place.temp[0]):
        return None  # the command meant its own /tmp
    read = decide_access(files, "read", path)
    if error == "ENOENT":
        concealed = not read.allowed and os.path.exists(path)
        return with_narrowest_fix(now, read, path) if concealed else None
    if error in _ON_READ and not read.allowed and not (REMAPS and now.stand_in(path)):
        return with_narrowest_fix(now, read, path)
    if error in _ON_READ and (socket := _of_socket(now, path)):
        return socket
    if error not in _ON_WRITE:
        return None
    if seen and not (is_incidental(path) or decide_access(files, "write", path).allowed):
        return None
    return _of_write(now, error, path, attempt)


def _of_write(now: Snapshot, error: str, path: str, attempt: Attempt = "") -> Decision | None:
    write = decide_access(now.command_files, "write", path)
    if write.allowed and error == "EBUSY":
        return _of_pinned(now, path) or _of_opened_alone(now, write, path)
    if write.allowed and attempt == "name" and os.path.lexists(path):
        return _of_opened_alone(now, write, path)
    if write.allowed and not REMAPS:
        return refused_by_name(now, real_path(path))
    if write.allowed:
        return _of_new_name(now, write, path, attempt)
    # What the user could not write either, no grant would open.
    there = next(folder for folder in lineage(path) if os.path.exists(folder))
    return with_narrowest_fix(now, write, path, attempt) if os.access(there, os.W_OK) else None


def _of_opened_alone(now: Snapshot, write: Decision, path: str) -> Decision | None:
    """Explains that a path which is open by itself cannot be removed or replaced."""
    if not REMAPS or now.command_files.access(real_path(os.path.dirname(path))) == "write":
        return None
    reason = "it is open by itself, and its folder is not"
    refusal = Decision(False, "remove or replace", write.subject, reason)
    return with_fix_for_a_name(now, refusal, path, "name")


def _of_new_name(now: Snapshot, write: Decision, path: str, attempt: Attempt) -> Decision | None:
    """Explains a failed write that the rules allow, since a mount can open only what exists."""
    files, folder = now.command_files, real_path(os.path.dirname(path))
    if os.path.lexists(path) or files.access(folder) == "write":
        return None
    real = os.path.join(folder, os.path.basename(path))
    named = any(
        r.effect is Effect.ALLOW_WRITE and not r.pattern.parts for r, _ in files.matches(real)
    )
    if named or is_shared(folder, now.place):
        opened, reason = real, "it does not exist yet, and has to be made outside the sandbox"
        fixes: tuple[str, ...] = (
            files.grant_fixes("write", real, made_by(attempt))[0],
            "Or ask the user to make it.",
        )
    else:
        reason = "commands can make a file only in a folder that is writable as a whole"
        opened, fixes = folder, files.grant_fixes("write", folder)
    refusal = replace(write, allowed=False, reason=reason, fixes=fixes)
    return without_way_out(now, refusal, real, opened)


def _of_pinned(now: Snapshot, path: str) -> Decision | None:
    """A writable folder cannot be moved or removed while it holds something protected."""
    folder, files = real_path(path), now.command_files
    for held in sorted(path for path in now.findings.places if inside(path, folder)):
        if not (decision := files.write(held)).allowed:
            reason = f"it holds {decision.subject}, which has to stay where it is"
            subject = tilde(folder, files.home)
            fix = "Move or remove the rest of it, and ask the user to finish."
            return Decision(False, "move or remove", subject, reason, decision.origin, (fix,))
    return None


def _of_socket(now: Snapshot, path: str) -> Decision | None:
    if not (_is(stat.S_IFSOCK, path) and os.access(path, os.W_OK)):
        return None
    decision = decide_socket(now.policy, path)
    return None if decision.allowed else decision


def _of_device(now: Snapshot, path: str) -> Decision | None:
    own = ("/dev/tty", "/dev/pts", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr")
    if any(inside(path, name) for name in own) or not _is(stat.S_IFCHR, path):
        return None
    if real_path(path) in now.devices() or not os.access(path, os.R_OK):
        return None
    fix = f'To allow it, ask the user to add "{path}" to pinfold.devices.'
    if re.match(_CONSOLE, real_path(path)):
        fix = f"It would open the whole host. {IN_THEIR_TERMINAL}"
    return Decision(False, "open", path, "the host's devices are shut", fixes=(fix,))


def _of_port(now: Snapshot, port: int) -> Decision | None:
    """The refusal of a local port, if a host's service listens there and so was meant."""
    if port not in _host_ports():
        return None
    decision = now.settings.network.decide("localhost", port)
    return None if decision.allowed else without_open_port(decision)


def _host_ports() -> set[int]:
    if sys.platform == "darwin":
        from sandbox_core.confine.macos.loopback import hosts_ports

        return {port for protocol, port in hosts_ports(lambda _: False) if protocol == "tcp"}
    return listening_ports()


def _is(kind: int, path: str) -> bool:
    try:
        return stat.S_IFMT(os.stat(path).st_mode) == kind
    except OSError:
        return False
