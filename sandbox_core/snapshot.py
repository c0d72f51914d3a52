"""The value that a session's look at the disk yields, and that the features above work from."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from typing import NamedTuple

from sandbox_core.confine.survey import Findings
from sandbox_core.credentials.masking import Masking
from sandbox_core.fs.access import decide_access
from sandbox_core.fs.links import real_path
from sandbox_core.fs.lookup import Lookup
from sandbox_core.git.checks.paths import GitPaths
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import inside


class Snapshot(NamedTuple):
    """The rules of one session at one moment, with what they match on the disk."""

    place: Place
    environ: Mapping[str, str]  # the session's own variables, secrets included
    settings: Policy  # only what the settings files and the grants say
    policy: Policy  # the settings, with the session's own rules, git's and the links' targets
    command_files: FileRules  # the policy's file rules, less those that bind only the file tools
    masking: Masking
    findings: Findings
    hidden: frozenset[str]  # the existing paths that a read denial names
    git: GitPaths
    brokered: bool  # whether a broker makes the commands' writes

    def decide(self, action: str, path: str) -> Decision:
        """Whether a file tool may "read" or "write" the path."""
        return decide_access(self.policy.files, action, path)

    def hidden_under(self, folder: str) -> list[str]:
        return sorted(path for path in self.hidden if inside(path, folder))

    def stand_in(self, path: str) -> str | None:
        """The file that commands see in place of `path`, if its secrets are masked."""
        files = self.masking.files
        return files.get(Lookup().resolve(path).path) if files else None

    def devices(self) -> tuple[str, ...]:
        """The host's devices that the settings open. They come and go, so this reads the disk."""
        found = (path for entry in self.settings.devices for path in glob.glob(entry.value))
        real = {real_path(path) for path in found}
        return tuple(sorted(path for path in real if path.startswith("/dev/")))
