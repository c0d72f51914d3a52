"""Where no broker runs, mounts keep the host's sockets and their locks in place."""

from __future__ import annotations

import os

from sandbox_core.confine.socket_locks import locks_of
from sandbox_core.host.ways_out import bound_sockets
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.patterns import PathPattern
from sandbox_core.writes.terms import HOST_SOCKETS


def socket_rules(files: FileRules) -> tuple[PathRule, ...]:
    sockets = sorted({path for _, path in bound_sockets() if files.access(path) == "write"})
    paths = (path for socket in sockets for path in (socket, *locks_of(socket)))
    return tuple(
        PathRule(Effect.DENY_WRITE, PathPattern(path), HOST_SOCKETS, binds_absent=False)
        for path in map(os.path.normpath, paths)
        if os.path.lexists(path)
    )
