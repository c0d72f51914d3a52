"""Points package managers at caches of the sandbox's own.

The user's caches hold code that later runs outside, so they stay read-only.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sandbox_core.fs.nofollow import pinned
from sandbox_core.policy.patterns import inside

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
            with suppress(OSError):  # it is there already, or a command has put something there
                (cache / "cargo").mkdir(exist_ok=True)
                with pinned(f"{cache}/cargo") as folder:
                    os.symlink(f"{cargo}/{name}", name, dir_fd=folder)
