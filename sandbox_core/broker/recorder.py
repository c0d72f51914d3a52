"""What the broker tells undo before each change, without knowing how that is recorded."""

from __future__ import annotations

from collections.abc import Callable, Container

from sandbox_core.broker.resolving import Entry


class Recorder:
    """The base of the class that the supervisor names when it starts the sandbox.

    The broker announces a change once it is allowed, and before it is made. No method may fail
    the command's call. This is no `Protocol`, since `typing` would slow the broker's start.
    """

    call: object  # The broker sets it to what `admit` gave for the command that it is serving.
    due = 0.0  # When to run `settle`, on the monotonic clock, or 0 if there is no need.
    request: Callable[..., None]  # The broker sets it to `Judging.request`.

    def configure(self, roots: dict[str, int], limit: int, top: int, store: int) -> None:
        """Takes the arguments of `Broker.record`, and handles on the host's root and the store."""

    def admit(self, text: str | None) -> object:
        """Returns an object that stands for a new command. Without `text`, it is not recorded."""

    def renew(self, call: object, old: str, new: str) -> object:
        """Returns what stands for `call` from now on, as `Broker.renew` describes."""
        return call

    def release(self, call: object) -> None:
        """The command and all that it started have ended."""

    def release_all(self) -> None:
        """The broker is ending."""

    def take_failures(self) -> int:
        """How many commands have made a change that was not recorded, since this was last asked."""
        return 0

    def settle(self, drafted: Container[str]) -> None:
        """Does the work that was put off. The supervisor has yet to write the `drafted` paths."""

    def creating(self, entry: Entry, is_folder: bool = False) -> None:
        """A call is about to make `entry`, and will fail if it exists."""

    def created(self, entry: Entry) -> None:
        """That call has succeeded."""

    def holding(self, path: str) -> None:
        """A change to `path` may have been held."""

    def overwriting(self, entry: Entry, exists: bool = True) -> None:
        """The supervisor is about to give `entry` new content."""

    def writing(self, entry: Entry, other_names: list[str], flags: int) -> bool:
        """A file is about to be opened with `flags`. Its hard links, `other_names`, change too.

        True means that the file itself has been kept, since O_TRUNC would destroy more than can be
        copied. The broker then has to put an empty one in its place, and call `removed`.
        """
        return False

    def changing_mode(
        self, entry: Entry, is_folder: bool, other_names: list[str], attributes: bool
    ) -> None:
        """The mode of `entry` and its `other_names`, or their `attributes`, are about to change."""

    def removing(self, entry: Entry) -> None:
        """Something other than a folder is about to be removed."""

    def removing_folder(self, entry: Entry) -> None:
        """A folder is about to be removed."""

    def removed(self, succeeded: bool) -> None:
        """The call that was to remove, replace or rename something is over."""

    def linking(self, old: Entry, new: Entry) -> None:
        """`new` is about to become a hard link to `old`."""

    def moving(self, old: Entry, new: Entry, kind: int, exchange: bool) -> None:
        """`old`, of the file type `kind`, is about to be renamed to `new` or exchanged with it."""
