"""Takes away what a command left under a protected name, and destroys nothing."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# O_PATH needs no permission on the folder itself, but macOS lacks it.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_folder(path: str) -> Iterator[int]:
    """Follows no link: the sandbox may have swapped one in for any folder on the way."""
    fd = os.open("/", _FOLDER)
    try:
        for name in filter(None, path.split("/")):
            fd, above = os.open(name, _FOLDER, dir_fd=fd), fd
            os.close(above)
        yield fd
    finally:
        os.close(fd)


def quarantine(path: str, store: Path) -> str:
    """Move `path` into `store`, or failing that to a harmless name beside it. Returns where."""
    folder, name = os.path.split(path)
    label = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    with open_folder(folder) as fd:
        mode = stat.S_IMODE(os.fstat(fd).st_mode)
        if locked := mode & stat.S_IRWXU != stat.S_IRWXU:  # its maker may try to keep it there
            _chmod(fd, mode | stat.S_IRWXU)
        try:
            store.mkdir(mode=0o700, exist_ok=True)
            os.rename(name, moved := f"{store}/{label}-{name[:50]}", src_dir_fd=fd)
        except FileNotFoundError:
            raise
        except OSError:  # such as another file system: a copy could be led astray
            os.rename(name, f"quarantined-{label}", src_dir_fd=fd, dst_dir_fd=fd)
            moved = f"{folder}/quarantined-{label}"
        finally:
            if locked:
                _chmod(fd, mode)
    return moved


def _chmod(fd: int, mode: int) -> None:
    os.chmod(f"/proc/self/fd/{fd}" if hasattr(os, "O_PATH") else fd, mode)
