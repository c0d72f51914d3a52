"""Which paths undo covers: the lasting folders, less what a build or an install can make again."""

from __future__ import annotations

import os
import stat

OUTSIDE = "/"
CACHES = frozenset((
    "__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".parcel-cache",
    ".turbo", ".npm", ".pnpm-store", ".gradle", ".zig-cache",
))  # fmt: skip
_ALWAYS = CACHES | {
    "node_modules", "bower_components", "site-packages", ".venv", ".tox", ".nox", ".next", ".nuxt",
    ".svelte-kit", ".dart_tool", ".stack-work", "CMakeFiles",
}  # fmt: skip
# Sources go by these names too, so they need a line in .gitignore, or a tool's own mark.
_IF_IGNORED = frozenset(("build", "_build", "dist", "target", "venv", "vendor", "obj"))
_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")
_MAX_FOLDERS = 20_000


class Coverage:
    """Says whether undo covers a folder, and remembers the answers.

    `roots` says so for some folders, and each holds down to the next. `top` is a handle on `/`.
    """

    def __init__(self, roots: dict[str, bool], top: int) -> None:
        self._roots, self._top = roots, top
        self.known: dict[str, str] = {}

    def of(self, folder: str) -> str:
        """Empty if it is covered. Otherwise OUTSIDE, or the skipped folder that it lies in."""
        if (found := self.known.get(folder)) is None:
            if len(self.known) >= _MAX_FOLDERS:
                self.known.clear()
            found = self.known[folder] = self._examine(folder)
        return found

    def of_file(self, folder: str, path: str) -> str:
        """As `of` for the file's folder, unless the file is a covered root itself."""
        return "" if self._roots.get(path) else self.of(folder)

    def _examine(self, folder: str) -> str:
        names, way = [], folder
        while way and way not in self._roots and way not in self.known:
            way, _, name = way.rpartition("/")
            names.append(name)
        if (around := self.known.get(way)) is None:
            around = "" if self._roots.get(way or "/") else OUTSIDE
        for name in () if around else reversed(names):
            above, way = way, f"{way}/{name}"
            if "/.git/" in way:  # a branch may have any name
                break
            if name in _ALWAYS or (name in _IF_IGNORED and self._is_output(above, name)):
                self.known[way] = way
                return way
            self.known[way] = ""
        return around

    def _is_output(self, above: str, name: str) -> bool:
        """Whether a folder with an ambiguous name holds a build's output."""
        if any(os.access(f".{above}/{name}/{mark}", os.F_OK, dir_fd=self._top) for mark in _MARKS):
            return True
        folder = above
        while True:
            relative = f"{above}/{name}"[len(folder) + 1 :]
            spellings = (name, f"**/{name}", relative, f"/{relative}")
            lines = self._ignored_in(folder)
            if any(line[:1] == "!" and name in line[1:].split("/") for line in lines):
                return False  # some of it is source
            if not lines.isdisjoint(spellings):
                return True
            if not folder or folder in self._roots:
                return False
            folder = folder.rpartition("/")[0]

    def _ignored_in(self, folder: str) -> set[str]:
        name = f".{folder}/.gitignore"
        try:
            if not stat.S_ISREG(os.lstat(name, dir_fd=self._top).st_mode):
                return set()
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._top)
            with open(fd, "rb") as file:
                lines = os.fsdecode(file.read(1 << 16)).removeprefix("\ufeff").splitlines()
        except OSError:  # then nothing is skipped
            return set()
        return {line.rstrip().removesuffix("/") for line in lines}
