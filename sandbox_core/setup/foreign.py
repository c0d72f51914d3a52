"""Converts other tools' sandbox settings to pinfold's keys, for `pinfold import`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sandbox_core.config.loader import ENABLED
from sandbox_core.config.rules.spelling import is_relative
from sandbox_core.config.settings.reader import Settings, SettingsError, value_at
from sandbox_core.config.settings.record import users_own
from sandbox_core.config.settings.schema import Mistake, validate
from sandbox_core.config.settings.scopes import KEYS, Who
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.setup.answers import ISOLATION, WRITABLE
from sandbox_core.setup.writer import joined

_HAPPY = {
    "enabled": ENABLED,
    "sessionIsolation": ISOLATION,
    "workspaceRoot": "pinfold.workspaceRoot",
    "customWritePaths": WRITABLE,
    "extraWritePaths": WRITABLE,
    "denyReadPaths": "sandbox.filesystem.denyRead",
    "denyWritePaths": "sandbox.filesystem.denyWrite",
    "networkMode": "pinfold.networkMode",
    "allowedDomains": "sandbox.network.allowedDomains",
    "deniedDomains": "sandbox.network.deniedDomains",
    "allowLocalBinding": "sandbox.network.allowLocalBinding",
}
# Happy's defaults for these are wider than pinfold's, and an import opens only what is written.
_HAPPYS_DEFAULTS = {
    "sessionIsolation": "workspace",
    "networkMode": "allowed",
    "allowLocalBinding": "true",
}
_INSTEAD = {
    "sandbox.allowPty": "pseudo-terminals always work",
    "sandbox.mandatoryDenySearchDepth": "pinfold searches to any depth",
    "sandbox.seccomp": "pinfold brings its own filter",
    "sandbox.filesystem.allowGitConfig": "git can always save the keys that run no code",
    "sandbox.network.parentProxy": "set HTTPS_PROXY and NO_PROXY instead",
    "sandbox.enabled": "it is the switch of Claude Code's own sandbox",
    "permissions": "they are Claude Code's own rules, to be copied by hand",
}
_RULES = {key.partition(":")[0]: rule for key, rule in KEYS.items()}
_SECTIONS = {key.rsplit(".", up)[0] for key in _RULES for up in (1, 2)} - {"permissions", *_RULES}
_DENIALS = ("denyRead", "denyWrite", "deny", "ask", "files")
_PATHS = (*_DENIALS, "allowRead", "allowWrite", "allow", "workspaceRoot", "allowUnixSockets")


class Conversion:
    """One file's settings, converted to `values` by dotted key.

    With `for_user` they are bound for the user settings, where a relative path has no project.
    """

    def __init__(self, content: Settings, file: str, only: Sequence[str], *, for_user: bool):
        self._file, self._only, self._for_user = file, only, for_user
        self.values: dict[str, Any] = {}
        self.left: list[tuple[str, str]] = []  # Each thing that was not carried over, and why.
        self.notes: list[str] = []
        if "sandboxConfig" in content:
            self._happy(content["sandboxConfig"], "sandboxConfig.")
        elif content.keys() & {"sandbox", "pinfold"}:
            self.format = "Claude Code's settings"
            ours = ("sandbox", "pinfold", "permissions")
            self._walk({k: v for k, v in users_own(content).items() if k in ours}, "")
        elif content.keys() & {"network", "filesystem", "credentials"}:
            self.format = "sandbox-runtime's settings"
            self._walk(content, "sandbox.")
            self._note_the_project()
        elif content.keys() & _HAPPY.keys():
            self._happy(content, "")
        else:
            cause = "it holds neither Happy's sandboxConfig nor sandbox-runtime's settings"
            raise SettingsError(file, cause)
        self.enables = self.values.pop(ENABLED, None) is True

    def changes(self, before: Settings) -> Iterator[tuple[str, Any]]:
        """Yield each key with its new value, or with the items that its list in `before` lacks."""
        for key, value in self.values.items():
            old = value_at(before, key)
            if (new := joined(old, value)) != old:
                yield key, new[len(old or ()) :] if isinstance(new, list) else new

    def _happy(self, config: object, prefix: str) -> None:
        self.format = "Happy's sandboxConfig"
        if not isinstance(config, dict):
            raise SettingsError(self._file, "sandboxConfig must be an object")
        custom = config.get("sessionIsolation") == "custom"
        for name, value in config.items():
            if name not in _HAPPY:
                self._leave(name, prefix + name, "pinfold has no such key")
            elif name == "customWritePaths" and value and not custom:
                why = 'Happy uses it only when sessionIsolation is "custom"'
                self._leave(WRITABLE, prefix + name, why)
            else:
                self._take(_HAPPY[name], value, prefix + name)
        if self.values.get(ISOLATION) == "workspace" and not config.get("workspaceRoot"):
            self.values[ISOLATION] = "strict"  # Happy then takes the project for the workspace.
        if custom:
            self._note_the_project()
        for name, default in _HAPPYS_DEFAULTS.items():
            if name not in config and self._wanted(_HAPPY[name]):
                self.notes.append(f"{name} is absent. Happy's default, {default}, is not taken.")
        if config.get("enabled") is False:
            self.notes.append("enabled is false, so pinfold stays on or off as it is.")

    def _walk(self, section: Settings, prefix: str) -> None:
        hidden = "" if self.format.startswith("Claude") else "sandbox."
        for name, value in section.items():
            key = prefix + name
            shown = key.removeprefix(hidden)
            if key in _SECTIONS:
                if not isinstance(value, dict):
                    raise SettingsError(self._file, f"{shown} must be an object")
                self._walk(value, f"{key}.")
            elif key in _RULES and key not in _INSTEAD:
                self._take(key, value, shown)
            else:
                self._leave(key, shown, _INSTEAD.get(key, "pinfold has no such key"))

    def _take(self, key: str, value: Any, shown: str) -> None:
        if value is None or not self._wanted(key):
            return
        rule = _RULES[key]
        why = "only managed settings can set it" if rule.who is Who.MANAGED else rule.unsupported
        if why:
            if value != rule.default:
                self._leave(key, shown, why)
            return
        for finding in validate(_nested(key, value)):
            inner = finding.path[key.count(".") + 1 :]
            where = Mistake([shown, *inner], "").key
            if not finding.unknown:
                raise SettingsError(self._file, f"{where} {finding.message}")
            self._leave(key, where, "pinfold has no such key")
            _drop(value, inner)
        if isinstance(value, list):
            value = [*self.values.get(key, ()), *self._entries(key, value, shown)]
        elif isinstance(value, str):
            value = next(self._entries(key, [value], shown), None)
        if value not in (None, []):
            self.values[key] = value

    def _entries(self, key: str, entries: list[Any], shown: str) -> Iterator[Any]:
        section, _, name = key.rpartition(".")
        is_path = name in _PATHS and (section != "sandbox.network" or name == "allowUnixSockets")
        for entry in entries:
            try:
                if name.endswith("Domains"):
                    HostPattern.parse(entry)
                yield _for_any_project(entry, name) if is_path and self._for_user else entry
            except ValueError as error:
                self._leave(key, f"{_named(entry)} in {shown}", str(error))
            masked = isinstance(entry, dict) and entry.get("mode") == "mask"
            if masked and not entry.get("injectHosts"):
                fix = "so it is sent nowhere. Add the hosts that may receive it."
                self.notes.append(f"{_named(entry)} has no injectHosts, {fix}")

    def _note_the_project(self) -> None:
        if self._wanted(WRITABLE) and not {".", "./"} & set(self.values.get(WRITABLE, ())):
            fix = 'To stop that, add "." to sandbox.filesystem.denyWrite.'
            self.notes.append(f"Under pinfold the project is writable too. {fix}")

    def _wanted(self, key: str) -> bool:
        return not self._only or any(f"{key}.".startswith(f"{only}.") for only in self._only)

    def _leave(self, key: str, what: str, why: str) -> None:
        if self._wanted(key):
            self.left.append((what, why))


def _for_any_project(entry: Any, name: str) -> Any:
    """Respell a relative path for the user settings, or raise ValueError if none can mean it.

    There, only a denial that starts with `**/` reaches into the project.
    """
    if isinstance(entry, list):
        return [_for_any_project(path, name) for path in entry]
    if isinstance(entry, dict):
        masked = entry.get("mode") == "mask"
        return entry | {"path": _for_any_project(entry["path"], "mask" if masked else name)}
    if not is_relative(entry):
        return entry
    path = entry.removeprefix("./")
    if name not in _DENIALS or path in ("", ".") or path.startswith(".."):
        raise ValueError("it is relative to a project. Import it there, without --user")
    return path if path.startswith("**/") else f"**/{path}"


def _named(entry: Any) -> str:
    return f'"{entry.get("path", entry.get("name")) if isinstance(entry, dict) else entry}"'


def _nested(key: str, value: Any) -> Any:
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def _drop(value: Any, path: Sequence[str | int]) -> None:
    for step in path[:-1]:
        value = value[step]
    value.pop(path[-1], None)
