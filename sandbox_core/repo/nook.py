"""A folder for one private copy, which lasts no longer than its session."""

from __future__ import annotations

import fcntl
import os
import re
from contextlib import suppress

from sandbox_core.policy.patterns import join
from sandbox_core.repo import untrusted

_NAME = re.compile(r"pinfold-[0-9a-f]{12}")


class Nook:
    def __init__(self, parent: str) -> None:
        self.path = join(parent, f"pinfold-{os.urandom(6).hex()}")
        untrusted.make_folders(parent, self.path)
        self._held = untrusted.open_folder(self.path)
        fcntl.flock(self._held, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def close(self) -> None:
        _remove(self.path, self._held)


def clear_abandoned(parent: str) -> None:
    """Remove those of sessions that were killed."""
    with suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(parent)):
            with suppress(OSError):
                _remove_if_free(join(parent, name))


def _remove_if_free(path: str) -> None:
    held = untrusted.open_folder(path)
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(held)
    else:
        _remove(path, held)


def _remove(path: str, held: int) -> None:
    with suppress(OSError):
        for name in os.listdir(held):
            os.unlink(name, dir_fd=held)
        untrusted.remove_folder(path)
    os.close(held)
