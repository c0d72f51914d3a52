"""The variables that a sandboxed command starts with."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from functools import lru_cache

from sandbox_core.egress.masking.masking import Masking
from sandbox_core.host.git_sources import as_counted, as_parameters, counted
from sandbox_core.host.place import Place
from sandbox_core.policy.variables import VariableRules
from sandbox_core.session.caches import cache_variables
from sandbox_core.session.planner import State

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SET_HERE = re.compile(r"_proxy$|^GIT_CONFIG_|^JAVA_TOOL_OPTIONS$", re.IGNORECASE)
MARK = "PINFOLD_SANDBOX"  # for wording only: anything can set it, so it opens nothing


def command_environment(
    environ: Mapping[str, str],
    state: State,
    place: Place,
    proxy: Mapping[str, str],
    git_config: tuple[tuple[str, str], ...],
) -> dict[str, str]:
    variables = dict(_visible(state.policy.variables, tuple(environ.items())))
    variables |= cache_variables(place.folders.project_cache(place.root), environ, place.home)
    variables |= proxy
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
    steps = [f"unset {' '.join(names)}"] if names else []
    stand_ins = ((n, value) for n, value in masking.variables.items() if _NAME.fullmatch(n))
    return "; ".join([*steps, *(f"export {n}={shlex.quote(value)}" for n, value in stand_ins)])


@lru_cache(maxsize=2)
def _visible(rules: VariableRules, pairs: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Nearly every command of a session comes with the same variables."""
    return rules.visible(dict(pairs))
