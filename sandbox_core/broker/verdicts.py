"""What a broker asks about a command's write, and the answers that it can get.

The broker imports this as it starts, so it is plain classes.
"""

from __future__ import annotations

import os

GO = "go"  # make the call
FAIL = "fail"  # with `error`
DONE = "done"  # the judge has done all that the call would have
COPY = "copy"  # make it in the copy that is mounted at `root`, and is the file `identity`
DRAFT = "draft"  # give the command a file in memory, and `submit` that once it is written
MOVE = "move"  # make a rename by `install` or by copying, and then remove the source

CALL_VARIABLE = "PINFOLD_CALL"  # describes a command to the broker, and never reaches the command


class Question:
    """`path` holds no link before its last name. `kind` is what the command sees there, or 0.

    write, create      open for writing; `create` fails if the name is taken
    mkdir, mknod, chmod, rmdir
    unlink             `other` is the name of the program
    symlink            `other` is the target
    link, rename,      `other` is the source, and `other_kind` its kind. A file that has
    exchange           no name yet has an empty one
    install, submit    a descriptor comes with it, which holds the content for `path`: that of a
                       file that is being renamed, or of a draft
    enter              a process is about to make it its folder
    vacate             it could not be removed, since it is not empty
    displace           it is a socket of the host's, or the lock of `other`, and is to be refused
    connect            it is a socket of the host's that is not listed, and is to be refused
    dismantle          `git worktree remove`, given `other`, is about to begin with it
    remount            the copy is not mounted there
    """

    def __init__(
        self, action: str, path: str, kind: int = 0, other: str = "", other_kind: int = 0
    ) -> None:
        self.action, self.path, self.kind = action, path, kind
        self.other, self.other_kind = other, other_kind

    def packed(self) -> tuple[str, bytes, int, bytes, int]:
        """With bytes for paths, since the two processes may differ in locale."""
        path, other = os.fsencode(self.path), os.fsencode(self.other)
        return self.action, path, self.kind, other, self.other_kind

    @classmethod
    def unpacked(
        cls, action: str, path: bytes, kind: int, other: bytes, other_kind: int
    ) -> Question:
        return cls(action, os.fsdecode(path), kind, os.fsdecode(other), other_kind)


class Verdict:
    """`is_new` says that the command is making `root`, though the copy is there already.

    `doubted` are paths that the broker must ask about from now on. `is_checked` says of a MOVE
    that the supervisor will write the real file.
    """

    def __init__(
        self,
        how: str,
        error: int = 0,
        root: str = "",
        identity: tuple[int, int] = (0, 0),
        is_new: bool = False,
        doubted: tuple[str, ...] = (),
        is_checked: bool = False,
    ) -> None:
        self.how, self.error, self.doubted = how, error, doubted
        self.root, self.identity, self.is_new = root, identity, is_new
        self.is_checked = is_checked

    def packed(self) -> tuple[str, int, str, tuple[int, int], bool, tuple[str, ...], bool]:
        of_the_copy = self.root, self.identity, self.is_new
        return self.how, self.error, *of_the_copy, self.doubted, self.is_checked
