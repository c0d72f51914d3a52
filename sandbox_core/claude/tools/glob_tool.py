"""Keeps hidden names out of Glob's result. Glob takes no exclusions, so it is filtered after."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.protocol import Json, ToolCall, specific
from sandbox_core.claude.tools.file_tools import judge_path, unless_agreed
from sandbox_core.claude.tools.grep_tool import search_root
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import PathPattern, inside, join

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

MAX_ALTERNATIVES = 256
MAX_WALKED = 500_000
_BRACES = re.compile(r"\{([^{}]*)\}")


def before_glob(session: Session, dialogs: Dialogs, call: ToolCall) -> Json:
    path, pattern = folder_and_pattern(call, session.place.home)
    if not (decision := judge_path(session, "read", path)).allowed:
        return unless_agreed(session, dialogs, call, decision, path)
    root, hidden = search_root(session, path)
    if hidden:
        # A pattern that cannot be read is refused now. Later, that would tell how much had matched.
        _patterns(root, pattern)
    return {}


def after_glob(session: Session, call: ToolCall, response: Json) -> Json:
    """Replace the result with one that has no hidden name, and whose counts betray none."""
    path, pattern = folder_and_pattern(call, session.place.home)
    root, hidden = search_root(session, path)
    decision = judge_path(session, "read", path)
    if decision.allowed and not hidden:
        return {}

    def visible(name: str) -> bool:
        found = os.path.normpath(os.path.join(call.cwd, name))
        answer = judge_path(session, "read", found)
        approved = decision.asks and answer.asks
        return answer.allowed or approved or bool(session.stand_in(found))

    names: list[str] = response["filenames"]
    if response.get("truncated") and any(map(os.path.isdir, hidden)):
        # Being cut short would itself tell that names in a hidden folder had matched.
        found = [path.rstrip("/") + name for name in _listing(root, pattern, set(hidden))]
        total = len(found)
        shown = [name for name in found[: len(names)] if visible(name)]
        total -= min(total, len(names)) - len(shown)
        shown = [os.path.relpath(n, call.cwd) if inside(n, call.cwd) else n for n in shown]
    else:
        shown = list(filter(visible, names))
        if shown == names:
            return {}
        total = response.get("totalMatches", len(names)) - len(names) + len(shown)
    counts = {"numFiles": len(shown), "totalMatches": total, "truncated": total > len(shown)}
    output = {**response, **counts, "filenames": shown, "countIsComplete": True}
    return specific("PostToolUse", updatedToolOutput=output)


def folder_and_pattern(call: ToolCall, home: str) -> tuple[str, str]:
    """The folder that a Glob searches, and its pattern. An absolute one names its own folder."""
    pattern = call.text("pattern")
    if pattern.startswith("/"):
        folder = re.split(r"[*?\[{]", pattern)[0].rpartition("/")[0]
        call = replace(call, input={"path": folder or "/"})
        pattern = pattern[len(folder) + 1 :]
    return call.path("path", home, default=""), pattern


def _patterns(root: str, glob: str) -> list[PathPattern]:
    """Read a glob as ripgrep does: without a slash, it matches a name at any depth."""
    pending = [glob if "/" in glob else f"**/{glob}"]
    patterns: list[PathPattern] = []
    try:
        while pending:
            if glob.startswith("!") or len(pending) + len(patterns) > MAX_ALTERNATIVES:
                raise ValueError(f"it is negated, or has over {MAX_ALTERNATIVES} alternatives")
            text = pending.pop()
            if braces := _BRACES.search(text):
                before, after = text[: braces.start()], text[braces.end() :]
                pending += (before + choice + after for choice in braces[1].split(","))
            else:
                patterns.append(PathPattern.parse(root, re.sub(r"(^|/)\*\*$", r"\1**/*", text)))
    except ValueError as error:
        raise PinfoldError(f"refused this pattern where files are hidden: {error}.") from None
    return patterns


def _listing(root: str, glob: str, hidden: set[str]) -> list[str]:
    """The matching files that are not hidden, oldest first, each as `/name` below `root`."""
    patterns = _patterns(root, glob)

    dated = []
    for count, path in enumerate(_files(root, hidden, patterns)):
        if count > MAX_WALKED:
            raise PinfoldError(f"more than {MAX_WALKED} files would have to be checked.")
        if any(pattern.names(path) for pattern in patterns):
            with logged(OSError):
                dated.append((os.lstat(path).st_mtime_ns, path[len(root.rstrip("/")) :]))
    return [name for _, name in sorted(dated)]


def _files(root: str, hidden: set[str], patterns: list[PathPattern]) -> Iterator[str]:
    """The files that are not hidden, in the folders where a pattern could match."""
    pending = [root]
    while pending:
        folder = pending.pop()
        if folder != root and not any(pattern.reaches_into(folder) for pattern in patterns):
            continue
        with logged(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (path := join(folder, entry.name)) in hidden:
                    continue
                if entry.is_file(follow_symlinks=False):
                    yield path
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(path)
