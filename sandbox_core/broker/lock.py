"""The lock under which one repository's files are changed: by a broker, an undo or an accept.

It keeps another session's rename from coming between a broker's check and its call. Nobody waits
for it for ever, since its holder may be suspended or stuck on a dead mount. The broker imports
this as it starts, so it needs nothing but the standard library's C modules.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PATIENCE_SECONDS = 15.0
_LEAST_SECONDS, _LONGEST_PAUSE = 0.05, 0.005
_SUSPENDING = (_signal.SIGTSTP, _signal.SIGTTIN, _signal.SIGTTOU)


class BrokerLock:
    """The lock on the file that `fd` has open. Those who change nothing may hold it `shared`."""

    def __init__(self, fd: int, patience: float, shared: bool = False) -> None:
        self.fd, self._patience = fd, patience
        self._how = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
        self.is_held = False
        self._gave_up = -patience

    def take(self) -> bool:
        """False if another process has kept it for too long."""
        if not self.is_held and not self._try():
            began = time.monotonic()
            # Once it has been waited for in vain, each of a script's writes must not wait anew.
            patience = _LEAST_SECONDS if began - self._gave_up < self._patience else self._patience
            while not self._try():
                if (waited := time.monotonic() - began) > patience:
                    self._gave_up = time.monotonic()
                    return False
                time.sleep(min(waited / 8, _LONGEST_PAUSE))
            self._gave_up = -self._patience
        return True

    def release(self) -> None:
        if self.is_held:
            fcntl.flock(self.fd, fcntl.LOCK_UN)
            self.is_held = False

    def _try(self) -> bool:
        try:
            fcntl.flock(self.fd, self._how)
        except BlockingIOError:
            return False
        self.is_held = True
        return True


@contextmanager
def brokers_paused(path: str, patience: float = 0, shared: bool = False) -> Iterator[None]:
    """Hold the lock at `path`. Raises PinfoldError, whose text says who has it.

    Ctrl-Z takes effect afterwards, since it would otherwise hold up every session's writes.
    """
    with open(path, "rb") as file:
        if not BrokerLock(file.fileno(), patience or PATIENCE_SECONDS, shared).take():
            from sandbox_core.policy.decision import PinfoldError  # It is too slow for the broker.

            raise PinfoldError("\n  ".join(describe_holder(file.fileno())))
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _SUSPENDING)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def describe_holder(fd: int) -> tuple[str, str]:
    """What is being waited for, and what to do about it. Only Linux says who has a lock."""
    who, fix = "another pinfold process", "Try again when it has finished."
    with suppress(OSError, StopIteration), open("/proc/locks") as table:
        inode = f":{os.fstat(fd).st_ino}"
        pid = next(r[4] for r in map(str.split, table) if r[1] == "FLOCK" and r[5].endswith(inode))
        with open(f"/proc/{pid}/cmdline", "rb") as line, open(f"/proc/{pid}/stat", "rb") as stat:
            words, state = line.read().split(b"\0"), stat.read().rpartition(b") ")[2][:1]
        verbs = [verb for verb in ("undo", "redo", "accept", "reject") if verb.encode() in words]
        who = f"`pinfold {verbs[0]}`" if verbs else "another session of pinfold's"
        who += f" (process {pid})"
        if state in b"Tt":
            fix = f"It is suspended. The user can resume it with `kill -CONT {pid}`, or end it."
    return f"{who} is changing this repository's files, and has been waited for too long.", fix
