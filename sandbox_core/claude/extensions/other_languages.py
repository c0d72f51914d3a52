"""What can be told about code that is not shell: by patterns in its text, or by asking Python."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from functools import lru_cache

_PROBE_SECONDS = 10
_SPAWNS = re.compile(r"subprocess|child_process|system\b|[pP]open|spawn|Open3|Bun\.\$")
_SPAWNED_LINE = re.compile(
    r"""\b(?:run|call|check_\w+|[pP]open|system|exec\w*|spawn\w*)\(\s*f?(["'`])(.{1,300}?)\1"""
    r"""(?:,\s*\[([^][]{0,300})\])?"""
)
_SPAWNED_LIST = re.compile(r"""(?:\(|\b(?:cmd|command|args|argv)\s*=)\s*\[([^][]{1,300})\]""", re.I)
_ITEM = re.compile(r"""\s*f?(["'`])(.*)\1\s*""")
LOADS_THE_PROJECT = re.compile(
    r"\b(require|import|load|sys\.path\.\w+|run_path|spec_from_file_location)\s*\("
    r"[^\n]{0,100}?(cwd\b|PROJECT_DIR|project_?(dir|root))",
    re.IGNORECASE,
)
LOADS_BY_NAME = re.compile(  # Inline code has no folder of its own, so the name is the project's.
    r"""\b(require|import|from|load|do)\s*\(?\s*["'](?!node:|(fs|path|os|child_process|https?"""
    r"""|net|util|crypto|url|readline|process|json)["'])|\b(exec|run_path)\((open\()?["']"""
)
USES_THE_FOLDER = re.compile(r"cwd\(|Dir\.pwd|file_path")
_FIND_MODULE = """import importlib.util, sys
found = sys.argv[1] and importlib.util.find_spec(sys.argv[1])
where = found and (found.origin or list(found.submodule_search_locations)[0])
print(int(sys.version_info >= (3, 11)), where or "")"""


def spawned(code: str) -> Iterator[str]:
    """Yield a line of shell for each program that `code` is seen to start."""
    if _SPAWNS.search(code):
        for _, line, listed in _SPAWNED_LINE.findall(code):
            yield f"{line} {shlex.join(_items(listed))}"
        yield from (shlex.join(_items(listed)) for listed in _SPAWNED_LIST.findall(code))


def _items(listed: str) -> list[str]:
    """Return the strings in a list of Python's or JavaScript's. Other items are empty."""
    items = listed.replace("sys.executable", "'python3'").split(",") if listed else ()
    return [found[2] if (found := _ITEM.fullmatch(item)) else "" for item in items]


@lru_cache(64)
def ask_python(python: str, module: str, environ: tuple[tuple[str, str], ...]) -> tuple[bool, str]:
    """Ask the user's Python whether it knows PYTHONSAFEPATH, and where it has `module`.

    It runs in the root folder with no search path of the project's, and imports no module.
    """
    try:
        done = subprocess.run(
            [python, "-c", _FIND_MODULE, module],
            cwd="/",
            env=dict(environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return False, ""
    knows, _, origin = os.fsdecode(done.stdout).strip().partition(" ")
    # A module that is part of the interpreter has a word for its origin, and no path.
    return knows == "1", origin and os.path.join("/", origin)
