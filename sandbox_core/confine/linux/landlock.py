"""Shuts the host's Unix sockets, which a read-only mount leaves open, but not the sandbox's."""

from __future__ import annotations

import os
import struct

from sandbox_core.confine.linux.syscalls import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_REFER = 1 << 13
_RESOLVE_UNIX = 1 << 16


def _ruleset() -> int:
    handled = struct.pack("Q", _REFER | _RESOLVE_UNIX)
    return call("syscall", _CREATE_RULESET, handled, len(handled), 0)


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
        call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", right, folder), 0)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
