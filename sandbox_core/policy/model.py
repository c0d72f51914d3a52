"""Everything that the settings say, merged: the one input of every decision."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbox_core.policy.decision import Problem, printable
from sandbox_core.policy.extensions import ExtensionRules
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.masks import Credentials
from sandbox_core.policy.network import NetworkRules
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.variables import VariableRules

MB = 1 << 20
PROCESSES = "pinfold.limits.processes"
MEMORY = "pinfold.limits.memoryMB"
FILE_SIZE = "pinfold.limits.fileSizeMB"
DEFAULT_PROCESSES = 4096


class Limit(NamedTuple):
    """One of `pinfold.limits`: how much of the machine a sandbox may take."""

    key: str
    value: int
    origin: Origin | None = None  # none for a default

    def __str__(self) -> str:
        return f"{self.key} is {self.value} ({self.origin.file if self.origin else 'the default'})"

    def explain(self, what: str) -> str:
        if self.origin is None:
            fix = "the user can set a higher value in ~/.claude/settings.json"
        elif self.origin.scope is Scope.MANAGED:
            fix = "only the administrator can raise it"
        else:
            fix = "the user can raise it in that file"
        lines = (f"pinfold: {what}.", f"  Limit: {self}", f"  If the work needs more, {fix}.")
        return "\n".join(map(printable, lines))


class Limits(NamedTuple):
    processes: Limit = Limit(PROCESSES, DEFAULT_PROCESSES)  # each thread counts as one
    memory: Limit | None = None
    file_size: Limit | None = None


@dataclass(frozen=True)
class Collector:
    """The OpenTelemetry collector to which the audit log is sent."""

    url: str  # of OTLP's logs service
    origin: Origin
    headers_file: str | None = None


class ListItem(NamedTuple):
    """One item of a list in the settings."""

    value: str
    origin: Origin


class Undo(NamedTuple):
    enabled: bool = True
    days: int = 7
    max_bytes: int = 2048 << 20


@dataclass(frozen=True)
class Policy:
    files: FileRules
    network: NetworkRules = field(default_factory=NetworkRules)
    variables: VariableRules = field(default_factory=VariableRules)
    credentials: Credentials = field(default_factory=Credentials)

    enabled: bool = False
    locked_on: Origin | None = None  # what forbids PINFOLD=off
    profile: str = "default"
    builtin_forced: Origin | None = None  # managed settings force Claude Code's own sandbox on
    fail_if_unavailable: bool = True
    auto_allow: bool = True
    allow_unsandboxed: bool = True
    excluded_commands: tuple[ListItem, ...] = ()  # Bash rule syntax
    allowed_tools: tuple[ListItem, ...] = ()  # pinfold does not know these, or check them.
    ignore_violations: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    grant_locks: Mapping[str, Origin] = field(default_factory=dict)  # by the kind of grant

    unix_sockets: tuple[ListItem, ...] = ()  # absolute paths
    all_unix_sockets: bool = False
    devices: tuple[ListItem, ...] = ()  # absolute paths or globs under /dev
    containers: bool = False  # `docker` gets an engine of the session's own
    private_tmp: bool = False
    broker: bool = True
    weaker_nested: bool = False
    bwrap_path: str | None = None
    mach_lookup: tuple[ListItem, ...] = ()
    weaker_network: bool = False

    git_access: str = "full"  # or "ticket" (this worktree's own branches), or "none"
    hide_ignored: bool = False  # hide the git-ignored files that exist when a session starts
    ask_seconds: int = 60  # how long a question waits for its answer; with 0, none is put
    audit_days: int = 30
    collector: Collector | None = None
    limits: Limits = field(default_factory=Limits)
    extensions: ExtensionRules = field(default_factory=ExtensionRules)
    undo: Undo = field(default_factory=Undo)

    origins: Mapping[str, Origin] = field(default_factory=dict)  # of single values, by dotted key
    # These are broken or emptied, so their last good content is in force.
    kept_files: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
