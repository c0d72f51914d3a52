"""The copy of a masked dotenv file, which holds stand-ins and never a real key."""

from __future__ import annotations

import errno
from pathlib import Path

from sandbox_core.credentials.masking import Unmaskable
from sandbox_core.policy.files import FileRules
from sandbox_core.writes.held import versions
from sandbox_core.writes.held.copy import MASKED, HeldCopy, SetAside
from sandbox_core.writes.held.versions import FILE, PathItem, Versions


class MaskedCopy(HeldCopy):
    """A copy that takes the file's masked version for the real one, until a change is applied.

    Beside the copy it keeps that version, and the digest of the real file that it was made from.
    So `pinfold accept` needs no session, and whatever it shows has stand-ins on both sides.
    """

    def __init__(self, folder: Path, root: str) -> None:
        super().__init__(folder, root, MASKED)
        self._shown, self._digest = str(folder / "shown"), folder / "digest"

    def start_from(self, shown: bytes) -> None:
        """Take `shown` as what commands see of the real file. Raises OSError."""
        real = self._actual()
        _restored(shown, shown, real.data)  # What could not be accepted is not held either.
        self._note(real, shown)

    def sync(self, set_aside: SetAside, files: FileRules | None = None) -> bool:
        """False once the user has changed the file, since only a session can mask it again."""
        if self._is_current():
            return super().sync(set_aside, files)
        self.tree = self._scan_own()
        if self.changed() and (item := self.item("")):
            set_aside(self.root, item)
        return False

    def real_item(self, below: str) -> PathItem | None:
        return versions.read(self._shown)

    def apply(self, below: str, item: PathItem | None) -> None:
        if not self._is_current():
            raise OSError(errno.EBUSY, "a conflict: you have changed it since")
        if item is None:
            versions.put(self.root, None)
        else:
            shown, real = Path(self._shown).read_bytes(), self._actual()
            real = real._replace(data=_restored(item.data, shown, real.data), modified=0)
            # A rename would drop the mounts that keep the real file from the jobs that run.
            versions.put(self.root, real, in_place=True)
            self._note(real, item.data, item.kind)
        self._record(below, item)

    def _scan_real(self) -> Versions:
        item = self.real_item("")
        return {"": item.version} if item else {}

    def _is_current(self) -> bool:
        real = versions.read(self.root)
        return real is not None and real.version.digest == self._digest.read_text()

    def _actual(self) -> PathItem:
        if (real := versions.read(self.root)) is None:
            raise FileNotFoundError(errno.ENOENT, "the masked file has just been removed")
        return real

    def _note(self, real: PathItem, shown: bytes, kind: str = FILE) -> None:
        versions.put(self._shown, PathItem(kind, shown, 0o600 if kind == FILE else 0o700))
        self._digest.write_text(real.version.digest)


def _restored(edited: bytes, shown: bytes, real: bytes) -> bytes:
    from sandbox_core.credentials.envfiles.restoring import restored

    try:
        return restored(edited, shown, real)
    except Unmaskable as cause:
        reason = f"the real values could not be kept, since {cause}. The user has to edit the file"
        raise OSError(errno.EPERM, reason) from None
