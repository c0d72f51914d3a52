"""Shows a folder of the user's beneath one of the project's own, at the latter's path.

Each overlay is mounted once, in the keeper's copy of the host's mounts. The views that are built
afterwards inherit it, and so share its locks and its cache of names.
"""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress

from sandbox_core.confine.linux.view import View, opened, unmount
from sandbox_core.host.linux import syscalls

_FSOPEN, _FSCONFIG, _FSMOUNT, _FSPICK = 430, 431, 432, 433  # Every processor has these numbers.
_SET_FLAG, _SET_STRING, _CREATE, _RECONFIGURE = 0, 1, 6, 7
_CLOEXEC, _PICK_EMPTY_PATH = 1, 8
# Without `volatile`, a session's end would wait until the whole disk was synced.
_FLAGS = (b"userxattr", b"volatile")


class Overlays:
    """The keeper's overlays. `host` is the mount namespace that views are copied from."""

    def __init__(self, host: int) -> None:
        self._host = host
        self._mounts: dict[str, tuple[int, int]] = {}  # Each mount, and a handle to configure it.

    def add(self, path: str, lowers: list[str], upper: str, work: str) -> None:
        """Mount one. No link is followed: commands can write `path`, `upper` and above."""
        syscalls.setns(self._host)
        with ExitStack() as handles:
            context = _call(_FSOPEN, b"overlay", _CLOEXEC)
            handles.callback(os.close, context)
            for key, names in {
                b"lowerdir": lowers,
                b"workdir": [work],
                b"upperdir": [upper],
            }.items():
                pins = (b"/proc/self/fd/%d" % handles.enter_context(opened(n)) for n in names)
                _call(_FSCONFIG, context, _SET_STRING, key, b":".join(pins), 0)
            for flag in _FLAGS:
                _call(_FSCONFIG, context, _SET_FLAG, flag, 0, 0)
            _call(_FSCONFIG, context, _CREATE, 0, 0, 0)
            flags = syscalls.MOUNT_ATTR_NOSUID | syscalls.MOUNT_ATTR_NODEV
            mount = _call(_FSMOUNT, context, _CLOEXEC, flags)
            handles.callback(os.close, mount)
            picked = _call(_FSPICK, mount, b"", _CLOEXEC | _PICK_EMPTY_PATH)
            handles.callback(os.close, picked)
            syscalls.move_mount(mount, handles.enter_context(opened(path)))
            self._mounts[path] = os.dup(mount), os.dup(picked)

    def remove(self, path: str, views: list[View]) -> None:
        """Unmount one, from running jobs' views too, since the reason may be a new denial."""
        for view in views:
            view.remove_layer(path)
        mount, picked = self._mounts.pop(path)
        os.close(picked)
        syscalls.setns(self._host)
        unmount(mount)

    def refresh(self) -> None:
        """Forget which names exist, as the kernel does on any remount.

        overlayfs would otherwise miss what the user, or another session, has added since it looked.
        """
        for _, picked in self._mounts.values():
            with suppress(OSError):  # It then shows what it showed before.
                _call(_FSCONFIG, picked, _RECONFIGURE, 0, 0, 0)


def _call(number: int, *arguments: int | bytes) -> int:
    return syscalls.call("syscall", number, *arguments)
