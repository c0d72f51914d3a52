"""Short Python programs that make system calls in a session's sandbox."""

import shutil
import sys
import textwrap

import pytest

# Python repeats a call that fails with EINTR, so a test of that goes through `libc`.
HEAD = """
import ctypes, errno, os, resource, select, signal, socket, struct, subprocess, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def said(result):
    return result if result >= 0 else errno.errorcode[ctypes.get_errno()]
def openat2(path, flags, resolve=0, folder=-100, mode=0):
    how = struct.pack("QQQ", flags, mode, resolve)
    return said(libc.syscall(437, folder, path.encode(), how, ctypes.c_size_t(len(how))))
def once_asleep(then):
    '''Has a child do it, and end, while this process sleeps in a call.'''
    parent = os.getpid()
    if os.fork() == 0:
        while open(f"/proc/{parent}/stat").read().rpartition(") ")[2][0] != "S":
            time.sleep(0.01)
        then(parent)
        os._exit(0)
"""


def script(world, code):
    """The command that runs `code`."""
    world.write("script.py", HEAD + textwrap.dedent(code))
    return f"{sys.executable} -I script.py"


def python(live, code):
    return live.works(script(live.world, code))


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")
