"""Where a Read() or an Edit() rule refuses the file tools, and leaves commands alone.

Teams write such rules to keep bulk out of the model's context, and no build works without it.
Only names count: a command could make or remove any file that was taken as a sign.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, inside, name_regex

DEPENDENCIES = "dependency folders"
GIT = ".git as a whole"
LOCK_FILES = "lock files"
EXAMPLES = "example .env files"
OUTPUT = "build folders"

# These count outside a project too.
PACKAGE_FOLDERS = ("node_modules", "site-packages", "dist-packages")
_IN_PROJECT = (
    ".venv", "venv", ".tox", ".nox", "__pypackages__", ".pixi", "bower_components",
    "jspm_packages", ".pnpm-store", "Pods",
)  # fmt: skip
_YARNS = ("cache", "unplugged", "releases", "plugins")  # in .yarn
_LOCKS = (
    "package-lock.json", ".package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml",
    "bun.lock", "bun.lockb", "deno.lock", "Cargo.lock", "go.sum", "go.work.sum", "uv.lock",
    "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "pixi.lock", "conda-lock.yml",
    "Gemfile.lock", "gems.locked", "composer.lock", "gradle.lockfile", "packages.lock.json",
    "paket.lock", "Podfile.lock", "Package.resolved", "pubspec.lock", "mix.lock", "flake.lock",
    "mise.lock", "renv.lock", "conan.lock", "MODULE.bazel.lock", ".terraform.lock.hcl",
)  # fmt: skip
_ANY_LOCK = re.compile(r"\*[.-]?lock(b|file|\.\w+|\.?\*)?")  # as a rule spells it: `*.lock`
EXAMPLE_FILES = (".env*.example", ".env*.sample", ".env*.template")
_BUILD_FOLDERS = (
    "dist", "build", "out", "target", "bin", "obj", "_build", "_site", "coverage", "htmlcov",
    "storybook-static", ".next", ".nuxt", ".output", ".svelte-kit", ".turbo", ".gradle",
    "__pycache__",
)  # fmt: skip
_WORKTREES = [".claude", "worktrees"]

METADATA = (".git", ".hg", ".sl", ".jj")
# What those programs keep in their folder: any file at its top, and all in their own subfolders.
# People also put checkouts in `.git`, where a rule must go on hiding what it names. Seatbelt reads
# this expression too.
OWN_DATA = (
    "/([^/]+$|(refs|logs|objects|info|hooks|modules|worktrees|reftable|lfs|rr-cache|sequencer"
    "|rebase-merge|rebase-apply|store|cache|wcache|repo|working_copy)/)"
)
ANY_METADATA = f"/({'|'.join(map(re.escape, METADATA))}){OWN_DATA}"


def is_metadata(path: str, base: str, git_dir: str) -> bool:
    """Whether `path` is the data of a repository below `base`, or of the one at `git_dir`."""
    if git_dir and inside(path, git_dir) and re.match(OWN_DATA, path[len(git_dir) :]):
        return True
    return bool(re.search(ANY_METADATA, path[len(base.rstrip("/")) :]))


@dataclass(frozen=True)
class Sparing:
    """Recognises what builds need to read: dependencies, lock files and the like.

    A folder above a project is not judged by its name, since a project may lie in `~/vendor`.
    """

    projects: tuple[str, ...]
    cache: str  # where the sandbox's package managers download to
    only_examples: bool = False  # An Edit() rule has no other exception.

    def kind_of(self, path: str) -> str | None:
        """Return the kind of exception that `path` falls under, if any."""
        example = EXAMPLES if _is_example(path.rpartition("/")[2]) else None
        if self.only_examples:
            return example
        project = max((p for p in self.projects if inside(path, p)), key=len, default=None)
        names = path[len(project or "") :].strip("/").split("/")
        names = names[3:] or [""] if project and names[:2] == _WORKTREES else names
        if inside(path, self.cache) or any(name in PACKAGE_FOLDERS for name in names):
            return DEPENDENCIES
        if project and _is_dependency(names):
            return DEPENDENCIES
        if project and names[-1] == ".git":
            return GIT
        return LOCK_FILES if names[-1] in _LOCKS else example

    def kind_of_all(self, pattern: PathPattern) -> str | None:
        """Return the kind of exception that everything `pattern` names falls under, if any."""
        parts = [part for part in pattern.parts if part != ANY_DEPTH]
        while parts[-1:] == ["*"]:  # `.git/*`
            parts.pop()
        if parts and not self.only_examples and _ANY_LOCK.fullmatch(pattern.parts[-1]):
            return LOCK_FILES
        whole = str(PathPattern(pattern.base, tuple(parts)))
        return self.kind_of(whole) or (OUTPUT if self._is_build_folder(whole) else None)

    def _is_build_folder(self, path: str) -> bool:
        """Only a rule for the whole of one is let off. `**/*.pem` still hides a key in `build`."""
        above, _, name = path.rpartition("/")
        if self.only_examples or name not in _BUILD_FOLDERS or path in self.projects:
            return False
        within = (above[len(p) :].split("/") for p in self.projects if inside(above, p))
        return any(set(names).isdisjoint(METADATA) for names in within)

    def kinds_in(self, pattern: PathPattern) -> tuple[str, ...]:
        """Return the kinds of exception that something `pattern` names could fall under."""
        if kind := self.kind_of_all(pattern):
            return (kind,)
        if not pattern.parts:
            return ()
        named = name_regex(pattern.parts[-1]).match
        samples = {
            GIT: (".git",),
            LOCK_FILES: _LOCKS,
            EXAMPLES: [name.replace("*", "") for name in EXAMPLE_FILES],
        }
        others = [kind for kind, names in samples.items() if any(map(named, names))]
        if self.only_examples:
            return (EXAMPLES,) if EXAMPLES in others else ()
        return (DEPENDENCIES, *others)

    def patterns(self) -> Iterator[PathPattern]:
        """Yield patterns for nearly all that `kind_of` accepts, which Seatbelt needs."""
        yield from (PathPattern("/", (ANY_DEPTH, name)) for name in EXAMPLE_FILES)
        if self.only_examples:
            return
        yield PathPattern(self.cache)
        yield from (PathPattern("/", (ANY_DEPTH, name)) for name in (*PACKAGE_FOLDERS, *_LOCKS))
        for project in self.projects:
            yield PathPattern(project, ("vendor",))
            yield PathPattern(project, (ANY_DEPTH, "vendor", "*", "*"))
            yield from (PathPattern(project, (ANY_DEPTH, name)) for name in _IN_PROJECT)
            yield from (PathPattern(project, (ANY_DEPTH, ".yarn", name)) for name in _YARNS)


def _is_example(name: str) -> bool:
    return any(name_regex(each).match(name) for each in EXAMPLE_FILES)


def _is_dependency(names: list[str]) -> bool:
    """Whether a project's path is in a dependency. `config/vendor/bank.key` is in none."""
    return (
        any(name in _IN_PROJECT for name in names)
        or "vendor" in (names[0], names[-1], *names[:-2])
        or any(folder == ".yarn" and name in _YARNS for folder, name in pairwise(names))
    )
