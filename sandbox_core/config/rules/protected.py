"""The protected paths: whatever is later run, or obeyed, outside the sandbox."""

from __future__ import annotations

import json
import os
import site
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.folders import ASSETS, PACKAGE
from sandbox_core.host.place import Place
from sandbox_core.host.stores import user_paths
from sandbox_core.policy.files import Effect, NamedPaths, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, join, lineage
from sandbox_core.policy.tool_names import ToolNames

SETTINGS = "Claude Code's settings and code"
RUN_UNASKED = "the files that Claude Code, editors, other agents and hook managers run"
LINKED_SKILL = "a skill that Claude Code loads through a link"
_START_UP = "shell start-up files"
_GIT = "the user's git configuration"
_SHELL_FILES = (".bashrc", ".bash_profile", ".profile", ".zshrc", ".zprofile", ".ripgreprc")
_IN_HOME = {
    _START_UP: (
        *_SHELL_FILES, ".bash_login", ".bash_logout", ".bash_aliases", ".bashrc.d", ".zshenv",
        ".zlogin", ".zlogout", ".config/fish", ".config/direnv", ".local/share/direnv",
        ".pam_environment", ".xprofile", ".xinitrc", ".tmux.conf", "$BASH_ENV",
        "$ZDOTDIR/.zshenv", "$ZDOTDIR/.zshrc", "$ZDOTDIR/.zprofile", "$ZDOTDIR/.zlogin",
    ),
    "what runs at login": (
        ".config/autostart", ".config/systemd", ".config/environment.d", ".local/share/systemd",
        "Library/LaunchAgents", ".ssh/authorized_keys", ".ssh/config", ".ssh/rc",
    ),
    _GIT: (".gitconfig", ".config/git"),
    "the user's settings for Mercurial, Sapling and jj": (
        ".hgrc", ".config/hg", ".config/sapling", "Library/Preferences/sapling", ".jjconfig.toml",
        ".config/jj", "Library/Application Support/jj",
    ),
    "Claude Code itself": (".local/bin/claude", ".local/share/claude", "$CLAUDE_CODE_EXECPATH"),
    SETTINGS: (".claude.json",),
    "pinfold itself": (".local/bin/pinfold",),
}  # fmt: skip
# What Claude Code loads from a settings folder. Any of these may be a link to elsewhere.
_LOADED = (
    "settings.json", "settings.local.json", "hooks", "skills", "agents", "commands", "workflows",
    "plugins", "scheduled_tasks.json",
)  # fmt: skip
_ALSO_LOADED = (
    ".claude.json", "CLAUDE.md", "rules", "output-styles", "keybindings.json", "local",
    "remote-settings.json", "shell-snapshots", "session-env",
)  # fmt: skip
_MAY_BE_LINKED = frozenset((*_LOADED, *_ALSO_LOADED))
_HOLD_LINKS = ("hooks", "skills", "agents", "commands", "workflows")
_CODEX_LOADS = (
    "config.toml", "config.json", "hooks.json", "AGENTS.md", ".env", "rules", "skills", "prompts",
    "plugins", "bin", "shell_snapshots",
)  # fmt: skip
_NOTES = ("plans", "agent-memory", "agent-memory-local")  # in a project's .claude
SHIPPED = ("node_modules", "site-packages")  # packages ship such folders, and nothing loads them
FILE = ASSETS / "settings/tool-files.json"  # not TOML, whose parser every start would import


def never(
    text: str, pattern: str | PathPattern, *unless: PathPattern, binds_absent: bool = True
) -> PathRule:
    """Return the rule for a path that nothing in a session may write."""
    pattern = PathPattern(pattern) if isinstance(pattern, str) else pattern
    return PathRule(
        Effect.DENY_WRITE, pattern, Origin(Scope.BUILTIN, text), unless, binds_absent=binds_absent
    )


def held(
    text: str, pattern: str | PathPattern, *unless: PathPattern, binds_absent: bool = True
) -> PathRule:
    """Return the rule for what runs later. A command's write goes to a copy until accepted."""
    return replace(never(text, pattern, *unless, binds_absent=binds_absent), holds=True)


