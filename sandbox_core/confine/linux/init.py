"""Process 1 of the sandbox, run as a script. When it ends, the kernel kills all the others.

It answers each byte on its input with whether anything else runs, and ends with that input.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would import enum
import ctypes
import os

PR_SET_DUMPABLE = 4  # This runs as a script, so it cannot import the constant.

if __name__ == "__main__":
    # It sees the files unmasked, so no command may trace it or look through /proc/1/root.
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, ctypes.c_long(0)):
        raise SystemExit("prctl failed")
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # Process 1 gets only signals that it handles.
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # The kernel then reaps orphans.
    os.write(1, b"0")
    while os.read(0, 1):
        try:
            os.kill(-1, 0)
        except ProcessLookupError:
            os.write(1, b"0")
        else:
            os.write(1, b"1")
    os._exit(0)  # It skips Python's clean-up, so that the others end at once.
