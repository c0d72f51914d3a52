"""The variables that a sandboxed command starts with."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from sandbox_core.config.place import Place
from sandbox_core.policy.variables import VariableRules
from sandbox_core.session.caches import cache_variables
from sandbox_core.session.planner import State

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
    settings = [*_git_config(variables), *git_config]
    for index, (key, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    if settings or "GIT_CONFIG_COUNT" in variables:
        variables["GIT_CONFIG_COUNT"] = str(len(settings))
    return state.masking.environment(variables) | {MARK: "1"}


@lru_cache(maxsize=1)
def _visible(rules: VariableRules, pairs: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Nearly every command of a session comes with the same variables."""
    return rules.visible(dict(pairs))


def _git_config(variables: Mapping[str, str]) -> list[tuple[str, str]]:
    """The user's own entries, less any whose value was hidden: git stops at a gap."""
    count = variables.get("GIT_CONFIG_COUNT", "")
    indexes = range(min(int(count), len(variables)) if count.isdecimal() else 0)
    pairs = ((f"GIT_CONFIG_KEY_{index}", f"GIT_CONFIG_VALUE_{index}") for index in indexes)
    return [(variables[k], variables[v]) for k, v in pairs if k in variables and v in variables]
