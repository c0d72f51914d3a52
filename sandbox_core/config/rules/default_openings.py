"""What is open without any setting: the project, temp folders, and what the tools need."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from sandbox_core.config.rules.protected import claude_temp, running_code
from sandbox_core.config.settings.sources import Source
from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.host.home_entries import SYSTEM
from sandbox_core.host.place import Place
from sandbox_core.host.stores import user_paths
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, inside, join

_CLAUDE = (".local/bin/claude", ".local/share/claude", ".local/bin/pinfold")
_MAX_SLUG = 200  # Claude Code cuts a longer one, and adds a hash


def default(effect: Effect, path: str | PathPattern, text: str, *, tools: bool = False) -> PathRule:
    pattern = PathPattern(path) if isinstance(path, str) else path
    return PathRule(effect, pattern, Origin(Scope.DEFAULT, text), tools_only=tools)


def writable(place: Place, *, private_tmp: bool, agent: bool) -> Iterator[PathRule]:
    places = {place.root: "the project"}
    places |= {} if private_tmp else {f: "temp folders" for f in place.temp if f != place.root}
    places[str(place.folders.project_cache(place.root))] = "this project's package caches"
    if agent:
        places |= dict.fromkeys((place.config_dir, join(place.home, ".codex")), "the agent's state")
    yield from (default(Effect.ALLOW_WRITE, path, text) for path, text in places.items())


def readable(place: Place, *, agent: bool) -> Iterator[PathRule]:
    """Open what a shell needs for reading. Each rule beats only a denial wider than itself."""
    programs = (*place.pointed("SHELL"), *place.pointed("CLAUDE_CODE_EXECPATH"))
    paths = (
        *SYSTEM,
        *user_paths(place, (*_CLAUDE, ".claude.json") if agent else _CLAUDE),
        *(path for path in programs if disk.is_file(path) and os.access(path, os.X_OK)),
        join(place.config_dir, "local"),
        *running_code(),
    )
    yield from (default(Effect.ALLOW_READ, path, "what the shell needs") for path in paths)


def notes(place: Place, sources: Sequence[Source], entered: Sequence[str]) -> list[PathPattern]:
    """Where Claude Code has its file tools write plans and memory, outside the project."""
    chosen = (source.get("autoMemoryDirectory") for source in sources if source.scope.trusted)
    moved = next((path for path in chosen if isinstance(path, str)), "")
    moved = os.path.normpath(place.home + moved[1:] if moved.startswith("~/") else moved)
    narrow = os.path.isabs(moved) and not inside(place.config_dir, moved) and "\0" not in moved
    return [
        *(PathPattern(join(place.config_dir, name)) for name in ("plans", "agent-memory")),
        *(_within(folder, "memory") for folder in transcripts(place, entered)),
        *([PathPattern(real_path(moved))] if narrow else []),
    ]


def transcripts(place: Place, entered: Sequence[str]) -> Iterator[PathPattern]:
    """The folders in which Claude Code keeps this project's transcripts and memory."""
    return _of_project(place, entered, join(place.config_dir, "projects"))


def scratchpads(place: Place, entered: Sequence[str]) -> list[PathPattern]:
    folders = (f for temp in claude_temp(place) for f in _of_project(place, entered, temp))
    return [_within(folder, "*", "scratchpad") for folder in folders]


def for_tools(
    place: Place, notes: Sequence[PathPattern], entered: Sequence[str]
) -> Iterator[PathRule]:
    """Open Claude Code's own folders for its file tools, and not for commands."""
    text = "Claude Code's plans, memory and task output"
    written = (*notes, *scratchpads(place, entered))
    yield from (default(Effect.ALLOW_WRITE, pattern, text, tools=True) for pattern in written)
    reads = [_within(folder, "*", "tool-results") for folder in transcripts(place, entered)]
    reads += (PathPattern(join(place.config_dir, name)) for name in ("skills", "plugins"))
    for temp in claude_temp(place):
        for folder in _of_project(place, entered, temp):
            reads.append(_within(folder, "*", "tasks"))
    yield from (default(Effect.ALLOW_READ, pattern, text, tools=True) for pattern in reads)


def _of_project(place: Place, entered: Sequence[str], parent: str) -> Iterator[PathPattern]:
    """The folders that Claude Code names after this project."""
    for folder in dict.fromkeys((place.start, place.root, place.main_root, *entered)):
        # JavaScript counts a character beyond the basic plane as two.
        slug = re.sub(r"[^a-zA-Z0-9]", lambda m: "--" if m[0] > "\uffff" else "-", folder)
        if len(slug) > _MAX_SLUG:
            yield PathPattern(parent, (slug[:_MAX_SLUG] + "*",))
        else:
            yield PathPattern(join(parent, slug))


def _within(folder: PathPattern, *parts: str) -> PathPattern:
    if folder.parts or "*" in parts:
        return PathPattern(folder.base, (*folder.parts, *parts))
    return PathPattern(join(folder.base, "/".join(parts)))
