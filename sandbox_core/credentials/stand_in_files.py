"""Writes the files that commands see in place of masked files and of tools' settings."""

from __future__ import annotations

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from sandbox_core.config.redaction.gitconfig import quoted
from sandbox_core.credentials.masking import Masking
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.masks import GIT, ToolFile


def write_stand_in(file: Path, content: bytes) -> str:
    """Give `file` this content unless it has it already, and return its path."""
    if not file.exists() or file.read_bytes() != content:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(0o600)  # Clients refuse a .netrc or .pgpass that others can read.
        file.write_bytes(content)
    return str(file)


def with_tool_files(
    masking: Masking, files: tuple[ToolFile, ...], folder: Path, can_mask_files: bool
) -> Masking:
    """Add to `masking` a copy of each of a tool's settings files, without its secrets."""
    shown, problems = {}, []
    if gits := [file for file in files if file.tool == GIT and not can_mask_files]:
        own = {"GIT_CONFIG_GLOBAL": _git_copies(gits, folder.with_name("git-settings"))}
        masking = replace(masking, trust=masking.trust | own)
    for file in files:
        if can_mask_files:
            content = file.content or b""
            name = f"{_digest(os.fsencode(file.real))}-{_digest(content)}"
            shown[file.real] = write_stand_in(folder / name, content)
        elif file.tool != GIT:
            problems.append(_unavailable(file))
    # A running job goes on reading an earlier version, unless the file is now hidden whole.
    current = tuple(map(_digest, map(os.fsencode, shown)))
    for copy in folder.glob("*"):
        if not copy.name.startswith(current):
            copy.write_bytes(b"")  # It stays, since nothing can be mounted over a deleted file.
    if not (shown or problems):
        return masking
    return replace(
        masking, files={**shown, **masking.files}, problems=(*masking.problems, *problems)
    )


def _git_copies(files: list[ToolFile], folder: Path) -> str:
    """Write copies of git's configuration that include each other. Return a file that has all."""

    def spelled(path: str | Path) -> bytes:
        return os.fsencode(f"= {quoted(str(path))}\n")

    copies = {file.path: folder / _digest(os.fsencode(file.path)) for file in files}
    outermost = dict(copies)
    for file in files:
        content = file.content or b""
        for path in (path for path in copies if spelled(path) in content):
            content = content.replace(spelled(path), spelled(copies[path]))
            outermost.pop(path, None)
        write_stand_in(copies[file.path], content)
    includes = b"".join(b"[include]\n\tpath " + spelled(copy) for copy in outermost.values())
    return write_stand_in(folder / "config", includes)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _unavailable(file: ToolFile) -> Problem:
    return Problem(
        f"{file.path} holds a secret, and this system cannot show it without. "
        f"So it is hidden, and {file.tool} runs without the settings in it.",
        fix="Move the secret into a variable, or the settings into the project.",
    )
