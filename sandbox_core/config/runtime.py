"""The two files through which Claude Code finds pinfold: the entry, and runtime.sh."""

from __future__ import annotations

import os
import shlex
import sys

from sandbox_core.config.atomic import replace_file
from sandbox_core.config.folders import ASSETS, Folders

VERSION = 1


def write_runtime(folders: Folders) -> None:
    """Point the hooks at the running interpreter. Neither file is ever missing or partial."""
    text = (
        f"# pinfold runtime, version {VERSION}\n"
        f"PINFOLD_PYTHON={shlex.quote(sys.executable)}\n"
        f"PINFOLD_ASSETS={shlex.quote(str(ASSETS))}\n"
    )
    # In this order, since an entry without a runtime only passes commands through.
    replace_file(folders.runtime, os.fsencode(text), folders, 0o644)
    replace_file(folders.entry, (ASSETS / "hooks/entry").read_bytes(), folders, 0o755)


def installed_python(folders: Folders) -> str | None:
    """The interpreter that the hooks run."""
    try:
        words = shlex.split(os.fsdecode(folders.runtime.read_bytes()), comments=True)
    except (OSError, ValueError):
        return None
    return dict(word.partition("=")[::2] for word in words).get("PINFOLD_PYTHON")


def ensure_runtime(folders: Folders) -> None:
    """Leave a working installation alone: the caller may be a checkout that a sandbox can write."""
    python = installed_python(folders)
    if not (python and os.path.exists(python) and folders.entry.exists()):
        write_runtime(folders)
