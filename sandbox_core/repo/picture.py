"""What is known of the repositories at one moment, under one policy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from sandbox_core.policy.files import FileRules, PathRule
from sandbox_core.repo.ledger import Record
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.writable import Writable


@dataclass(frozen=True)
class Terms:
    """The part of a policy that concerns git."""

    access: str
    hide_ignored: bool
    writable: Writable


@dataclass(frozen=True)
class Picture:
    terms: Terms
    markers: frozenset[str]
    survey: Survey
    users: Record
    rules: tuple[PathRule, ...]

    @cached_property
    def files(self) -> FileRules:
        """What binds a command: the settings and git's rules together."""
        return self.terms.writable.files.extended(
            each for each in self.rules if not each.tools_only
        )

    def is_current(self, markers: frozenset[str]) -> bool:
        unmoved = markers is self.markers or markers == self.markers
        return unmoved and not self.survey.watch.changed()
