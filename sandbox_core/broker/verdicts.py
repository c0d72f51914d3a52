"""The judge's answers to the `operations` that a broker asks about.

The broker imports this as it starts, so it has only a plain class, which costs little to define.
"""

from __future__ import annotations

GO = "go"  # Make the call.
FAIL = "fail"  # Fail the call with `error`.
DONE = "done"  # The judge has done all that the call would have.
COPY = "copy"  # Make the call in the copy that is mounted at `root`.
DRAFT = "draft"  # Give the command a file in memory, and submit that once it is written.
MOVE = "move"  # Make a rename by installing or copying the file, and then remove the source.

CALL_VARIABLE = "PINFOLD_CALL"  # It describes a command to the broker, and never reaches that.


class Verdict:
    """One answer. `how` is one of the words above.

    With COPY, `identity` is the copy's device and inode, and `is_new` says that the command is
    making `root`, though the copy is there already. With MOVE, `is_checked` says that the
    supervisor will write the real file. `doubted` has paths to ask about from now on.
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
        self.how, self.error, self.root, self.identity = how, error, root, identity
        self.is_new, self.doubted, self.is_checked = is_new, doubted, is_checked

    def packed(self) -> tuple[object, ...]:
        """The form in which it is sent: its fields, which are set in its arguments' order."""
        return tuple(vars(self).values())
