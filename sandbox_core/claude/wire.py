"""The supervisor's messages: a version, a count, and that many fields, each ended by NUL.

`printf` can write this, and neither end needs an import, which every tool call would pay for.
Arguments, variables, paths and JSON hold no NUL, so nothing is escaped.
"""

VERSION = b"1"
MAX_BYTES = 16 << 20
MAX_FIELDS = 20_000
STALL_SECONDS = 10  # A request has this long to arrive whole.
CANNOT_RUN = 125  # `env` and `timeout` report a failure of their own with this status too.
SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")  # These are passed on.
UPGRADED = "pinfold was upgraded while this session ran. Restart this session."
_MAX_HEADER = 16


class RelayError(Exception):
    """A call did not get through to the supervisor, or was refused. The user sees the message."""


class BadMessage(Exception):
    """The bytes are not a message that this release can take."""

    pass


def encode(*fields: bytes) -> bytes:
    message = b"\0".join((VERSION, b"%d" % len(fields), *fields, b""))
    _check_size(len(message), len(fields))
    if not fields or message.count(0) != len(fields) + 2:
        raise BadMessage("a message needs at least one field, and no NUL in any")
    return message


class Decoder:
    """Takes bytes as they arrive and gives whole messages, in time linear in their size."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._ends = 0  # This counts the NULs in the buffer.

    def feed(self, data: bytes) -> None:
        self._buffer += data
        self._ends += data.count(0)

    def take(self) -> list[bytes] | None:
        """Return the next message, or None until more has been fed."""
        header = self._buffer[:_MAX_HEADER].split(b"\0", 2)
        if len(header) < 3:
            if len(self._buffer) < _MAX_HEADER:
                return None
            raise BadMessage("the message has no header")
        if header[0] != VERSION:
            raise BadMessage(UPGRADED)
        count = int(header[1]) if header[1].isdigit() else 0
        if not count:
            raise BadMessage("the message does not say how many fields it has")
        if self._ends < count + 2:
            _check_size(len(self._buffer), count)
            return None
        *fields, rest = bytes(self._buffer).split(b"\0", count + 2)
        _check_size(len(self._buffer) - len(rest), count)
        self._buffer = bytearray(rest)
        self._ends -= count + 2
        return fields[2:]


def _check_size(size: int, count: int) -> None:
    if size > MAX_BYTES:
        raise BadMessage(f"the call is over the limit of {MAX_BYTES >> 20} MiB")
    if count > MAX_FIELDS:
        raise BadMessage(f"the call is over the limit of {MAX_FIELDS} fields")
