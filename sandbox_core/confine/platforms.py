"""Picks this system's backend, and imports no other."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandbox_core.confine.backend import ProcessTable, Sandbox, Unavailable
from sandbox_core.fs.watcher import Blind, Watcher

if TYPE_CHECKING:
    from sandbox_core.policy.model import Policy

REMAPS = sys.platform == "linux"  # whether the backend can show one file in place of another


_begun: list[Sandbox] = []


def head_start(recorder: str) -> None:
    """Begin a sandbox with the default settings, so its programs load while this one does."""
    if sys.platform == "linux":
        from sandbox_core.confine.linux.linux_sandbox import BubblewrapSandbox

        with suppress(Unavailable):  # `new_sandbox` says why
            _begun.append(BubblewrapSandbox(recorder))


def drop_head_start() -> None:
    """End the sandbox that `head_start` began, unless it has been taken."""
    with suppress(IndexError):
        _begun.pop().close()


def new_sandbox(folder: Path, policy: Policy, recorder: str) -> Sandbox:
    """Return the sandbox that `head_start` began if it suits `policy`, or else a new one.

    `recorder` is the full name of the class that a broker tells of each change.
    """
    if not (policy.bwrap_path or policy.weaker_nested):
        with suppress(IndexError):
            return _begun.pop()
    drop_head_start()
    sandbox: Sandbox | None = None
    if sys.platform == "linux":
        from sandbox_core.confine.linux.linux_sandbox import BubblewrapSandbox

        sandbox = BubblewrapSandbox(recorder, policy.bwrap_path, policy.weaker_nested)
    if sys.platform == "darwin":
        from sandbox_core.confine.macos.seatbelt_sandbox import SeatbeltSandbox

        sandbox = SeatbeltSandbox(folder)
    if sandbox is None:
        raise Unavailable("the sandbox runs on Linux and macOS. On Windows, use WSL2.")
    return sandbox


def why_no_broker(policy: Policy, sandboxed: bool) -> str:
    """Say why commands would have no broker, or return "". It starts no sandbox.

    `sandboxed` says that the caller itself runs in one.
    """
    cause = "it needs Linux"
    if sys.platform == "linux":
        from sandbox_core.confine.linux.diagnosis import foresee_broker

        cause = foresee_broker(sandboxed) if policy.broker else "pinfold.broker is false"
    return cause


def process_table(address: Any) -> ProcessTable | None:
    """Open another process's `ProcessTable.address`, or return None if it is elsewhere."""
    if sys.platform == "linux":
        from sandbox_core.confine.linux.process_table import NamespaceTable as Table
    else:
        from sandbox_core.confine.macos.process_table import GroupTable as Table
    return Table.at(address)


def new_watcher() -> Watcher:
    watcher: Watcher = Blind()
    if sys.platform == "linux":
        from sandbox_core.confine.linux.inotify import Inotify

        watcher = Inotify.open() or watcher
    if sys.platform == "darwin":
        from sandbox_core.confine.macos.kqueue import Kqueue

        watcher = Kqueue.open() or watcher
    return watcher


def new_content_watcher() -> Watcher:
    """Return a watcher that also tells of a change to a file's content or mode."""
    watcher: Watcher = Blind()
    if sys.platform == "linux":
        from sandbox_core.confine.linux.inotify import Inotify

        watcher = Inotify.open(content=True) or watcher
    if sys.platform == "darwin":
        with suppress(ImportError):  # `pinfold doctor` names a library that is missing.
            from sandbox_core.confine.macos.fsevents import FSEvents

            watcher = FSEvents()
    return watcher
