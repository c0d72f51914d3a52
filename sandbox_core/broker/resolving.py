"""Resolves a caller's path to a pinned folder and a name in it, as the kernel would for them."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import stat

from sandbox_core.broker.caller import Caller, unprivileged
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.syscalls import AT_EMPTY_PATH, AT_FDCWD, failure

DOTS = (".", "..")  # The kernel refuses to make, remove or rename these.
_MAX_LINKS = 40
_OWN_DESCRIPTOR = re.compile(r"/(?:dev|proc/self|proc/thread-self)/fd/(0|[1-9][0-9]{0,8})")
_ROUNDABOUT = re.compile(r"/\.{0,2}(?:/|\Z)")
_OF_A_PROCESS = re.compile(r"/proc/([0-9]+)(?:/|$)")


class Entry:
    """`name` in the folder that `fd` pins, whose own path, free of links, is `folder`.

    With `is_itself`, `fd` pins the file, which a link in /proc has led to.
    """

    __slots__ = ("fd", "folder", "is_held", "is_itself", "name", "slash")

    def __init__(
        self, fd: int, folder: str, name: str, slash: str = "", is_itself: bool = False
    ) -> None:
        self.fd, self.folder, self.name = fd, folder, name
        self.slash = slash  # It is "/" if one followed the name, and otherwise empty.
        self.is_itself = is_itself
        self.is_held = False  # If so, it lies in a held copy, and not at `path`.

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    def pin(self, caller: Caller) -> int:
        """A handle on the file itself, which no later rename can change."""
        if self.is_itself:
            return self.fd
        return caller.keep(os.open(self.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self.fd))

    def status(self) -> os.stat_result | None:
        try:
            return os.fstat(self.fd) if self.is_itself else os.lstat(self.name, dir_fd=self.fd)
        except FileNotFoundError:
            return None

    def kind(self) -> int:
        """Its type, as stat.S_IFMT gives it, or 0 if there is no such name."""
        found = self.status()
        return stat.S_IFMT(found.st_mode) if found else 0

    def is_anonymous(self) -> bool:
        """Whether it is in no folder at all, as a pipe that /proc calls `pipe:[7]` is."""
        return self.is_itself and not self.folder and ":" in self.name

    def is_open_for_writing(self) -> bool:
        """Whether it is a descriptor through which the caller can write already."""
        return self.is_itself and bool(fcntl.fcntl(self.fd, fcntl.F_GETFL) & os.O_ACCMODE)


def locate(caller: Caller, start: int, text: str, pinned: bool = False) -> Entry:
    """The last name of `text`, even if it is a link.

    `start` is the caller's descriptor, unless it is `pinned`, and so the broker's own.
    """
    if not text:
        raise failure(errno.ENOENT)
    bare = text.rstrip("/") or "/."
    head, nested, name = bare.rpartition("/")
    fd = AT_FDCWD if text[0] == "/" else start if pinned else caller.folder(start)
    slash = "/" if text[-1] == "/" else ""
    if nested:
        try:
            fd = caller.keep(syscalls.open_folder(head or "/", fd))
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
            fd = _through_links(caller, fd, head)
        else:
            if text[0] == "/" and not _ROUNDABOUT.search(head):  # Then the text is its path.
                return Entry(fd, head, name, slash)
    return Entry(fd, _path_of(caller, fd), name, slash)


def locate_target(caller: Caller, start: int, text: str, pinned: bool = False) -> Entry:
    """As `locate`, but it follows links to their end, which need not exist."""
    if own := _OWN_DESCRIPTOR.fullmatch(text):
        try:
            return entry_of(caller, caller.descriptor(int(own[1])))
        except OSError as error:
            raise failure(errno.ENOENT) if error.errno == errno.EBADF else error from None
    return followed(caller, locate(caller, start, text, pinned))


def locate_existing(caller: Caller, start: int, text: str, flags: int, follows: bool) -> Entry:
    """The file that a call with AT_* `flags` acts on, such as chmod's or the source of a link."""
    if not text and flags & AT_EMPTY_PATH:
        fd = caller.folder(start) if start == AT_FDCWD else caller.descriptor(start)
        return entry_of(caller, fd)
    if follows or text.endswith(("/", "/.", "/..")) or text in DOTS:
        return locate_target(caller, start, text)
    return locate(caller, start, text)


