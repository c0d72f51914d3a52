"""Where a rule came from, and how far that source is trusted."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum


class Scope(str, Enum):
    BUILTIN = "built-in"  # pinfold needs it; no setting changes it
    DEFAULT = "default"  # a safe default, which the user may change
    PROJECT = "project"  # a file that came with the repository
    LOCAL = "local"  # an untracked settings.local.json
    GRANT = "grant"  # the user's yes, for one session
    USER = "user"
    MANAGED = "managed"

    @property
    def trusted(self) -> bool:
        """Whether the user or their administrator wrote it, and not whoever made the repository."""
        return self is not Scope.PROJECT


@dataclass(frozen=True)
class Origin:
    """`text` is the entry as written under `key` in `file`. Without a file, it describes a rule."""

    scope: Scope
    text: str
    key: str = ""
    file: str = ""
    # It says how to lift a rule that cannot simply be removed, such as a profile's.
    way_out: str = field(default="", compare=False)

    @property
    def how_to_lift(self) -> str:
        """The fix for a denial that no grant lifts."""
        return self.way_out or {
            Scope.BUILTIN: "No setting opens it. Ask the user to do this in their own terminal.",
            Scope.MANAGED: "Only the administrator can change this rule.",
        }.get(self.scope, "To allow it, ask the user to remove that rule.")

    def __str__(self) -> str:
        if self.file:
            return f'"{self.text}" in {self.key} ({self.file})'
        return f"{self.text} ({self.scope.value} rule)"
