"""Makes this Python pass for one on macOS. Programs run it as text, before they import pinfold.

$STAND_IN takes the place of sandbox-exec. kqueue and sysctl are modelled on their manual pages.
psutil is imported before the pose begins, so it goes on reading Linux's /proc.
"""

import asyncio, click, ctypes, fcntl, filelock, os, platformdirs.unix, psutil, questionary  # noqa
import rich.console, select, socket, sys, tempfile, types, urllib.request, uuid  # noqa

for module, names in (
    (os, "O_PATH O_TMPFILE eventfd memfd_create pidfd_open pipe2 sched_getaffinity splice"),
    (select, "epoll POLLRDHUP"),
    (socket, "AF_NETLINK MSG_CMSG_CLOEXEC SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK TCP_KEEPIDLE"),
):
    for name in names.split():
        vars(module).pop(name, None)
tempfile._O_TMPFILE_WORKS = False
sys.platform = "darwin"
sys.modules["sandbox_core.confine.linux"] = None

vars(select).update(
    KQ_FILTER_VNODE=-4, KQ_FILTER_PROC=-5, KQ_EV_ADD=1, KQ_EV_CLEAR=0x20, KQ_NOTE_EXIT=1 << 31,
    KQ_NOTE_DELETE=1, KQ_NOTE_WRITE=2, KQ_NOTE_RENAME=0x20, KQ_NOTE_REVOKE=0x40,
)  # fmt: skip
NUMBERS = {
    b"kern.maxfiles": 122880,
    b"kern.maxfilesperproc": 61440,
    b"kern.maxvnodes": 263168,
    b"kern.num_files": 5000,
}
OPEN = {}  # each watched descriptor's last state
real_close, real_fcntl = os.close, fcntl.fcntl


def state(fd):
    with os.scandir(fd) as entries:
        listing = {entry.name: entry.inode() for entry in entries}
    above = os.stat("..", dir_fd=fd).st_ino if os.fstat(fd).st_nlink else None
    return listing, (above, os.path.basename(os.readlink(f"/proc/self/fd/{fd}")))


class Queue:
    """An event names the folder and never the entry. A folder hears nothing of those above it."""

    def control(self, changes, most, timeout=None):
        for change in changes or ():
            if change.filter != select.KQ_FILTER_VNODE:
                raise OSError("only folders are modelled")
            OPEN[change.ident] = state(change.ident), change.fflags
        events = []
        for fd, (before, wanted) in list(OPEN.items()) if most else ():
            now = state(fd)
            gone = select.KQ_NOTE_RENAME if now[1][0] else select.KQ_NOTE_DELETE
            happened = select.KQ_NOTE_WRITE * (now[0] != before[0]) | gone * (now[1] != before[1])
            if happened & wanted and len(events) < most:
                OPEN[fd] = now, wanted
                events.append(kevent(fd, fflags=happened & wanted))
        return events

    def close(self):
        OPEN.clear()


def kevent(ident, filter=-1, flags=1, fflags=0):
    return types.SimpleNamespace(ident=ident, filter=filter, flags=flags, fflags=fflags)


def close(fd):
    OPEN.pop(fd, None)
    real_close(fd)


def file_control(fd, command, *argument):
    if command == fcntl.F_GETPATH:
        return os.readlink(b"/proc/self/fd/%d" % fd) + b"\0"
    return real_fcntl(fd, command, *argument)


def by_name(name, value, size, *_):
    ctypes.memmove(value, NUMBERS[name].to_bytes(4, sys.byteorder), 4)
    size._obj.value = 4
    return 0


select.kqueue, select.kevent, os.close = Queue, kevent, close
fcntl.F_GETPATH, fcntl.fcntl = 50, file_control

from sandbox_core.confine.macos import kqueue, seatbelt_sandbox  # noqa: E402

kqueue._libc = lambda: types.SimpleNamespace(sysctlbyname=by_name)
seatbelt_sandbox.SANDBOX_EXEC = os.environ["STAND_IN"]