def followed(caller: Caller, entry: Entry) -> Entry:
    if entry.name in DOTS:
        return entry_of(caller, entry.pin(caller))
    kind = entry.kind()
    if kind == stat.S_IFLNK:
        slash, target = entry.slash, link_target(caller, entry)
        entry = (
            locate_target(caller, entry.fd, target, pinned=True)
            if isinstance(target, str)
            else target
        )
        entry.slash, kind = entry.slash or slash, entry.kind()
    if entry.slash and kind not in (0, stat.S_IFDIR):
        raise failure(errno.ENOTDIR)
    return entry


def entry_in(caller: Caller, folder: int, name: str) -> Entry:
    return Entry(folder, _path_of(caller, folder), name)


def entry_of(caller: Caller, fd: int) -> Entry:
    """The file that `fd` itself has open."""
    folder, _, name = _path_of(caller, fd).rpartition("/")
    return Entry(fd, folder, name, is_itself=True)


def is_of_a_process(caller: Caller, entry: Entry) -> bool:
    """Whether it lies in /proc/PID, where it has to be used `unprivileged`."""
    process = _OF_A_PROCESS.match(entry.folder)
    if process and (process[1] == "1" or caller.is_the_broker(entry.fd, process[1])):
        raise failure(errno.EACCES)
    return bool(process)


def link_target(caller: Caller, link: Entry) -> str | Entry:
    """What the link says to the caller, or the file that it leads to if it is one in /proc/PID."""
    caller.links += 1
    if caller.links > _MAX_LINKS:
        raise failure(errno.ELOOP)
    if link.folder == "/proc" and link.name in ("self", "thread-self"):
        target = caller.in_proc(link.fd, thread=link.name != "self")
    elif is_of_a_process(caller, link):
        # The broker owns the commands' user namespace, so it could look into an undumpable one.
        if os.lstat(link.name, dir_fd=link.fd).st_uid != os.geteuid():
            raise failure(errno.EACCES)
        with unprivileged():
            return entry_of(caller, caller.keep(os.open(link.name, os.O_PATH, dir_fd=link.fd)))
    else:
        target = os.readlink(link.name, dir_fd=link.fd)
        if os.fstat(link.fd).st_mode & stat.S_ISVTX:
            _heed_protected_symlinks(link)
    return target


def _heed_protected_symlinks(link: Entry) -> None:
    """The kernel may refuse to follow a link that another user has left in a shared folder."""
    try:
        os.stat(link.name, dir_fd=link.fd)
    except OSError as error:
        if error.errno == errno.EACCES:
            raise


def _through_links(caller: Caller, start: int, text: str) -> int:
    """Opens a folder by way of links. The kernel would take /proc/self to mean the broker."""
    entry = locate_target(caller, start, text.rstrip("/"), pinned=True)
    if not stat.S_ISDIR(os.fstat(fd := entry.pin(caller)).st_mode):
        raise failure(errno.ENOTDIR)
    return fd


def _path_of(caller: Caller, fd: int) -> str:
    """The path of `fd`, however long. It has no closing slash, so the root's is empty."""
    below: list[str] = []
    while True:
        try:
            path = os.readlink(str(fd), dir_fd=caller.own_fds).rstrip("/")
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG or not stat.S_ISDIR(os.fstat(fd).st_mode):
                raise
            inner, above = os.fstat(fd), os.open("..", os.O_RDONLY, dir_fd=fd)
            if below:  # One descriptor serves for the whole climb, which may be thousands long.
                os.dup2(above, fd, inheritable=False)
                os.close(above)
            else:
                fd = caller.keep(above)
            below.insert(0, _name_in(fd, inner))
        else:
            return "/".join((path, *below)) if below else path


def _name_in(folder: int, wanted: os.stat_result) -> str:
    for name in os.listdir(folder):
        if os.path.samestat(os.lstat(name, dir_fd=folder), wanted):
            return name
    raise failure(errno.ENOENT)
