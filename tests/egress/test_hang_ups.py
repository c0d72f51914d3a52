"""macOS reports POLLHUP to a reader as soon as the peer has half-closed."""

import select
import socket

import pytest

from sandbox_core.egress.stream import Stream, after, wait


@pytest.mark.parametrize(
    ("events", "is_broken"),
    [
        (select.POLLIN | select.POLLHUP, False),
        (select.POLLHUP, True),
        (select.POLLIN | select.POLLERR, True),
    ],
)
def test_a_hang_up_with_something_to_read_leaves_the_way_back_open(monkeypatch, events, is_broken):
    class Poll:
        def register(self, sock, _):
            self.poll = lambda _: [(sock.fileno(), events)]

    monkeypatch.setattr(select, "poll", Poll)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        stream = Stream(ours)
        wait([stream], [stream], after(5))
        assert stream.broken == is_broken
