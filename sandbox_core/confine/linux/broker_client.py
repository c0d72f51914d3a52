"""The supervisor's end of the broker: it gives orders, answers questions, and notices a hang."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sandbox_core import log
from sandbox_core.broker import groups, operations
from sandbox_core.broker import lock as broker_lock
from sandbox_core.broker.refusals import wording
from sandbox_core.broker.verdicts import FAIL, Verdict
from sandbox_core.confine.backend import Copy, Judge
from sandbox_core.confine.linux.keeper_client import KeeperClient
from sandbox_core.confine.plan import Plan
from sandbox_core.confine.screening import screen_for
from sandbox_core.host.linux import channel, files, syscalls
from sandbox_core.policy.decision import PinfoldError, printable

HUNG_SECONDS = 60.0
_PATH_MAX = 4096


class BrokerClient:
    """`lock` is the file that the brokers of one repository lock for each call."""

    def __init__(self, keeper: KeeperClient, judge: Judge, lock: str) -> None:
        self._keeper, self._judge = keeper, judge
        control, questions, *handles = keeper.request("broker", lock, broker_lock.PATIENCE_SECONDS)
        self._control = socket.socket(fileno=control)
        self._questions = socket.socket(fileno=questions)
        self._process, self._lock, self._progress = self._handles = handles
        self._screened: tuple[object, ...] = ()
        self._shows_any = False
        self._round, self._looked, self._waited = b"", 0.0, 0.0
        self._hang = ""
        self._thread = threading.Thread(target=self._answer, name="judge", daemon=True)
        self._thread.start()

    def alive(self) -> bool:
        return self._thread.is_alive() and not self._hang

    def check(self) -> None:
        if not (self._hang or self._thread.is_alive()):
            raise PinfoldError(
                "the broker has ended, so no command could write. pinfold.log says why, and "
                "`pinfold doctor` where that is."
            )
        self._watch(expects_work=False)

    def follow(self, plan: Plan) -> None:
        inputs = (plan.files, plan.links, plan.private_folders, plan.layers, plan.watched)
        if inputs != self._screened:
            self._order("screen", *screen_for(plan))
            self._screened = inputs

    def show(self, copies: Mapping[str, Copy]) -> None:
        if copies or self._shows_any:
            self._shows_any = True
            self._keeper.request("show", {path: tuple(copy) for path, copy in copies.items()})
            self._shows_any = bool(copies)

    def flush(self) -> None:
        self._order("flush")

    def record(self, store: str, roots: Mapping[str, int], limit: int) -> None:
        handles = [os.open("/", os.O_PATH)]
        try:
            handles.append(os.open(store, os.O_PATH))
            self._order("record", dict(roots), limit, fds=handles)
        finally:
            channel.close_all(handles)

    def renew(self, old: str, new: str) -> None:
        self._order("renew", old, new)

    def tally(self) -> int:
        return self._order("tally") or 0

    def close(self) -> None:
        """Call it once the commands have ended, since one of them may have left a draft."""
        with log.logged(OSError, PinfoldError):
            self.flush()
        self._control.close()
        self._thread.join()
        if not self._hang:  # Only once it has quite ended can the keeper say how.
            _is_readable(self._process, 1)
        channel.close_all(self._handles)

    def _order(self, *order: object, fds: Sequence[int] = ()) -> int | None:
        self._watch(expects_work=False)
        channel.send(self._control, order, fds)
        while not _is_readable(self._control.fileno(), 0.5):
            self._watch(expects_work=True)
        reply: int | None = channel.receive(self._control)[0]
        return reply

    def _watch(self, expects_work: bool) -> None:
        """Ends a broker that has been in one round of its loop for too long, and says on what.

        A mount that gives no answer would otherwise hold up every session's writes for good.
        """
        current, now = os.pread(self._progress, 8, _PATH_MAX), time.monotonic()
        is_stuck = current == self._round and (expects_work or any(current))
        # The time between two looks counts for little, since this process may have been stopped.
        self._waited = self._waited + min(now - self._looked, 1) if is_stuck else 0
        self._round, self._looked = current, now
        if self._waited > HUNG_SECONDS and not self._hang:
            path = os.fsdecode(os.pread(self._progress, _PATH_MAX, 0).partition(b"\0")[0])
            self._hang = (
                f"the broker has waited {HUNG_SECONDS:.0f} s for a call on {printable(path)}. "
                "If that is on a network or FUSE mount, check that its server answers."
            )
            with suppress(ProcessLookupError):
                syscalls.syscall("pidfd_send_signal", self._process, signal.SIGKILL, 0, 0)
            # It may stay in the kernel for long after that, and makes no further call.
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            with suppress(OSError):
                self._questions.shutdown(socket.SHUT_RDWR)
        if self._hang:
            raise PinfoldError(self._hang)

    def _answer(self) -> None:
        """Serves the requests of `Judging`. If this ends, so does the broker."""
        with self._questions, suppress(ConnectionError):
            while True:
                (name, *arguments), fds = channel.receive(self._questions)
                reply = Verdict(FAIL, errno.EIO).packed() if name == "judge" else errno.EIO
                with log.logged(Exception):  # It fails that one call, and the thread goes on.
                    if name == "judge":
                        reply = self._judge(operations.unpacked(*arguments), *fds).packed()
                    else:
                        reply = self._error_of(name, *fds, *arguments)
                channel.close_all(fds)
                channel.send(self._questions, reply)

    def _error_of(self, request: str, *arguments: object) -> int:
        try:
            getattr(self, f"_{request}")(*arguments)
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    def _explain(self, cause: str, path: str, error: int, detail: str = "") -> None:
        self._judge.explain(path, error, *wording(cause, detail, self._lock))

    def _change_group(self, fd: int, path: str, gid: int, thread: int, may_fail: bool) -> None:
        try:
            groups.change_group(fd, gid, thread)
        except groups.UnclearGroup:
            if not may_fail:  # Programs go on in silence after EPERM, so this is always told.
                self._explain("group", path, 0)
            raise syscalls.failure(errno.EPERM) from None

    def _copy_group(self, fd: int, model: int) -> None:
        groups.set_group(fd, os.fstat(model).st_gid)

    def _copy_attributes(self, fd: int, model: int) -> None:
        files.set_attributes(fd, files.packed_attributes(model))

    def _save_attributes(self, fd: int, model: int) -> None:
        os.write(fd, files.packed_attributes(model))

    def _set_access_list(self, fd: int, name: str, value: bytes) -> None:
        groups.set_access_list(fd, name, value)


def _is_readable(fd: int, seconds: float) -> bool:
    events = select.poll()
    events.register(fd, select.POLLIN)
    return bool(events.poll(seconds * 1000))