def local_settings(claude: PathPattern, *unless: PathPattern) -> PathRule:
    """Protect settings.local.json. It can open the sandbox, so a write is not even held."""
    name = "settings.local.json"
    base, parts = claude.base, claude.parts
    pattern = PathPattern(base, (*parts, name)) if parts else PathPattern(join(base, name))
    return never(SETTINGS, pattern, *unless, binds_absent=bool(parts))


def in_project(folder: str, observations: Observations) -> Iterator[PathRule]:
    worktrees = join(folder, ".claude/worktrees")
    yield held(SETTINGS, PathPattern(worktrees, ("*", ".mcp.json")))
    nested = PathPattern(worktrees, ("*", ".claude", "worktrees"))
    yield held(SETTINGS, PathPattern(worktrees, ("*", ".claude")), nested)
    yield local_settings(PathPattern(worktrees, ("*", ".claude")))
    for rule in _linked_from(join(folder, ".claude"), observations):
        yield replace(rule, holds=True)
    yield from (held(text, join(folder, name)) for name, text in tool_files())
    yield from (never(_START_UP, join(folder, n)) for n in (*_SHELL_FILES, ".gitconfig"))
    yield held("direnv's script", join(folder, ".envrc"))
    if observations.see(disk.is_file, dotenv := join(folder, ".env")):
        yield held("an existing .env", dotenv, binds_absent=False)


def settings_above(
    folders: Iterable[str], projects: Container[str], place: Place
) -> Iterator[PathRule]:
    """Protect what Claude Code loads from each of `folders`, and from each folder above."""
    for folder in dict.fromkeys(above for below in folders for above in lineage(below)):
        shut = held if folder in projects else never
        if (claude := join(folder, ".claude")) != place.config_dir:
            yield from [local_settings(PathPattern(claude))] if folder in projects else ()
            rule = shut(SETTINGS, claude, PathPattern(join(claude, "worktrees")))
            notes = _NOTES if folder in (place.root, place.start) else ()
            yield replace(rule, unless_tool=tuple(PathPattern(join(claude, n)) for n in notes))
        yield shut(SETTINGS, join(folder, ".mcp.json"))


def in_workspace(workspace: str, place: Place) -> Iterator[PathRule]:
    """Protect Claude Code's and other tools' files in every project under `workspace`."""

    def anywhere(*names: str) -> PathPattern:
        return PathPattern(workspace, (ANY_DEPTH, *names))

    spared = [*map(anywhere, SHIPPED)]
    if place.root != workspace and PathPattern(workspace).depth(place.root) is not None:
        spared += (PathPattern(place.root), PathPattern(place.config_dir))
    worktrees = anywhere(".claude", "worktrees")
    yield local_settings(anywhere(".claude"), *spared)
    yield held(SETTINGS, anywhere(".claude"), worktrees, *spared)
    yield held(SETTINGS, anywhere(".claude", "worktrees", "*", ".claude"), *spared)
    yield held(SETTINGS, anywhere(".mcp.json"), *spared)
    yield from (held(text, anywhere(*name.split("/")), *spared) for name, text in tool_files())


def at_any_depth(
    projects: Sequence[str], place: Place, *, agent: bool, folding: bool
) -> Iterator[PathRule]:
    """Have the file tools ask about what runs later, in any folder of the `projects`.

    The broker holds commands' writes at the same names. It takes them from these rules.
    """
    listed = json.loads(FILE.read_bytes())
    others = (path for tool in (*listed["tools"], *listed["managers"]) for path in tool["paths"])
    spared = [*place.temp, str(place.folders.cache), str(place.folders.data), place.config_dir]
    spared += [join(place.home, ".codex")] if agent else []
    # A project's own `.claude` has exceptions, which its rules know of.
    ruled = (join(folder, ".claude") for folder in projects)
    names = ToolNames((".claude", ".mcp.json", ".envrc", *others), projects, spared, ruled, folding)
    for folder in projects:
        pattern = NamedPaths(folder, (ANY_DEPTH, "{those names}"), names)
        yield replace(held(RUN_UNASKED, pattern, binds_absent=False), tools_only=True)


