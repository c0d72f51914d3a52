"""What commands are known to need among the home's dot-entries, all others of which are hidden.

These lists only open things. A name that is missing from them costs a note, and never a secret.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import link_target, real_path
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.host.place import Place
from sandbox_core.host.tool_folders import candidates
from sandbox_core.host.toolchains import FOLDER_VARIABLES, NEEDED_VARIABLES, TOOLCHAINS
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, join

SYSTEM = (
    "/bin", "/sbin", "/usr", "/lib", "/lib32", "/lib64", "/etc", "/dev", "/proc", "/sys",
    "/nix/store", "/run/current-system", "/opt/homebrew", "/System", "/Library/Developer",
)  # fmt: skip
# Many programs keep an entry in each of these folders, which its variable may have moved.
SHARED = {
    ".config": "XDG_CONFIG_HOME",
    ".cache": "XDG_CACHE_HOME",
    ".local": "",
    ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME",
}
# By the folder of the home that holds them. The folders in TOOLCHAINS are needed too.
_NEEDED = {
    "": """
        .asdf .sdkman .volta .bun .deno .nodenv .goenv .jenv .plenv .phpenv .tfenv .rvm .rubies .gem
        .gvm .jabba .jdks .jbang .konan .ivy2 .sbt .lein .gitlibs .ghcup .cabal .stack .opam .elan
        .juliaup .julia .nimble .choosenim .zvm .swiftly .swiftpm .dotnet .pub-cache .mix/archives
        .hex/packages .pixi .rye .proto .pkgx .conda .mamba .micromamba .virtualenvs .venv .venvs
        .node-gyp .node_modules .npm-global .yarn .pnpm-store .luarocks .nix-profile .nix-defexpr
        .guix-profile .linuxbrew .platformio .espressif .conan2/p .conan2/profiles .cmake .ccache
        .terraform.d/plugins .terraform.d/plugin-cache .pulumi/plugins .foundry/bin .svm .cocoapods
        .tool-versions .nvmrc .node-version .python-version .ruby-version .java-version .asdfrc
        .go-version .mise.toml .editorconfig .ignore .fdignore .rgignore .ripgreprc .inputrc
        .terminfo .fonts .fonts.conf .dircolors .prettierrc .prettierrc.json .prettierignore
        .eslintrc .eslintrc.json .browserslistrc .flake8 .pylintrc .isort.cfg .mypy.ini .ruff.toml
        .rubocop.yml .rspec .rustfmt.toml .clang-format .clang-tidy .shellcheckrc .golangci.yml
        .gitignore .gitignore_global .gitattributes .gitmessage .githooks .git-hooks .git-templates
        .hgignore .CFUserTextEncoding .env.example
    """,
    ".config": """
        git pip uv pypoetry/config.toml pnpm yarn/global go ruff black flake8 pycodestyle mypy
        rustfmt rubocop fontconfig matplotlib ripgrep fd bat ccache nix/registry.json
    """,
    ".cache": """
        pypoetry pre-commit Cypress puppeteer selenium electron node-gyp node coursier bazelisk
        huggingface/hub torch fontconfig mise zig
    """,
    ".local": "bin lib lib64 libexec include opt",
    ".local/share": """
        uv pypoetry virtualenv virtualenvs hatch pdm gem mamba coursier rtx aquaproj-aqua swiftly
        jupyter/kernels bash-completion fonts man mime terminfo
    """,
    ".local/state": "nix fnm_multishells",
}
_NEEDED_ON_MACOS = (
    "Developer", "Java", "Android", "Python", "Frameworks", "Fonts", "pnpm", "org.swift.swiftpm",
    "Preferences/.GlobalPreferences.plist", "Preferences/com.apple.dt.Xcode.plist",
    "Caches/pypoetry", "Caches/Cypress", "Caches/Homebrew", "Caches/Coursier", "Caches/CocoaPods",
    "Caches/org.swift.swiftpm", "Application Support/pypoetry", "Application Support/Coursier",
    "Application Support/virtualenv", "Application Support/hatch", "Application Support/fnm",
    "Caches/fnm_multishells", "Caches/node-gyp", "Caches/electron", "Caches/bazelisk", "R", "Perl",
    "TinyTeX", "texmf", "Jupyter/kernels",
    "Mobile Documents", "CloudStorage",  # These hold the user's documents, and projects too.
)  # fmt: skip
# In Claude Code's own folder. Each entry of these may be a link to elsewhere.
CLAUDE_CODES = (
    "skills", "plugins", "agents", "commands", "workflows", "hooks", "scripts", "rules",
    "output-styles", "CLAUDE.md", "plans", "agent-memory", "local",
)  # fmt: skip
START_UP_FILES = (
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
    ".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout",
)  # fmt: skip
# What the programs in a `bin` or `shims` folder load from beside it.
_CODE = (
    "bin", "lib", "lib64", "libexec", "share", "include", "versions", "installs", "packages",
    "node_modules", "venv", "pyvenv.cfg", "env",
)  # fmt: skip
_INTERPRETER = re.compile(rb"#! ?(/\S+)")


def known_paths(place: Place) -> Iterator[str]:
    """Yield the folders and files of known tools, in the usual places and where variables say."""
    for folder, names in _NEEDED.items():
        parents = shared_folders(place, folder) if folder else (place.home,)
        yield from (join(parent, name) for parent in parents for name in names.split())
    if sys.platform == "darwin":
        yield from (join(place.home, f"Library/{name}") for name in _NEEDED_ON_MACOS)
    environ = {name: ":".join(place.pointed(name)) for name, _ in place.pointers}
    for tool in TOOLCHAINS.values():
        for row in tool.folders:
            if row.user:
                yield from candidates(row, environ, place.home)
    for variable in (*FOLDER_VARIABLES, *NEEDED_VARIABLES):
        yield from place.pointed(variable)


def shared_folders(place: Place, name: str) -> tuple[str, ...]:
    """Return where one of SHARED usually is, and where its variable says."""
    return join(place.home, name), *place.pointed(SHARED[name])


def present(folder: str, names: frozenset[str]) -> frozenset[tuple[str, str | None]]:
    """Return the entries with these names, or `*.suffixes`, each with its target if it is a link.

    This is asked before each call, so it costs one `stat` for as long as the folder stays the same.
    """
    stamp = target_stamp(folder)
    if stamp is None:
        return frozenset()
    return (_present.__wrapped__ if stamp.is_recent() else _present)(folder, names, stamp)


@lru_cache(maxsize=32)
def _present(folder: str, names: frozenset[str], _: object) -> frozenset[tuple[str, str | None]]:
    entries = disk.entries(folder)
    found = (e for e in entries if e.name in names or f"*{os.path.splitext(e.name)[1]}" in names)
    return frozenset((e.name, link_target(e.path) if e.is_symlink() else None) for e in found)


def programs_behind(folder: str) -> Iterator[str]:
    """Yield the programs that a folder of PATH only leads to, by a link or by a `#!` line."""
    for entry in disk.entries(folder):
        if entry.is_symlink():
            yield entry.path
        with logged(OSError), nofollow.regular(real_path(entry.path), os.O_RDONLY) as fd:
            if line := _INTERPRETER.match(os.read(fd, 512).partition(b"\0")[0]):
                yield os.path.normpath(os.fsdecode(line[1]))


def installation(folder: str, shared: tuple[str, ...]) -> list[str]:
    """Return what the programs in `folder` load. `shared` has the folders of many programs.

    A tool's own entry in one of those, such as ~/.fly, often holds its login beside its code. So
    only the usual folders for code count there, while anything deeper counts whole.
    """
    above, name = os.path.split(folder)
    prefix = above if name in ("bin", "sbin", "shims") else folder
    if any(inside(each, prefix) for each in shared):
        return []
    if os.path.dirname(prefix) not in shared:
        return [prefix]
    return [path for name in _CODE if disk.lexists(path := join(prefix, name))]
