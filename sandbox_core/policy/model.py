"""Everything that the settings say, merged: the one input of every decision."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbox_core.policy.collector import Collector
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.masks import Credentials
from sandbox_core.policy.network import NetworkRules
from sandbox_core.policy.origin import Origin
from sandbox_core.policy.resource_limits import Limits
from sandbox_core.policy.variables import VariableRules


class Entry(NamedTuple):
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
    excluded_commands: tuple[Entry, ...] = ()  # Bash rule syntax
    allowed_tools: tuple[Entry, ...] = ()  # unknown to pinfold, and left unchecked
    ignore_violations: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    grant_locks: Mapping[str, Origin] = field(default_factory=dict)  # by "read" and "write"

    unix_sockets: tuple[Entry, ...] = ()  # absolute paths
    all_unix_sockets: bool = False
    devices: tuple[Entry, ...] = ()  # absolute paths or globs under /dev
    private_tmp: bool = False
    broker: bool = True
    weaker_nested: bool = False
    bwrap_path: str | None = None
    mach_lookup: tuple[Entry, ...] = ()
    weaker_network: bool = False

    git_access: str = "full"  # or "ticket" (this worktree's own branches), or "none"
    hide_ignored: bool = False  # hide the git-ignored files that exist when a session starts
    audit_days: int = 30
    collector: Collector | None = None
    limits: Limits = field(default_factory=Limits)
    confine_hooks: Origin | None = None
    mcp_servers: Mapping[str, Origin] = field(default_factory=dict)  # to confine, by name or "*"
    undo: Undo = field(default_factory=Undo)

    origins: Mapping[str, Origin] = field(default_factory=dict)  # of single values, by dotted key
    kept_files: tuple[str, ...] = ()  # broken or emptied: their last good content is in force
    problems: tuple[Problem, ...] = ()
