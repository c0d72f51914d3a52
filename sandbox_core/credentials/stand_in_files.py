"""Writes the files that commands see in place of tools' settings. They hold no secret."""

from __future__ import annotations

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from sandbox_core.credentials.masking import Masking
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.masks import ToolFile


def with_tool_files(
    masking: Masking, files: tuple[ToolFile, ...], folder: Path, can_mask_files: bool
) -> Masking:
    shown, problems = {}, []
    for file in files:
        if can_mask_files:
            shown[file.real] = str(_written(folder, file.real, file.content or b""))
        else:
            problems.append(_unavailable(file))
    # A running job goes on reading an earlier version, unless the file is now hidden whole.
    current = tuple(map(_digest, map(os.fsencode, shown)))
    for copy in folder.glob("*"):
        if not copy.name.startswith(current):
            copy.write_bytes(b"")  # not removed: nothing can be mounted over a deleted file
    if not (shown or problems):
        return masking
    return replace(
        masking, files={**shown, **masking.files}, problems=(*masking.problems, *problems)
    )


def _written(folder: Path, path: str, content: bytes) -> Path:
    copy = folder / f"{_digest(os.fsencode(path))}-{_digest(content)}"
    if not copy.exists() or copy.read_bytes() != content:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        copy.touch(0o600)
        copy.write_bytes(content)
    return copy


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _unavailable(file: ToolFile) -> Problem:
    return Problem(
        f"{file.path} holds a secret, and this system cannot show it without. "
        f"So it is hidden, and {file.tool} runs without the settings in it.",
        fix="Move the secret into a variable, or the settings into the project.",
    )