def of_user(
    place: Place, observations: Observations, notes: Iterable[PathPattern], *, agent: bool
) -> Iterator[PathRule]:
    """Protect the user's own files, but for `notes`, which Claude Code's file tools write."""
    for text, names in _IN_HOME.items():
        yield from (never(text, p) for p in user_paths(place, names) if not p.startswith("/dev/"))
    for folder in dict.fromkeys((place.root, place.start)):
        yield from (never(_GIT, os.path.normpath(f)) for f in place.git_sources.files(folder))
    yield never(SETTINGS, place.managed_dir)
    yield from _linked_from(place.config_dir, observations)
    if not agent:
        yield never(SETTINGS, place.config_dir, *notes)
        return
    yield from (never(SETTINGS, join(place.config_dir, n)) for n in (*_LOADED, *_ALSO_LOADED))
    scripts = ("*.sh", "*.py", "*.js", "*.mjs", "*.ts", "statusline*")
    yield from (never(SETTINGS, PathPattern(place.config_dir, (name,))) for name in scripts)
    codex = join(place.home, ".codex")
    yield from (never("Codex's settings and code", join(codex, name)) for name in _CODEX_LOADS)


def of_pinfold(place: Place) -> Iterator[PathRule]:
    text, folders = "pinfold itself", place.folders
    yield from (never(text, path) for path in (str(folders.data), *running_code()))
    own_cache = PathPattern(str(folders.project_cache(place.root)))
    yield never("other projects' package caches", str(folders.cache), own_cache, binds_absent=False)
    secrets = Origin(Scope.BUILTIN, "pinfold's secrets and records")
    yield PathRule(Effect.DENY_READ, PathPattern(str(folders.private)), secrets, binds_absent=False)
    for command in place.pointed("PINFOLD_CHAINED_PREFIX"):
        yield never("the user's own shell prefix", command.rpartition(" -")[0] or command)


def in_temp(place: Place, scratchpads: Sequence[PathPattern]) -> Iterator[PathRule]:
    for folder in claude_temp(place):
        output = PathPattern(folder, ("-*",))
        yield never("Claude Code's task output", output, *scratchpads, binds_absent=False)
    for folder in place.temp if sys.platform == "darwin" else ():
        yield never(
            "xcrun's cache of programs", PathPattern(folder, ("xcrun_db*",)), binds_absent=False
        )


def claude_temp(place: Place) -> list[str]:
    return [join(folder, f"claude-{os.getuid()}") for folder in place.temp]


def running_code() -> list[str]:
    """Return the paths of this package, its plugin files and its interpreter."""
    paths = [
        str(PACKAGE),
        *(str(ASSETS / n) for n in ("hooks", "settings", "skills", "install.sh")),
    ]
    paths += [sys.prefix] if sys.prefix != sys.base_prefix else site.getsitepackages()
    if sys.base_prefix in ("/", "/usr", "/usr/local"):  # shared with all else, even projects
        return [*paths, real_path(sys.executable), os.path.dirname(os.__file__)]
    return [*paths, sys.base_prefix]


def _linked_from(folder: str, observations: Observations) -> Iterator[PathRule]:
    """A rule for each link that Claude Code would follow, so that its target is protected too."""
    for link in observations.see(_links_in, folder):
        is_skill = os.path.dirname(link) == join(folder, "skills")
        yield never(LINKED_SKILL if is_skill else SETTINGS, link)


def _links_in(folder: str) -> tuple[str, ...]:
    """Return the links among what Claude Code loads. A listing shows them, with no `lstat`."""
    entries = [entry for entry in disk.entries(folder) if entry.name in _MAY_BE_LINKED]
    folders = [entry.path for entry in entries if entry.name in _HOLD_LINKS]
    entries += (child for path in folders for child in disk.entries(path))
    return tuple(sorted(entry.path for entry in entries if entry.is_symlink()))


@cache
def tool_files() -> tuple[tuple[str, str], ...]:
    """Return each path of other tools' project files, with the words for its rule."""
    return tuple(
        (path, f"project files of {tool['name']}, which can run {tool['runs']}")
        for tool in json.loads(FILE.read_bytes())["tools"]
        for path in tool["paths"]
    )
