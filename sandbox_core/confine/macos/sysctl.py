"""Reads values of the kernel, as sysctl(3) does."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache

_CTL_KERN, _KERN_PROCARGS2 = 1, 49  # sys/sysctl.h


def number(name: str) -> int:
    """Raises OSError."""
    return int.from_bytes(_read("sysctlbyname", 8, name.encode()), sys.byteorder)


def arguments_block(pid: int) -> bytes:
    """A process's arguments and variables, each ended by a NUL. Raises OSError."""
    name = (ctypes.c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, pid)
    return _read("sysctl", number("kern.argmax"), name, len(name))


def _read(function: str, room: int, *name: object) -> bytes:
    value, size = ctypes.create_string_buffer(room), ctypes.c_size_t(room)
    if getattr(_libc(), function)(*name, value, ctypes.byref(size), None, ctypes.c_size_t(0)):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return value.raw[: size.value]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
