"""The variables that a sandboxed command starts with."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping
from functools import lru_cache

from sandbox_core.credentials.masking import Masking
from sandbox_core.host.git_sources import as_counted, as_parameters, counted
from sandbox_core.policy.variables import VariableRules
from sandbox_core.session import macos_variables
from sandbox_core.session.look import Planner, State

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SET_HERE = re.compile(r"_proxy$|^GIT_CONFIG_|^JAVA_TOOL_OPTIONS$", re.IGNORECASE)
MARK = "PINFOLD_SANDBOX"  # for wording only: anything can set it, so it opens nothing
_PROGRAMS = "PINFOLD_PATH"  # the folders in which commands have installed programs
_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")
# A shell's start-up files and Claude Code's snapshot set PATH afresh.
_PATH_AGAIN = """\
case ":$PATH:" in *":$PINFOLD_PATH:"*) ;; \
":${VIRTUAL_ENV:-.}/bin:"* | ":${CONDA_PREFIX:-.}/bin:"*) \
PATH="${PATH%%:*}:$PINFOLD_PATH:$PATH" ;; \
*) PATH="$PINFOLD_PATH:$PATH" ;; esac"""


def command_environment(
    environ: Mapping[str, str],
    state: State,
    planner: Planner,
    proxy: Mapping[str, str],
    git_config: tuple[tuple[str, str], ...],
    agent: bool,
) -> dict[str, str]:
    visible = _visible(state.policy.variables, tuple(environ.items()))
    variables = {**visible, **planner.tools.variables(visible)}
    variables[_PROGRAMS] = ":".join(planner.tools.programs) or os.devnull  # empty would mean `.`
    variables["PATH"] = _search_path(variables, agent)
    planner.runtime.apply_to(variables)
    variables |= proxy
    if sys.platform == "darwin":
        variables |= macos_variables.tool_variables(variables, state.policy, proxy["http_proxy"])
        git_config += macos_variables.git_settings(proxy["http_proxy"])
    if state.policy.private_tmp:
        variables["TMPDIR"] = "/tmp"
    if git_config or "GIT_CONFIG_COUNT" in variables:
        # Counted afresh: git stops at the gap that a hidden value leaves.
        variables |= as_counted((*counted(variables), *git_config))
    if git_config and variables.get("GIT_CONFIG_PARAMETERS"):  # git reads these last
        variables["GIT_CONFIG_PARAMETERS"] += f" {as_parameters(git_config)}"
    return state.masking.environment(variables) | {MARK: "1"}


def resetting(environ: Mapping[str, str], rules: VariableRules, masking: Masking) -> str:
    named = (rule.name for rule in rules.deny)
    hidden = {*environ.keys() - _visible(rules, tuple(environ.items())), *named}
    hidden = (hidden | masking.denied_variables.keys()) - masking.variables.keys()
    # The proxy's variables may look secret outside. Inside they are pinfold's own.
    names = sorted(n for n in hidden if _NAME.fullmatch(n) and not _SET_HERE.search(n))
    steps = [_PATH_AGAIN, *([f"unset {' '.join(names)}"] if names else [])]
    stand_ins = ((n, value) for n, value in masking.variables.items() if _NAME.fullmatch(n))
    return "; ".join([*steps, *(f"export {n}={shlex.quote(value)}" for n, value in stand_ins)])


def _search_path(variables: Mapping[str, str], agent: bool) -> str:
    """What a command has installed beats the user's version, but not an active environment's.

    A wrapped agent can read its sign-in, so nothing that was installed may pass for it.
    """
    folders = (variables.get("PATH") or os.defpath).split(":")
    is_active = any(folders[0] == f"{variables.get(name)}/bin" for name in _ENVIRONMENTS)
    place = len(folders) if agent else int(is_active)
    return ":".join((*folders[:place], variables[_PROGRAMS], *folders[place:]))


@lru_cache(maxsize=2)
def _visible(rules: VariableRules, pairs: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Nearly every command of a session comes with the same variables."""
    return rules.visible(dict(pairs))
