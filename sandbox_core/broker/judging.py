"""The broker's side of judging: its screen passes ordinary names, and it asks about the rest."""

from __future__ import annotations

import _socket
import errno
import os
import select
from collections.abc import Callable

from sandbox_core.broker import operations as op
from sandbox_core.broker.caller import Caller, WouldBlock
from sandbox_core.broker.lock import BrokerLock
from sandbox_core.broker.resolving import DOTS, Entry
from sandbox_core.broker.screen import Fields, Screen
from sandbox_core.broker.verdicts import COPY, DONE, DRAFT, FAIL, GO, Verdict
from sandbox_core.host.linux import channel, syscalls
from sandbox_core.host.linux.syscalls import failure

# This makes an operation from a path and its kind, which are looked up only if the judge is asked.
OperationAt = Callable[[str, int], op.Operation]

_GIVE_WAY_MS = 5000
_REMOUNTS = 8  # The user's editor may replace a file again while its copy is being mounted.


class Judging:
    """Asks the supervisor, at the other end of `socket`. `BrokerClient` has the answering side."""

    def __init__(
        self,
        caller: Caller,
        socket: _socket.socket,
        lock: BrokerLock,
        on_held: Callable[[str], None],
    ) -> None:
        """`on_held` gets each path at which a change may have been held."""
        self._on_held = on_held
        self.screen = Screen(({}, [], "", "", frozenset(), {}, ((), (), (), (), False)))
        self._caller, self._socket, self._lock = caller, socket, lock
        self._doubted: set[str] = set()  # Verdicts name these, and a new screen may not yet.
        self._has_given_way = False
        self._answered = select.poll()
        self._answered.register(socket, select.POLLIN)

    def follow(self, fields: Fields) -> None:
        self.screen = Screen(fields)
        self.screen.doubted |= self._doubted

    def lock(self) -> None:
        """Shut out the other sessions until this call is over. It must come before any look."""
        if not self._lock.take():
            raise self.refusal("locked", "", errno.EBUSY)

    def ask(self, operation: op.Operation, *fds: int) -> Verdict:
        """Raises OSError if the verdict is a refusal."""
        channel.send(self._socket, ("judge", *operation.packed()), fds)
        # A supervisor that has been stopped must not stop the other sessions. They may then change
        # what is being judged, so the call is made anew, and that time it waits with the lock.
        gives_way = (
            self._lock.is_held and not self._has_given_way and not self._answered.poll(_GIVE_WAY_MS)
        )
        if gives_way:
            self._lock.release()
        verdict = Verdict(*channel.receive(self._socket)[0])
        self.screen.doubted.update(verdict.doubted)
        self._doubted.update(verdict.doubted)
        if verdict.how == FAIL:
            raise failure(verdict.error)
        if gives_way:
            self.lock()
            if verdict.how == GO:
                raise AskAgain
        # A draft is submitted when another command may be the current one.
        if verdict.how in (COPY, DONE, DRAFT) and not isinstance(operation, op.Submit):
            self._on_held(operation.path)
            if isinstance(operation, op.Rename):
                self._on_held(operation.source)
        return verdict

    def be_patient(self, is_patient: bool) -> None:
        """While a call is made for the second time, the lock is kept for however long it takes."""
        self._has_given_way = is_patient

    def refusal(self, cause: str, path: str, error: int, detail: str = "") -> OSError:
        """Have a refusal of the broker's own explained. `cause` is a key in `refusals.py`."""
        self.request("explain", cause, path, error, detail)
        return failure(error)

    def request(self, *request: object, fds: tuple[int, ...] = ()) -> None:
        """Have the supervisor do what the broker cannot. Raises the OSError that it meets."""
        channel.send(self._socket, request, fds)
        if error := channel.receive(self._socket)[0]:
            raise failure(error)

    def passes(self, entry: Entry) -> bool:
        return self.screen.passes(entry.folder, entry.name)

    def is_ordinary(self, entry: Entry) -> bool:
        """Whether an existing file can be changed without asking."""
        if self.screen.passes(entry.folder, entry.name):
            return True
        if not entry.is_itself:
            return False
        nameless = not os.fstat(entry.fd).st_nlink or entry.is_anonymous()
        return nameless or entry.is_open_for_writing()  # The command's own output is one.

    def permit(self, operation: OperationAt, entry: Entry, screened: bool = True) -> Entry | None:
        """Where to make a call that adds or removes a name, or None if the supervisor has."""
        if entry.name in DOTS or (screened and self.screen.passes(entry.folder, entry.name)):
            return entry
        verdict, routed = self.judge(operation, entry)
        return None if verdict.how == DONE else routed

    def judge(self, operation: OperationAt, entry: Entry) -> tuple[Verdict, Entry]:
        """The verdict, and where the call is to be made: at `entry`, or in a held copy."""
        verdict = self.ask(operation(entry.path, entry.kind()))
        if verdict.how != COPY:
            return verdict, entry
        for _ in range(_REMOUNTS):
            if routed := self.in_copy(entry, verdict):
                return verdict, routed
            self.ask(op.Remount(verdict.root))
        raise failure(errno.EBUSY)

    def in_copy(self, entry: Entry, verdict: Verdict) -> Entry | None:
        """`entry` in the copy, or None if that is not mounted.

        The mount can go at any moment, so the copy is pinned and known by its inode first.
        """
        caller = self._caller
        try:
            root = caller.keep(syscalls.open_path(verdict.root))
        except FileNotFoundError:
            return None
        found = os.fstat(root)
        if (found.st_dev, found.st_ino) != verdict.identity:
            return None
        if entry.path == verdict.root:
            routed = Entry(root, entry.folder, entry.name, is_itself=True)
        else:
            folder = syscalls.open_folder(f".{entry.folder[len(verdict.root) :]}", root)
            routed = Entry(caller.keep(folder), entry.folder, entry.name, entry.slash)
        routed.is_held = True
        return routed


class AskAgain(WouldBlock):
    """A verdict came so late that the lock had been given up, so the call starts over."""

    def __init__(self) -> None:
        super().__init__(interruptible=False)
