"""The installed copy of the plugin, and its registration with Claude Code."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from sandbox_core.config.settings.reader import Settings, SettingsError, read_settings, value_at
from sandbox_core.config.settings.sources import unchecked_sources
from sandbox_core.fs.links import real_path
from sandbox_core.host import client_version
from sandbox_core.host.folders import ASSETS, Folders
from sandbox_core.host.place import Place, trusted_folders
from sandbox_core.host.programs import system_path
from sandbox_core.host.write_lock import replace_file
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.patterns import tilde

MARKETPLACE = "pinfold"
PLUGIN_ID = f"pinfold@{MARKETPLACE}"
_CLAUDE_SECONDS = 120


def plugin_folder(folders: Folders) -> Path:
    """Return the copy's folder. Claude Code runs it in place, so it must not be the checkout."""
    return folders.data / "plugin"


def copy_plugin(folders: Folders) -> None:
    """Copy the plugin file by file. Live sessions run its hooks, so none may ever be missing."""
    target = plugin_folder(folders)
    sources = [
        path
        for part in ("hooks", "skills", ".claude-plugin")
        for path in (ASSETS / part).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    # The manifests come last, after all that they name.
    for source in sorted(sources, key=lambda p: (p.suffix == ".json", p.parent.name != "hooks")):
        data = source.read_bytes()
        mode = 0o755 if data.startswith(b"#!") else 0o644
        replace_file(target / source.relative_to(ASSETS), data, folders, mode)
    for skill in (target / "skills").glob("*"):
        if not (ASSETS / "skills" / skill.name).exists():
            shutil.rmtree(skill)


def registered(config_dir: str) -> bool:
    """Return whether Claude Code has the plugin installed, from any marketplace."""
    try:
        installed = read_settings(os.path.join(config_dir, "plugins/installed_plugins.json"))
    except SettingsError:
        return False
    plugins = installed.get("plugins")
    return isinstance(plugins, dict) and any(name.startswith("pinfold@") for name in plugins)


def obstacle(place: Place) -> str | None:
    """Return what keeps Claude Code from running the plugin's hooks here, and the fix."""
    switches = {"disableAllHooks": True, f"enabledPlugins.{PLUGIN_ID}": False}
    for key, off in switches.items():
        file, value = next(iter(_values(place, key)), ("", None))
        if value is off:
            return f"{key} is {json.dumps(off)} in {tilde(file, place.home)}. Remove that key."
    if not registered(place.config_dir):
        return "Claude Code does not have the plugin. To add it, run: pinfold install"
    return None


def find_claude(place: Place) -> str | None:
    usual = (f"{place.home}/.local/bin", f"{place.home}/.claude/local")
    return shutil.which("claude", path=os.pathsep.join((*trusted_folders(place), *usual)))


def version(claude: str, place: Place) -> client_version.Version | None:
    return client_version.version_of(claude, _environment(place))


def outdated(place: Place) -> str | None:
    """Return why the installed Claude Code, if there is one, will have its tool calls refused."""
    claude = find_claude(place)
    return client_version.too_old(version(claude, place)) if claude else None


def hooks_run(claude: str, place: Place) -> bool:
    """Start Claude Code with no prompt, and see whether the gate answers.

    It gets the project's switches for this plugin and no other settings, so that nobody else's
    hooks or servers start. Managed settings apply anyway.
    """
    enabled: Settings = {}
    for _, plugins in reversed(_values(place, "enabledPlugins")):
        pairs = plugins.items() if isinstance(plugins, dict) else ()
        enabled |= {name: on for name, on in pairs if name.startswith("pinfold@")}
    _, hooks_off = next(iter(_values(place, "disableAllHooks")), ("", False))
    settings = json.dumps({"enabledPlugins": enabled, "disableAllHooks": hooks_off})
    token = secrets.token_hex(8)
    environ = _environment(place) | {
        "PINFOLD_HOOK_CHECK": token,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    args = ["-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
    args += ["--no-session-persistence", "--strict-mcp-config"]
    args += ["--setting-sources", "", "--settings", settings]
    private = place.folders.make_private(place.folders.private)
    with tempfile.TemporaryDirectory(dir=private) as empty:
        done = _call([claude, *args], "claude -p", empty, environ)
    return f"pinfold hook ran: {token}" in os.fsdecode(done.stdout)


def register(claude: str, place: Place) -> None:
    _run(claude, place, "marketplace", "add", str(plugin_folder(place.folders)))
    _run(claude, place, "install", PLUGIN_ID)


def unregister(claude: str, place: Place) -> None:
    known = read_settings(os.path.join(place.config_dir, "plugins/known_marketplaces.json"))
    if MARKETPLACE in known:  # Removing the marketplace uninstalls its plugin too.
        _run(claude, place, "marketplace", "remove", MARKETPLACE)


def _values(place: Place, key: str) -> list[tuple[str, object]]:
    """Return each settings file that has `key`, with the value, highest first."""
    # Reading a broken file again raises the error that names its fault.
    sources = unchecked_sources(place, if_broken=lambda _, file: read_settings(file))
    values = ((source.file, value_at(source.settings, key)) for source in sources)
    return [pair for pair in values if pair[1] is not None]


def _run(claude: str, place: Place, *args: str) -> None:
    read_settings(place.user_settings)  # Claude Code rewrites this file, so it must parse.
    command = f"claude plugin {' '.join(args)}"
    folder = str(place.folders.data)  # No project's settings apply there.
    done = _call([claude, "plugin", *args], command, folder, _environment(place))
    if done.returncode != 0:
        cause = " ".join(os.fsdecode(done.stderr or done.stdout).split())
        raise PinfoldError(printable(f"`{command}` failed: {cause}"))


def _environment(place: Place) -> dict[str, str]:
    path = os.pathsep.join((*trusted_folders(place), system_path()))
    environ = {**os.environ, "PATH": path}
    usual = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.join(place.home, ".claude")
    # The variable is set only when needed, since setting it moves ~/.claude.json too.
    if "CLAUDE_CONFIG_DIR" in environ or real_path(usual) != place.config_dir:
        environ["CLAUDE_CONFIG_DIR"] = place.config_dir
    return environ


def _call(
    argv: list[str], name: str, cwd: str, environ: dict[str, str]
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            argv, cwd=cwd, env=environ, input=b"", capture_output=True, timeout=_CLAUDE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise PinfoldError(printable(f"`{name}` took over {_CLAUDE_SECONDS} s.")) from None
