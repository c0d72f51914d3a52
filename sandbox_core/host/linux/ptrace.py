"""The requests of ptrace(2) that the tracer makes, and the registers of a stopped thread.

Each raises ProcessLookupError if the thread has been killed meanwhile.
"""

from __future__ import annotations

import ctypes
import errno
import struct

from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.call_numbers import HERE, MACHINE

TRACEME, CONT, ATTACH, DETACH, SYSCALL = 0, 7, 16, 17, 24
SEIZE, INTERRUPT, LISTEN = 0x4206, 0x4207, 0x4208
EVENT_STOP = 128
SYSCALL_STOP = 0x85  # SIGTRAP, with the bit that PTRACE_O_TRACESYSGOOD adds
ALL_THREADS = 0x40000000  # __WALL, for waitpid

_PEEKTEXT, _GETREGSET, _SETREGSET = 1, 0x4204, 0x4205
_GETSIGMASK, _SETSIGMASK, _GET_SYSCALL_INFO = 0x420A, 0x420B, 0x420E
# TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, and EXITKILL: no command outlives its tracer.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x100000
_NT_PRSTATUS = _AT_ENTRY = 1
_ARM64_SVC = 0xD4000001
_WORD = (1 << 64) - 1
_ptrace = syscalls.function("ptrace")
_ptrace.argtypes = [ctypes.c_long] * 4  # type: ignore[attr-defined]


def request(kind: int, thread: int, data: int = 0, address: int = 0) -> None:
    if _ptrace(kind, thread, address, data) < 0:
        raise syscalls.failure(ctypes.get_errno())


def seize(thread: int) -> None:
    """Trace it and all that it starts from now on. Its system calls are not traced."""
    request(SEIZE, thread, _OPTIONS)


def blocked_signals(thread: int) -> int:
    mask = ctypes.c_uint64()
    request(_GETSIGMASK, thread, ctypes.addressof(mask), ctypes.sizeof(mask))
    return mask.value


def block_signals(thread: int, signals: int) -> None:
    mask = ctypes.c_uint64(signals)
    request(_SETSIGMASK, thread, ctypes.addressof(mask), ctypes.sizeof(mask))


def is_entering_a_call(thread: int) -> bool:
    """At a system call's stop, whether it is the one before the call or the one after it."""
    kind = ctypes.c_uint8()
    request(_GET_SYSCALL_INFO, thread, ctypes.addressof(kind), 1)
    return kind.value == _AT_ENTRY


class _Registers:
    """The general registers, in the order of the processor's `user_regs_struct`."""

    COUNT = NUMBER = 0
    ARGUMENTS: tuple[int, ...] = ()

    def __init__(self, thread: int) -> None:
        self._thread = thread
        self._values = (ctypes.c_int64 * self.COUNT)()
        self._transfer(_GETREGSET)

    @property
    def number(self) -> int:
        """The number of the system call that the thread is in."""
        return int(self._values[self.NUMBER])

    @property
    def arguments(self) -> list[int]:
        return [self._values[index] & _WORD for index in self.ARGUMENTS]

    def is_restartable(self) -> bool:
        """Whether a signal has broken off a call that is repeated unless a handler runs."""
        raise NotImplementedError

    def result(self) -> int | None:
        """What the call is about to return, or None if the call could not be made again."""
        return None

    def rewrite(self, result: int, arguments: list[int]) -> None:
        """Change the call that the thread is leaving. Only for one that has a `result`."""
        raise NotImplementedError

    def _transfer(self, kind: int) -> None:
        span = (ctypes.c_size_t * 2)(ctypes.addressof(self._values), ctypes.sizeof(self._values))
        request(kind, self._thread, ctypes.addressof(span), _NT_PRSTATUS)
        if span[1] != ctypes.sizeof(self._values):  # It is a 32-bit program, which cannot run.
            self._values[self.NUMBER] = -1


class _X86Registers(_Registers):
    COUNT, NUMBER, RESULT = 27, 15, 10  # orig_rax and rax
    ARGUMENTS = (14, 13, 12, 7, 9, 8)  # rdi, rsi, rdx, r10, r8 and r9

    def is_restartable(self) -> bool:
        return self.result() == -syscalls.ERESTARTSYS

    def result(self) -> int | None:
        return int(self._values[self.RESULT]) if self.number >= 0 else None

    def rewrite(self, result: int, arguments: list[int]) -> None:
        self._values[self.RESULT] = result
        for index, value in zip(self.ARGUMENTS, arguments, strict=True):
            self._values[index] = value
        self._transfer(_SETREGSET)


class _Arm64Registers(_Registers):
    """A call's result overwrites its first argument here, so a call that has ended is over."""

    COUNT, NUMBER, PROGRAM_COUNTER = 34, 8, 32
    ARGUMENTS = (0, 1, 2, 3, 4, 5)

    def is_restartable(self) -> bool:
        # Before it stops the thread, the kernel has wound it back to the call's instruction.
        word = ctypes.create_string_buffer(8)
        at = self._values[self.PROGRAM_COUNTER]
        try:  # An aligned word never reaches into the next page.
            syscalls.call("syscall", HERE["ptrace"], _PEEKTEXT, self._thread, at & ~7, word)
        except OSError as error:
            if error.errno == errno.ESRCH:
                raise
            return False
        return bool(struct.unpack_from("I", word, at & 4)[0] == _ARM64_SVC)


Registers: type[_Registers] = _Arm64Registers if MACHINE == "aarch64" else _X86Registers
