"""Ready-made policies: settings/profiles/*.toml."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache

from sandbox_core.config.settings.reader import Settings
from sandbox_core.host.folders import ASSETS
from sandbox_core.policy.decision import PinfoldError, printable

FOLDER = ASSETS / "settings/profiles"


@dataclass(frozen=True)
class Profile:
    name: str
    file: str
    version: int
    summary: str
    settings: Settings = field(default_factory=dict)
    closes: list[str] = field(default_factory=list)  # kinds of opening that no file may add to
    always_on: bool = False
    deny_code_hosts: bool = False
    own_worktree_only: bool = False


def profile_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


@cache
def read_profile(name: str) -> Profile:
    import tomli

    if name not in (names := profile_names()):
        choices = ", ".join(names)
        raise PinfoldError(printable(f'there is no profile "{name}". Choose one of: {choices}.'))
    file = FOLDER / f"{name}.toml"
    return Profile(name, str(file), **tomli.loads(file.read_text(encoding="utf-8")))
