"""The operations that a broker asks the judge about. `verdicts` has the answers.

The broker imports this as it starts, so these are plain classes, which cost little to define.
"""

from __future__ import annotations


class Operation:
    """Something that a command is about to do at `path`, which holds no link before its last name.

    `kind` is the type of what the command sees there, as `stat.S_IFMT` gives it, or 0 for nothing.
    """

    def __init__(self, path: str, kind: int = 0) -> None:
        self.path, self.kind = path, kind

    def packed(self) -> tuple[object, ...]:
        """The form in which it is sent. Each class sets its fields in its arguments' order."""
        return type(self).__name__, *vars(self).values()


class Write(Operation):
    """Open a file for writing, whether or not it exists."""


class SetAttributes(Operation):
    """Change a file's mode, owner, times or extended attributes."""


class Making(Operation):
    """An operation that makes a new name, and fails if the name is taken."""


class Create(Making):
    """Open a new file for writing, as with O_EXCL."""


class Mkdir(Making):
    """Make a folder."""


class Mknod(Making):
    """Make a named pipe, a socket or a device."""


class Symlink(Making):
    """Make a symbolic link whose text is `target`."""

    def __init__(self, path: str, kind: int, target: str) -> None:
        super().__init__(path, kind)
        self.target = target


class HardLink(Making):
    """Give the file at `source` a second name. `source` is empty for a file that has none yet."""

    def __init__(self, path: str, kind: int, source: str, source_kind: int) -> None:
        super().__init__(path, kind)
        self.source, self.source_kind = source, source_kind


class Rename(Operation):
    """Move what is at `source` to `path`. With `swaps`, the two change places."""

    def __init__(self, path: str, kind: int, source: str, source_kind: int, swaps: bool) -> None:
        super().__init__(path, kind)
        self.source, self.source_kind, self.swaps = source, source_kind, swaps

    def moves(self) -> list[tuple[str, str, int]]:
        """The old path, the new path and the kind of each thing that it moves."""
        back = [(self.path, self.source, self.kind)] if self.swaps else []
        return [(self.source, self.path, self.source_kind), *back]


class Removal(Operation):
    """An operation that removes a name."""


class Unlink(Removal):
    """Remove a file. `program` is the name of the program that does so."""

    def __init__(self, path: str, kind: int, program: str) -> None:
        super().__init__(path, kind)
        self.program = program


class Rmdir(Removal):
    """Remove an empty folder."""


class Delivery(Operation):
    """An operation that comes with a descriptor, which holds the new content for `path`."""


class Install(Delivery):
    """Deliver the content of a file that is being renamed to `path`, after the verdict MOVE."""


class Submit(Delivery):
    """Deliver a draft that the command has finished writing, after the verdict DRAFT."""


class Enter(Operation):
    """Make a folder the current one, so that its copy has to be mounted first if it is held."""


class Vacate(Operation):
    """Clear a folder that could not be removed, if it has only folders whose removal is held."""


class Remount(Operation):
    """Mount the copy of `path` again, since the broker did not find it there."""


class Connect(Operation):
    """Connect to a socket of the host's that is not listed. The judge is only to explain it."""


class Displace(Operation):
    """Remove or replace a socket of the host's, or the lock file of `socket`. It is refused."""

    def __init__(self, path: str, kind: int, socket: str = "") -> None:
        super().__init__(path, kind)
        self.socket = socket


class BreakLock(Operation):
    """Remove, replace or write one of git's lock files that no command of this session made."""


class RemoveWorktree(Operation):
    """Begin `git worktree remove ARGUMENT` by removing `path`. It can still be refused whole."""

    def __init__(self, path: str, kind: int, argument: str) -> None:
        super().__init__(path, kind)
        self.argument = argument


def unpacked(name: str, *fields: object) -> Operation:
    """The operation that `Operation.packed` gave these fields for."""
    operation: Operation = globals()[name](*fields)
    return operation
