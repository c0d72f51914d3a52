"""Picks this system's backend, and imports no other."""

from __future__ import annotations

import sys
from pathlib import Path

from sandbox_core.confine.backend import Sandbox, Unavailable
from sandbox_core.confine.watcher import Blind, Watcher
from sandbox_core.policy.model import Policy

REMAPS = sys.platform == "linux"  # whether the backend can show one file in place of another


def new_sandbox(folder: Path, policy: Policy) -> Sandbox:
    sandbox: Sandbox | None = None
    if sys.platform == "linux":
        from sandbox_core.confine.linux.sandbox import BubblewrapSandbox

        sandbox = BubblewrapSandbox(policy.bwrap_path, policy.weaker_nested)
    if sys.platform == "darwin":
        from sandbox_core.confine.macos.sandbox import SeatbeltSandbox

        sandbox = SeatbeltSandbox(folder)
    if sandbox is None:
        raise Unavailable("the sandbox runs on Linux and macOS. On Windows, use WSL2.")
    return sandbox


def new_watcher() -> Watcher:
    watcher: Watcher = Blind()
    if sys.platform == "linux":
        from sandbox_core.confine.linux.inotify import Inotify

        watcher = Inotify.open() or watcher
    return watcher
