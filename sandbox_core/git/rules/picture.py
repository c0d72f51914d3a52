"""What is known of the repositories at one moment, under one policy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sandbox_core.git.discovery.survey import Survey, Writable
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.rules.access import openings
from sandbox_core.host.place import Place
from sandbox_core.policy.files import PathRule
from sandbox_core.policy.model import Policy


@dataclass(frozen=True)
class Terms:
    """The part of a policy that concerns git."""

    access: str
    hide_ignored: bool
    writable: Writable

    @classmethod
    def of(cls, place: Place, settings: Policy) -> Terms:
        opened = openings(place, settings.git_access)
        writable = Writable(place, settings.files.for_commands().extended(opened))
        return cls(settings.git_access, settings.hide_ignored, writable)


@dataclass(frozen=True, eq=False)
class Picture:
    terms: Terms
    markers: frozenset[str]
    survey: Survey
    brokered: bool
    held: Mapping[str, str]  # the copy of each configuration file that has held keys
    rules: tuple[PathRule, ...]

    @cached_property
    def repositories(self) -> dict[str, Repository]:
        """By working tree."""
        found = {}
        for folder, git_dir in sorted(self.survey.checkouts.items()):
            common_dir = self.survey.common_dir(git_dir)
            formats = self.survey.git_dirs[common_dir].values("extensions.objectformat") or ["sha1"]
            found[folder] = Repository(folder, git_dir, common_dir, formats[-1])
        return found

    def is_current(self, markers: frozenset[str]) -> bool:
        unmoved = markers is self.markers or markers == self.markers
        return unmoved and not self.survey.watch.changed()
