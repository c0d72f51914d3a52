"""Finds out whether this machine allows a broker. It needs no sandbox and no capability."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from sandbox_core.broker import seccomp
from sandbox_core.broker.listener import try_adding
from sandbox_core.host.linux import syscalls


def try_out(proc: int) -> None:
    """Raises an OSError that names "seccomp" if it does not. `proc` is the host's /proc."""
    if (pid := os.fork()) == 0:  # A filter cannot be taken off again.
        try:
            os._exit(_first_error(proc))
        finally:
            os._exit(errno.ENOSYS)
    if error := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        raise OSError(error if error > 0 else errno.ENOSYS, os.strerror(abs(error)), "seccomp")


def _first_error(proc: int) -> int:
    try:
        syscalls.prctl(syscalls.PR_SET_NO_NEW_PRIVS, 1)
        syscalls.pidfd_getfd(syscalls.pidfd_open(os.getpid()), proc)
        byte = ctypes.create_string_buffer(1)
        span = struct.pack("PN", ctypes.addressof(byte), 1)
        syscalls.call("process_vm_readv", os.getpid(), span, 1, span, 1, 0)
        if _yama_forbids_inspection(proc):  # Even then, a process can inspect itself.
            return errno.EACCES
        try_adding(seccomp.install_with_listener(seccomp.ALLOWS_ALL))
    except OSError as error:
        return error.errno or errno.ENOSYS
    return 0


def _yama_forbids_inspection(proc: int) -> bool:
    try:
        setting = os.open("sys/kernel/yama/ptrace_scope", os.O_RDONLY, dir_fd=proc)
    except (FileNotFoundError, PermissionError):
        return False
    return os.read(setting, 1) == b"3"
