"""Shuts the host's Unix sockets, which a read-only mount leaves open, but not the sandbox's."""

from __future__ import annotations

import os
import struct

from sandbox_core.host.linux.syscalls import syscall

_RULE_PATH_BENEATH = 1
_REFER = 1 << 13
_RESOLVE_UNIX = 1 << 16


def _ruleset() -> int:
    handled = struct.pack("Q", _REFER | _RESOLVE_UNIX)
    return syscall("landlock_create_ruleset", handled, len(handled), 0)


def guards_sockets() -> bool:
    """Whether this kernel has the resolve-unix right."""
    try:
        os.close(_ruleset())
    except OSError:
        return False
    return True


def restrict(root: int, listed_sockets: int) -> None:
    """Let this process and its children reach only their own sockets, and those in one folder."""
    ruleset = _ruleset()
    # Any ruleset forbids moving a file to another folder, unless it grants that.
    for folder, right in ((root, _REFER), (listed_sockets, _RESOLVE_UNIX)):
        syscall(
            "landlock_add_rule", ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", right, folder), 0
        )
    syscall("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
