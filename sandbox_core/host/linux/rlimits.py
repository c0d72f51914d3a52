"""What the kernel itself holds a command to, and the mark that tells whose job a process is.

The mark is the hard RLIMIT_LOCKS, which Linux has not applied since 2.4. Unlike a session, a parent
or a variable, it survives `setsid`, a double fork and `env -i`.

Memory has no such limit, since RLIMIT_AS and RLIMIT_DATA would break Node, the JVM and Go.
"""

from __future__ import annotations

import errno
import os
import resource
from contextlib import suppress

_RLIMIT_LOCKS = 10
_INHERITED = resource.getrlimit(_RLIMIT_LOCKS)[1]
NO_JOB = 1 << 40 if _INHERITED < 0 else min(_INHERITED, 1 << 40)  # A mark is this less the job.
_RESERVED_PIDS = 300  # The kernel hands these out only once.
_MAX_PID = 1 << 22


def _kernel_is(*version: int) -> bool:
    numbers = os.uname().release.replace("-", ".").split(".")[:2]
    return all(map(str.isdecimal, numbers)) and tuple(map(int, numbers)) >= version


_NPROC_BY_NAMESPACE = _kernel_is(5, 14)  # Before, it counted all of the user's processes.
_PID_MAX_BY_NAMESPACE = _kernel_is(6, 14)  # Before, it was the whole machine's.


def caps_processes() -> bool:
    """Whether a fork past the limit fails. RLIMIT_NPROC does not bind the machine's root."""
    return _NPROC_BY_NAMESPACE and os.getuid() != 0


def impose(job: int, tasks: int, file_bytes: int) -> None:
    """Mark and limit this process and all that it starts. A limit of 0 means none."""
    _lower(_RLIMIT_LOCKS, max(NO_JOB - job, 0))
    if tasks and _NPROC_BY_NAMESPACE:
        _lower(resource.RLIMIT_NPROC, tasks)
    if file_bytes:
        _lower(resource.RLIMIT_FSIZE, file_bytes)


def cap_process_numbers(tasks: int) -> None:
    """Lower the namespace's pid_max, from inside it, so that root's fork bomb runs out of numbers.

    It leaves two for each task, since a group keeps its leader's after that has ended.
    """
    if _PID_MAX_BY_NAMESPACE and os.getuid() == 0 and os.getppid() == 0:
        # A container may have made it read-only. The supervisor's count then stands alone.
        with suppress(OSError), open("/proc/sys/kernel/pid_max", "wb", 0) as setting:
            setting.write(b"%d" % min(2 * tasks + _RESERVED_PIDS, _MAX_PID))


def volunteer_for_oom_kill(proc: int) -> None:
    """Have this process and its children killed first when memory runs out. `proc` must show it."""
    with suppress(OSError):  # gVisor has no such killer.
        fd = os.open("self/oom_score_adj", os.O_WRONLY, dir_fd=proc)
        try:
            os.write(fd, b"1000")
        finally:
            os.close(fd)


def job_of(pid: int, no_job: int) -> int:
    """The process's job, or 0 if it has no mark. `no_job` is NO_JOB as its supervisor has it."""
    mark = resource.prlimit(pid, _RLIMIT_LOCKS)[1]
    return no_job - mark if 0 < mark < no_job else 0


def check_growth(pid: int, size: int, length: int) -> None:
    """Apply a caller's limit to a `truncate`, where the kernel would apply the broker's own."""
    if length > size and 0 <= resource.prlimit(pid, resource.RLIMIT_FSIZE)[0] < length:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))


def _lower(kind: int, value: int) -> None:
    soft, hard = (value if old < 0 else min(old, value) for old in resource.getrlimit(kind))
    resource.setrlimit(kind, (soft, hard))
