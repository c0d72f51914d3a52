"""Hooks that have `args`. Claude Code starts them without the shell prefix, so none is confined.

The scripts that they name are held, as `.claude/hooks` is: see config/rules/server_rules.py. This
finds the hooks that would run the agent's code even so.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.extensions.hook_definitions import plugin_hooks
from sandbox_core.claude.extensions.server_definitions import expanded
from sandbox_core.claude.search_paths import outside_environment
from sandbox_core.config.rules.server_rules import in_exec_form
from sandbox_core.config.settings.sources import unchecked_sources
from sandbox_core.host.place import Place
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import tilde


class OpenHook(NamedTuple):
    """A hook in exec form that runs `code`, which commands can change."""

    line: str
    file: str
    code: str

    def __str__(self) -> str:
        return f"A hook with `args` in {self.file} runs {self.code}, and cannot be confined."


FIX = "Write its arguments in `command`, or name it in pinfold.excludedHooks."


def open_hooks(
    place: Place, flags: Flags, policy: Policy, environ: Mapping[str, str]
) -> Iterator[OpenHook]:
    settings = (("", source.file, source.get("hooks")) for source in unchecked_sources(place))
    for plugin, file, hooks in (*settings, *plugin_hooks(place, flags)):
        known = {**environ, "CLAUDE_PROJECT_DIR": place.start, "CLAUDE_PLUGIN_ROOT": plugin}
        for _, words in in_exec_form(hooks):
            if policy.extensions.confines_hook(line := " ".join(words)):
                started = shlex.join(expanded(word, known) for word in words)
                if code := _code_of(started, known, place, policy):
                    yield OpenHook(line, tilde(file, place.home), code)


def _code_of(line: str, environ: Mapping[str, str], place: Place, policy: Policy) -> str:
    from sandbox_core.claude.extensions.project_code import CodeReader

    files = policy.files.for_commands()
    safe = outside_environment(environ, files)
    found = CodeReader(place, files, environ, safe, held_is_safe=True).read(line, place.start)
    return found.project_code
