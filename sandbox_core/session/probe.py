"""Proof, before a session's first command, that the sandbox really refuses."""

from __future__ import annotations

import os
from pathlib import Path

from sandbox_core.confine.backend import Sandbox, Unavailable

# The last two steps are the control: a sandbox in which nothing works has proved nothing.
_SCRIPT = """
(: >>"$1/public/probe") 2>/dev/null && exit 11
(: <"$1/probe") 2>/dev/null && exit 12
: <"$1/public/probe" && : >"$1/scratch/probe" && exit 42
"""
_FAULTS = {11: "a write outside its folders succeeded", 12: "a hidden file could be read"}


def probe(sandbox: Sandbox, folder: Path) -> None:
    """Raises Unavailable."""
    for name in ("probe", "public/probe"):
        (folder / name).touch()
    reading, writing = os.pipe()
    with open(os.devnull, "rb") as nothing, open(reading, "rb") as output:
        try:
            argv = ["/bin/sh", "-c", _SCRIPT, "probe", str(folder)]
            process = sandbox.spawn(argv, {}, "/", (nothing.fileno(), writing, writing))
        finally:
            os.close(writing)
        said = " ".join(output.read().decode(errors="replace").split())
    if (status := process.wait()) != 42:
        fault = _FAULTS.get(status, f"its test ended with status {status} ({said})")
        raise Unavailable(
            f"the sandbox cannot be trusted on this machine: {fault}.\n"
            "  Run `pinfold doctor`, and check that no rule hides the system's own folders."
        )
