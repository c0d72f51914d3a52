"""The entries of `pinfold.dotenv`, which leave a dotenv file's keys real or say where one goes."""

from __future__ import annotations

from collections.abc import Iterable

from sandbox_core.config.settings.reader import Settings, container_at, value_at
from sandbox_core.policy.masks import KEY_RULES
from sandbox_core.policy.patterns import escape, tilde


def leave_real(settings: Settings, path: str, names: Iterable[str], home: str) -> None:
    """Stop masking these variables of the file by default or, with no `names`, all of them."""
    for named in [{"name": name} for name in names] or [{}]:
        _add(settings, {"path": escape(tilde(path, home)), **named, "mask": False})


def send(settings: Settings, path: str, name: str, hosts: Iterable[str], home: str) -> None:
    """Have the real value of the file's variable `name` sent to `hosts`."""
    _add(settings, {"path": escape(tilde(path, home)), "name": name, "injectHosts": [*hosts]})


def mask_again(settings: Settings, path: str, names: Iterable[str], home: str) -> bool:
    """Undo `leave_real` for these variables or, with no `names`, for all. True on a change."""
    if not isinstance(entries := value_at(settings, KEY_RULES), list):
        return False
    spelled, wanted, count = escape(tilde(path, home)), {*names}, len(entries)

    def is_undone(entry: object) -> bool:
        if not isinstance(entry, dict) or entry.get("mask") is not False:
            return False
        return entry.get("path") == spelled and (not wanted or entry.get("name") in wanted)

    entries[:] = [entry for entry in entries if not is_undone(entry)]
    return len(entries) != count


def _add(settings: Settings, entry: dict[str, object]) -> None:
    if entry not in (entries := container_at(settings, KEY_RULES, list)):
        entries.append(entry)
