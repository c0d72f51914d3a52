"""The script that Claude Code builds around a command, and what goes back once it has run.

    source SNAPSHOT 2>/dev/null || true && [ENV FILE\\n: && ]CLEAN-UP
        && eval 'COMMAND' [< /dev/null] && pwd -P >| CWD_FILE

Its form is not a documented one. What is not recognised stays empty, and a script with no
recognised command matches no admission, so it runs in the sandbox as it came.
"""

from __future__ import annotations

import fcntl
import os
import re
import shlex
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandbox_core.fs.links import real_path
from sandbox_core.fs.nofollow import pinned
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside

_TAIL = " && pwd -P >| "
_NO_INPUT = " < /dev/null"
_QUOTE = "'\"'\"'"  # This is how Claude Code writes a quote inside quotes.
_EVAL = "eval '"
_MAX_WORD = 8192  # No path is longer, and shlex takes quadratic time.
_PLAIN = re.compile(r"[\w@%+=:,./-]+")
_SOURCE = re.compile(r"source (.+?) 2>/dev/null \|\| true && ")
_MAX_BYTES = 8192
_TAIL_BYTES = 16 << 10
CHAINED = "PINFOLD_CHAINED_PREFIX"


@dataclass(frozen=True)
class Script:
    """The parts of a script, as far as they were recognised."""

    body: str  # This is all but the final `pwd`.
    cwd_file: str = ""  # Claude Code reads from this file which folder the command ended in.
    command: str = ""  # This is the text as the model wrote it.
    snapshot: str = ""
    setup: str = ""  # This is all that comes before the command.
    reads_input: bool = True

    @classmethod
    def parse(cls, text: str) -> Script:
        body, found, last = text.rpartition(_TAIL)
        cwd_file = _absolute_path(last) if found else ""
        if not cwd_file:
            return cls(text, snapshot=_snapshot_in(text))
        head, command = _split_at_eval(body.removesuffix(_NO_INPUT))
        return cls(
            body=body,
            cwd_file=cwd_file,
            command=command,
            snapshot=_snapshot_in(text),
            setup=head,
            reads_input=not body.endswith(_NO_INPUT),
        )

    @property
    def has_env_file(self) -> bool:
        return "\n" in self.setup

    def exported(self) -> set[str]:
        """Return the names of the variables that the env file plainly sets."""
        return set(re.findall(r"\bexport ([A-Za-z_][A-Za-z0-9_]*)=", self.setup))

    def with_step(self, step: str) -> str:
        """Return the body, with `step` done just before the command."""
        if not (step and self.command):
            return self.body
        return f"{self.setup}{{ {step}; }} 2>/dev/null || true && {self.body[len(self.setup) :]}"

    def evaluation(self) -> str:
        """Return the part that runs the command, made afresh from the command's text."""
        return f"eval {shlex.quote(self.command)}{'' if self.reads_input else _NO_INPUT}"


def with_tail(body: str, cwd_file: str) -> str:
    return f"{body}{_TAIL}{shlex.quote(cwd_file)}"


def with_snapshot(text: str, snapshot: str) -> str:
    """Return a script that sources `snapshot` in place of the one that it names."""
    source = _SOURCE.match(text)
    return f"source {shlex.quote(snapshot)}{text[source.end(1) :]}" if source and snapshot else text


def _snapshot_in(text: str) -> str:
    source = _SOURCE.match(text)
    return _absolute_path(source[1]) if source else ""


def _split_at_eval(text: str) -> tuple[str, str]:
    """Return what precedes the final `eval 'COMMAND'`, and the command.

    It reads from the right. Every quote in the command is written as _QUOTE, so the first quote
    that is not part of one is the opening quote, whatever the command or the env file holds.
    """
    if not text.endswith("'"):  # One plain word gets no quotes.
        head, _, word = text.rpartition(" ")
        plain = head.endswith(" eval") and _PLAIN.fullmatch(word)
        return (head.removesuffix("eval"), word) if plain else ("", "")
    end = len(text) - 1
    opening = text.rfind("'", 0, end)
    while opening >= 0 and text.endswith(_QUOTE, 0, opening + 1):
        opening = text.rfind("'", 0, opening + 1 - len(_QUOTE))
    if opening < 0 or not text.endswith(_EVAL, 0, opening + 1):
        return "", ""
    pieces = text[opening + 1 : end].rsplit(_QUOTE)
    return text[: opening + 1 - len(_EVAL)], "'".join(pieces)


def _absolute_path(word: str) -> str:
    if len(word) > _MAX_WORD:
        return ""
    try:
        (path,) = shlex.split(word)
    except ValueError:
        return ""
    return path if path.startswith("/") else ""


def carry_back(source: Path, target: str, temp_folders: Iterable[str]) -> None:
    """Give Claude Code a command's last directory. If anything is amiss, it stays where it was.

    Claude Code names a file in the temp folder for that. The sandbox may not see the same temp
    folder, and where it does, it can plant a link under that name for an unconfined command to
    write through. So the command writes a file of pinfold's, which is copied, following no link.
    """
    with logged(OSError):
        directory = _take(source)
        parent, name = os.path.split(target)
        real = real_path(parent)
        if directory and (real == parent or any(inside(real, temp) for temp in temp_folders)):
            _create(real, name, directory)


def _take(path: Path) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    finally:
        with logged(OSError):
            path.unlink()
    try:
        return os.read(fd, _MAX_BYTES) if stat.S_ISREG(os.fstat(fd).st_mode) else b""
    finally:
        os.close(fd)


def _create(parent: str, name: str, content: bytes) -> None:
    with pinned(parent) as folder:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(fd, "wb") as file:
            file.write(content)


def output_tail(fd: int) -> str:
    """Return the end of a command's output, if `fd` is a file, as it is for Bash.

    The descriptor was opened for writing only, so the file is opened again.
    """
    try:
        written = os.fstat(fd)
        if not stat.S_ISREG(written.st_mode) or not written.st_size:
            return ""
        with open(_reopen(fd), "rb") as file:
            if not os.path.samestat(written, os.fstat(file.fileno())):
                return ""
            tail = os.pread(file.fileno(), _TAIL_BYTES, max(written.st_size - _TAIL_BYTES, 0))
    except OSError:
        return ""
    return tail.decode(errors="replace")


def _reopen(fd: int) -> int:
    if sys.platform == "linux":
        return os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    path = fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0]
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def shell_argv(shell: str, text: str, environ: Mapping[str, str]) -> list[str]:
    """Return the arguments that run `text`, through the prefix that the user had, if any.

    That prefix runs inside pinfold's, so it is confined whenever the script is.
    """
    if not environ.get(CHAINED):
        return [shell, "-c", text]
    program, options = split_prefix(environ[CHAINED])
    return ["/bin/sh", "-c", f'exec {shlex.quote(program)} {options} "$1"', "sh", text]


def split_prefix(prefix: str) -> tuple[str, str]:
    """Split a prefix into its program and options, at the last " -", as Claude Code does."""
    program, found, options = prefix.rpartition(" -")
    return (program, f"-{options}") if found else (prefix, "")
