"""The variables that a sandboxed command starts with."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from sandbox_core.host.git_sources import as_counted, as_parameters, counted
from sandbox_core.memo import Memo
from sandbox_core.policy.variables import VariableRules
from sandbox_core.session import macos_variables
from sandbox_core.session.runtime_folder import RuntimeFolder
from sandbox_core.snapshot import Snapshot
from sandbox_core.toolchains.tool_homes import ToolHomes

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SET_HERE = re.compile(r"_proxy$|^GIT_CONFIG_|^JAVA_TOOL_OPTIONS$", re.IGNORECASE)
MARK = "PINFOLD_SANDBOX"  # It only chooses wording: anything can set it, so it opens nothing.
_PROGRAMS = "PINFOLD_PATH"  # the folders in which commands have installed programs
_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")
# A shell's start-up files and Claude Code's snapshot set PATH afresh, so this adds them again.
_PATH_AGAIN = """\
case ":$PATH:" in *":$PINFOLD_PATH:"*) ;; \
":${VIRTUAL_ENV:-.}/bin:"* | ":${CONDA_PREFIX:-.}/bin:"*) \
PATH="${PATH%%:*}:$PINFOLD_PATH:$PATH" ;; \
*) PATH="$PINFOLD_PATH:$PATH" ;; esac"""


class CommandEnvironment:
    """Works out the variables for each command of one session. Not thread-safe."""

    def __init__(
        self, tools: ToolHomes, runtime: RuntimeFolder, public: Path, scratch: Path, agent: bool
    ) -> None:
        """With `agent`, the command is a whole coding agent that pinfold wraps."""
        self._tools, self._runtime, self._agent = tools, runtime, agent
        self._public, self._scratch = public, scratch
        self._memo = Memo()  # Nearly every command of a session comes with the same variables.

    def of(
        self,
        environ: Mapping[str, str],
        now: Snapshot,
        proxy: Mapping[str, str],
        git_config: tuple[tuple[str, str], ...],
    ) -> dict[str, str]:
        """`environ` without its secrets, and with what points tools at the sandbox's own things."""
        visible = self._memo(VariableRules.visible, now.policy.variables, dict(environ))
        variables = {**visible, **self._tools.variables(visible)}
        variables[_PROGRAMS] = ":".join(self._tools.programs) or os.devnull  # Empty would mean `.`.
        variables["PATH"] = _search_path(variables, self._agent)
        variables["PINFOLD_FULL_PATH"] = variables["PATH"]  # A login shell takes it back from here.
        self._runtime.apply_to(variables)
        # A Claude Code in the sandbox keeps its task output here. Its usual folder is read-only,
        # since the sessions outside read theirs from it.
        variables["CLAUDE_CODE_TMPDIR"] = str(self._scratch)
        variables |= proxy
        if sys.platform == "darwin":
            url = proxy["http_proxy"]
            variables |= macos_variables.tool_variables(variables, now.policy, url, self._public)
            git_config += macos_variables.git_settings(url)
        if now.policy.private_tmp:
            variables["TMPDIR"] = "/tmp"
        if git_config or "GIT_CONFIG_COUNT" in variables:
            # The entries are numbered afresh, since git stops at the gap that a hidden one leaves.
            variables |= as_counted((*counted(variables), *git_config))
        if git_config and variables.get("GIT_CONFIG_PARAMETERS"):  # git reads these last.
            variables["GIT_CONFIG_PARAMETERS"] += f" {as_parameters(git_config)}"
        return now.masking.environment(variables) | {MARK: "1"}

    def reset_script(self, environ: Mapping[str, str], now: Snapshot) -> str:
        """Shell commands that hide and mask again what a start-up file has set of `environ`."""
        rules, masking = now.settings.variables, now.masking
        hidden = {*self._memo(_hidden_names, rules, dict(environ)), *masking.denied_variables}
        hidden -= masking.variables.keys()
        # The proxy's variables may look secret outside. Inside they are pinfold's own.
        names = sorted(n for n in hidden if _NAME.fullmatch(n) and not _SET_HERE.search(n))
        steps = [_PATH_AGAIN, *([f"unset {' '.join(names)}"] if names else [])]
        stand_ins = ((n, value) for n, value in masking.variables.items() if _NAME.fullmatch(n))
        return "; ".join([*steps, *(f"export {n}={shlex.quote(value)}" for n, value in stand_ins)])


def _hidden_names(rules: VariableRules, environ: Mapping[str, str]) -> set[str]:
    return {*environ.keys() - rules.visible(environ), *(rule.name for rule in rules.deny)}


def _search_path(variables: Mapping[str, str], agent: bool) -> str:
    """PATH, with the programs that commands have installed ahead of all but an active venv's.

    For a wrapped agent they come last: it can read its sign-in, so none of them may pass for it.
    """
    folders = (variables.get("PATH") or os.defpath).split(":")
    is_active = any(folders[0] == f"{variables.get(name)}/bin" for name in _ENVIRONMENTS)
    place = len(folders) if agent else int(is_active)
    return ":".join((*folders[:place], variables[_PROGRAMS], *folders[place:]))
