"""The engine's outer user namespace, which has the user's subordinate ids.

Containers get those ids alone. The user's own comes after them, for the launcher, and the engine's
inner namespace leaves it out. So a container's root owns nothing of the user's, even if that is
the machine's root.
"""

from __future__ import annotations

import errno
import json
import os
import signal
import subprocess

from sandbox_core.containers.requirements import IDS, program, subordinate_ids
from sandbox_core.host.linux import syscalls


def enter_user_namespace(bubblewrap: str) -> None:
    """Make the namespace, and enter it with every capability. The caller has only one thread.

    Bubblewrap makes it, since that is the program which AppArmor profiles allow to.
    """
    info, info_end = os.pipe()
    never, held = os.pipe()  # Its child waits here for the ids, and is killed before it goes on.
    argv = [
        bubblewrap, "--unshare-user", "--userns-block-fd", str(never), "--info-fd", str(info_end),
        "--ro-bind", "/", "/", "--", "true",
    ]  # fmt: skip
    with subprocess.Popen(argv, pass_fds=[never, info_end], stderr=subprocess.DEVNULL) as process:
        try:
            os.close(info_end)
            child = _child_of(info)
            try:
                _map(child, "uid", os.getuid())
                _map(child, "gid", os.getgid())
                namespace = os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
            finally:
                os.kill(child, signal.SIGKILL)
        finally:
            process.kill()
    syscalls.setns(namespace)
    for fd in (namespace, info, never, held):
        os.close(fd)
    os.setgroups([])  # A group such as `docker` or `kvm` would still open its files.


def _child_of(info: int) -> int:
    text = b""
    while b"}" not in text:
        if not (part := os.read(info, 4096)):
            raise OSError(errno.EPERM, "bubblewrap could not make a user namespace")
        text += part
    return int(json.loads(text)["child-pid"])


def _map(pid: int, kind: str, own: int) -> None:
    numbers, inner = [pid], 0
    for start, count in subordinate_ids(kind):
        numbers += (inner, start, count)
        inner += count
    argv = [program(f"new{kind}map") or "", *map(str, (*numbers, IDS, own, 1))]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(errno.EPERM, done.stderr.strip() or f"new{kind}map failed")
