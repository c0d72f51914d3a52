"""Which changes undo records: all but those to the commands' own files in folders of scratch.

Scratch is what temp, dependency and cache folders mostly hold. A folder's name only saves the work
of recording what commands put there. Whatever else is in it is kept like any other file.
"""

from __future__ import annotations

import os
import stat
import time

# A root is a folder that undo leaves alone, one that it covers, or a temp folder.
UNCOVERED, COVERED, TEMPORARY = range(3)
OUTSIDE, IN_TEMP = "outside", "temp"
# Each of these is one tool's own, which rewrites it in any run that only reads the project.
TOOL_CACHES = frozenset((
    "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".parcel-cache", ".turbo",
    ".zig-cache",
))  # fmt: skip
CACHES = TOOL_CACHES | {".cache", ".npm", ".pnpm-store", ".gradle"}
GENERATED = CACHES | {
    "node_modules", "bower_components", "site-packages", ".venv", ".tox", ".nox", ".next", ".nuxt",
    ".svelte-kit", ".dart_tool", ".stack-work", "CMakeFiles",
}  # fmt: skip
# Sources go by these names too, so they need a tool's own mark.
_IF_MARKED = frozenset(("build", "_build", "target", "venv", "env"))
_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")
_MAX_FOLDERS, _MAX_OWN = 20_000, 100_000
TICK_NS = 20_000_000  # A file's time may lag this far behind the clock.
# A command is taken to write a file for so long after opening it, if it has ended or if it runs on.
_IF_ENDED_NS, _IF_RUNNING_NS = 30 * 10**9, 10**9


def is_compiled(path: str) -> bool:
    """Whether Python would make the file anew by itself."""
    return path.endswith(".pyc") and os.path.dirname(path).endswith("/__pycache__")


class Coverage:
    """Says how undo covers a folder, and remembers the answers.

    `roots` says so for some folders, and each holds down to the next. `top` is a handle on `/`.
    """

    def __init__(self, roots: dict[str, int], top: int) -> None:
        self._roots, self._top = roots, top
        self.known: dict[str, str] = {}

    def of(self, folder: str) -> str:
        """OUTSIDE, IN_TEMP, the generated folder that it lies in, or else an empty string."""
        if (found := self.known.get(folder)) is None:
            if len(self.known) >= _MAX_FOLDERS:
                self.known.clear()
            found = self.known[folder] = self._examine(folder)
        return found

    def of_file(self, folder: str, path: str) -> str:
        """As `of` for the file's folder, unless the file is a covered root itself."""
        return "" if self._roots.get(path) == COVERED else self.of(folder)

    def _examine(self, folder: str) -> str:
        names, way = [], folder
        while way and way not in self._roots and way not in self.known:
            way, _, name = way.rpartition("/")
            names.append(name)
        if (around := self.known.get(way)) is None:
            around = (OUTSIDE, "", IN_TEMP)[self._roots.get(way or "/", UNCOVERED)]
        for name in () if around else reversed(names):
            way = f"{way}/{name}"
            if "/.git/" in way:  # A branch may have any name.
                break
            if name in GENERATED or (name in _IF_MARKED and self._is_marked(way)):
                self.known[way] = way
                return way
            self.known[way] = ""
        return around

    def _is_marked(self, folder: str) -> bool:
        return any(os.access(f".{folder}/{mark}", os.F_OK, dir_fd=self._top) for mark in _MARKS)


class Maker:
    """A command that makes files. `ended` is 0 until it has, with all that it started."""

    ended = 0


class OwnFiles:
    """Remembers what one session's commands have made in folders of scratch.

    A file stops being theirs if its time shows that anyone has changed it since. One that is
    forgotten is only recorded without need. Paths are kept as hashes, which take less memory.
    """

    def __init__(self) -> None:
        self._opened: dict[int, tuple[int, Maker]] = {}

    def add(self, path: str, maker: Maker) -> None:
        if len(self._opened) >= _MAX_OWN:
            self._opened.clear()
        self._opened[hash(path)] = time.time_ns(), maker

    def discard(self, path: str) -> None:
        self._opened.pop(hash(path), None)

    def has(self, path: str, found: os.stat_result, asker: Maker) -> bool:
        """Whether `path`, whose status is `found`, is still as a command made it."""
        if (known := self._opened.get(hash(path))) is None:
            return False
        (opened, maker), changed = known, found.st_ctime_ns
        if stat.S_ISDIR(found.st_mode):
            return True
        if maker.ended:
            return opened - TICK_NS <= changed <= min(maker.ended, opened + _IF_ENDED_NS)
        span = _IF_ENDED_NS if maker is asker else _IF_RUNNING_NS
        return opened - TICK_NS <= changed <= opened + span
