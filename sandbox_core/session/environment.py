"""The variables that a sandboxed command starts with.

They point package managers at caches of the sandbox's own. The user's hold code that later runs
outside, so they stay read-only.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from sandbox_core.egress.masking.masking import Masking
from sandbox_core.fs.nofollow import pinned
from sandbox_core.host.git_sources import as_counted, as_parameters, counted
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside
from sandbox_core.policy.variables import VariableRules
from sandbox_core.session.planner import State

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SET_HERE = re.compile(r"_proxy$|^GIT_CONFIG_|^JAVA_TOOL_OPTIONS$", re.IGNORECASE)
MARK = "PINFOLD_SANDBOX"  # for wording only: anything can set it, so it opens nothing
_FOLDERS = {
    "XDG_CACHE_HOME": "xdg",
    "XDG_STATE_HOME": "state",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",
    "COREPACK_HOME": "corepack",
    "YARN_GLOBAL_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "CHROME_CONFIG_HOME": "chromium",  # even headless, it will not start without a profile there
}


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


def cache_variables(cache: Path, environ: Mapping[str, str], home: str) -> dict[str, str]:
    variables = {name: f"{cache}/{folder}" for name, folder in _FOLDERS.items()}
    if "NPM_CONFIG_CACHE" in environ:
        variables["NPM_CONFIG_CACHE"] = variables["npm_config_cache"]
    # The cache and the project are separate mounts, and uv warns when it cannot link.
    variables["UV_LINK_MODE"] = environ.get("UV_LINK_MODE", "copy")
    browsers = Path(environ.get("XDG_CACHE_HOME") or f"{home}/.cache", "ms-playwright")
    if "PLAYWRIGHT_BROWSERS_PATH" not in environ and os.path.isdir(browsers):
        variables["PLAYWRIGHT_BROWSERS_PATH"] = str(browsers)
    return variables


def prepare_caches(cache: Path, environ: Mapping[str, str], home: str, project: str) -> None:
    """Cargo keeps its settings and its cache in one folder, so link the user's settings in."""
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    cargo = environ.get("CARGO_HOME") or f"{home}/.cargo"
    # Cargo reads the `.cargo` of each folder above the project by itself.
    found_anyway = cargo.endswith("/.cargo") and inside(project, os.path.dirname(cargo))
    for name in ("credentials.toml", *(() if found_anyway else ("config.toml", "config"))):
        if os.path.exists(f"{cargo}/{name}"):
            with logged(OSError):  # it is there already, or a command has put something there
                (cache / "cargo").mkdir(exist_ok=True)
                with pinned(f"{cache}/cargo") as folder:
                    os.symlink(f"{cargo}/{name}", name, dir_fd=folder)
