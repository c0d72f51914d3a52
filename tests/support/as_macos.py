"""Makes this Python pass for one on macOS. Programs run it as text, before they import pinfold.

$STAND_IN takes the place of sandbox-exec. kqueue, sysctl, FSEvents and clonefile are modelled on
their manual pages. The last makes a copy, and only if $CLONES is set.
psutil is imported before the pose begins, so it goes on reading Linux's /proc.
"""

import asyncio, click, contextlib, ctypes, fcntl, filelock, os, platformdirs.unix, psutil  # noqa
import questionary  # noqa
import platform, rich.console, select, socket, sys, tempfile, threading, types, urllib.request, uuid  # noqa

for module, names in (
    (os, "O_PATH O_TMPFILE eventfd memfd_create pidfd_open pipe2 sched_getaffinity splice"),
    (os, "getxattr listxattr removexattr setxattr sendfile O_NOATIME"),
    (select, "epoll POLLRDHUP"),
    (socket, "AF_NETLINK MSG_CMSG_CLOEXEC SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK TCP_KEEPIDLE"),
):
    for name in names.split():
        vars(module).pop(name, None)
tempfile._O_TMPFILE_WORKS = False
sys.platform = "darwin"
platform.machine = lambda: "arm64"  # An Intel Mac needs an older cryptography.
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


def clone_file(source, folder, name, _):
    if not os.environ.get("CLONES"):
        return -1
    flags, at = os.O_WRONLY | os.O_CREAT | os.O_EXCL, None if folder == -2 else folder
    with open(os.open(name, flags, 0o644, dir_fd=at), "wb") as file:
        file.write(os.pread(source, os.fstat(source).st_size, 0))
    return 0


class Stream:
    """What watchdog's C module offers of FSEvents. Events come late, and from another thread.

    While a file named `overflow` is in the watched folder, they are dropped, and it says so.
    """

    def __init__(self, paths, latency):
        (self.root,), self.latency, self.stopped = paths, latency, threading.Event()
        self.stop = self.stopped.set

    def look(self):
        found = {}
        for above, folders, files in os.walk(self.root):
            for path in (f"{above}/{name}" for name in (*folders, *files)):
                with contextlib.suppress(OSError):
                    now = os.lstat(path)
                    found[path] = now.st_ino, now.st_mode, os.path.isdir(path) or now.st_ctime_ns
        return found

    def run(self, callback, started):
        before = self.look()
        started()
        while not self.stopped.wait(self.latency):
            if (first := self.look()) != before:
                now = self.look()  # Whatever came before the first look's changes is in this one.
                paths = [p for p in {*before, *now} if before.get(p) != now.get(p)]
                late = [p for p in paths if p.endswith(".lock") and p in now and p not in first]
                paths, before = [p for p in paths if p not in late], now
                for path in late:
                    del before[path]
                if is_dropped := f"{self.root}/overflow" in now:
                    paths = [self.root, *(p for p in paths if p.endswith("draft.lock"))]
                callback(paths, *[[int(is_dropped)] * len(paths)] * 3)


def native_event(path, inode, flags, number):
    never = dict.fromkeys(("is_mount", "is_unmount", "is_root_changed"), False)
    return types.SimpleNamespace(path=path, must_scan_subdirs=bool(flags & 1), **never)


def add_watch(emitter, watch, callback, paths):
    emitter.model = Stream(paths, 0.01), callback


# watchdog 7 uses the first two, and watchdog 6 the last five.
sys.modules["_watchdog_fsevents"] = types.SimpleNamespace(
    Stream=Stream,
    NativeEvent=native_event,
    add_watch=add_watch,
    read_events=lambda emitter: emitter.model[0].run(emitter.model[1], lambda: None),
    remove_watch=lambda watch: None,
    stop=lambda emitter: emitter.model[0].stop(),
)
select.kqueue, select.kevent, os.close = Queue, kevent, close
fcntl.F_GETPATH, fcntl.fcntl = 50, file_control

from sandbox_core.confine.macos import kqueue, loopback, seatbelt_sandbox  # noqa: E402
from sandbox_core.host import clonefile  # noqa: E402

clonefile._libc = lambda: types.SimpleNamespace(fclonefileat=clone_file)
kqueue._libc = lambda: types.SimpleNamespace(sysctlbyname=by_name)
loopback.LISTERS = (("/bin/echo", "tcp4 0 0 *.22 *.* LISTEN"),)
seatbelt_sandbox.SANDBOX_EXEC = os.environ["STAND_IN"]
