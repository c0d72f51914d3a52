"""The supervisor's end of the broker: it gives orders, and has a thread answer questions."""

from __future__ import annotations

import errno
import os
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sandbox_core.confine.backend import Copy, Judge
from sandbox_core.confine.linux import channel
from sandbox_core.confine.linux.keeper_client import KeeperClient
from sandbox_core.confine.plan import Plan
from sandbox_core.confine.screening import screen_for
from sandbox_core.confine.verdicts import FAIL, Question, Verdict
from sandbox_core.log import logged


class BrokerClient:
    def __init__(self, keeper: KeeperClient, judge: Judge, turn: str) -> None:
        self._keeper, self._judge = keeper, judge
        control, questions = keeper.request("broker", turn)
        self._control, self._questions = (
            socket.socket(fileno=control),
            socket.socket(fileno=questions),
        )
        self._screened: tuple[object, ...] = ()
        self._shows_any = False
        self._thread = threading.Thread(target=self._answer, name="judge", daemon=True)
        self._thread.start()

    def alive(self) -> bool:
        return self._thread.is_alive()

    def follow(self, plan: Plan) -> None:
        inputs = (plan.files, plan.links, plan.private_folders, plan.watched)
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

    def record(self, store: str, roots: Mapping[str, bool], limit: int) -> None:
        handles = [os.open("/", os.O_PATH)]
        try:
            handles.append(os.open(store, os.O_PATH))
            self._order("record", dict(roots), limit, fds=handles)
        finally:
            channel.close_all(handles)

    def tally(self) -> int:
        return self._order("tally") or 0

    def close(self) -> None:
        """Once the commands have ended: one of them may have left a draft."""
        with logged(OSError):
            self.flush()
        self._control.close()
        self._thread.join()

    def _order(self, *order: object, fds: Sequence[int] = ()) -> int | None:
        channel.send(self._control, order, fds)
        reply: int | None = channel.receive(self._control)[0]
        return reply

    def _answer(self) -> None:
        """If this ends, so does the broker, and every trapped call fails."""
        with self._questions, suppress(ConnectionError):
            while True:
                fields, fds = channel.receive(self._questions)
                verdict = Verdict(FAIL, errno.EIO)
                try:
                    with logged(Exception):  # It fails that one call, and the thread goes on.
                        verdict = self._judge(Question.unpacked(*fields), *fds)
                finally:
                    channel.close_all(fds)
                    channel.send(self._questions, verdict.packed())
