"""The files through which Claude Code finds pinfold: the entry, its functions and runtime.sh."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys

from sandbox_core.host.folders import ASSETS, Folders
from sandbox_core.host.write_lock import replace_file
from sandbox_core.policy.decision import PinfoldError

VERSION = 1


def write_runtime(folders: Folders) -> None:
    """Point the hooks at the running interpreter. No file is ever missing or partial."""
    _refuse_unless_importable()
    text = (
        f"# pinfold runtime, version {VERSION}\n"
        f"PINFOLD_PYTHON={shlex.quote(sys.executable)}\n"
        f"PINFOLD_ASSETS={shlex.quote(str(ASSETS))}\n"
    )
    # The entry comes last, since without a runtime it only passes commands through.
    for library in folders.shell_libraries:
        replace_file(library, (ASSETS / "hooks" / library.name).read_bytes(), folders, 0o644)
    replace_file(folders.runtime, os.fsencode(text), folders, 0o644)
    replace_file(folders.entry, (ASSETS / "hooks/entry").read_bytes(), folders, 0o755)


def installed_python(folders: Folders) -> str | None:
    """Return the path of the interpreter that the hooks run."""
    try:
        words = shlex.split(os.fsdecode(folders.runtime.read_bytes()), comments=True)
    except (OSError, ValueError):
        return None
    return dict(word.partition("=")[::2] for word in words).get("PINFOLD_PYTHON")


def ensure_runtime(folders: Folders) -> None:
    """Write the two files unless they work. The caller may be a checkout that commands write."""
    python = installed_python(folders)
    if not (python and os.path.exists(python) and folders.entry.exists()):
        write_runtime(folders)


def _refuse_unless_importable() -> None:
    """Try the import as the hooks will: isolated, without PYTHONPATH or the user's site folder."""
    if sys.flags.isolated:
        return
    imports = "import sandbox_core.config.loader, filelock, jsonschema"
    check = [sys.executable, "-I", "-X", "utf8", "-c", imports]
    if subprocess.run(check, input=b"", capture_output=True).returncode != 0:
        raise PinfoldError(
            "its hooks could not load a copy that is found through PYTHONPATH or `pip --user`.\n"
            "  Install it with ./install.sh, or in a virtual environment of its own."
        )
