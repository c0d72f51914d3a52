"""libfuse's low-level calls, with mfusepy's structures, whose layout differs between versions.

mfusepy itself wraps the high-level calls, which know a file only by its path. There an open file
that is removed either fails fstat or stays on the disk under another name, and one that the user
replaces shares its cached pages with its successor.
"""

from __future__ import annotations

import ctypes
import errno
import os
import traceback
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_uint, c_uint64, c_void_p
from functools import partial
from typing import Any, TypeAlias

os.environ["FUSE_LIBRARY_NAME"] = "fuse3"  # mfusepy would prefer libfuse 2.
import mfusepy  # type: ignore[import-untyped]

Request = int  # This is a pointer, which only libfuse follows.
FileInfo = Any  # This is a pointer to `struct fuse_file_info`, which may be null.
Stat: TypeAlias = mfusepy.c_stat
Statvfs: TypeAlias = mfusepy.c_statvfs
Flock: TypeAlias = mfusepy.c_flock_t


class EntryReply(ctypes.Structure):
    _fields_ = (
        ("ino", c_uint64),
        ("generation", c_uint64),
        ("attr", Stat),
        ("attr_timeout", c_double),
        ("entry_timeout", c_double),
    )


_NODE, _NAME, _SIZE, _OFFSET = c_uint64, c_char_p, ctypes.c_size_t, c_int64
_INFO, _LOCK = POINTER(mfusepy.fuse_file_info), POINTER(Flock)
# `struct fuse_lowlevel_ops` in its order, with the arguments that follow the request and the node.
# libfuse answers ENOSYS for those that have None.
_OPERATIONS: dict[str, tuple[Any, ...] | None] = {
    "init": None, "destroy": None, "lookup": (_NAME,), "forget": (c_uint64,), "getattr": (_INFO,),
    "setattr": (POINTER(Stat), c_int, _INFO), "readlink": (), "mknod": (_NAME, c_uint, c_uint64),
    "mkdir": (_NAME, c_uint), "unlink": (_NAME,), "rmdir": (_NAME,), "symlink": (_NODE, _NAME),
    "rename": (_NAME, _NODE, _NAME, c_uint), "link": (_NODE, _NAME), "open": (_INFO,),
    "read": (_SIZE, _OFFSET, _INFO), "write": (c_void_p, _SIZE, _OFFSET, _INFO), "flush": (_INFO,),
    "release": (_INFO,), "fsync": (c_int, _INFO), "opendir": (_INFO,),
    "readdir": (_SIZE, _OFFSET, _INFO), "releasedir": (_INFO,), "fsyncdir": (c_int, _INFO),
    "statfs": (), "setxattr": None, "getxattr": None, "listxattr": None, "removexattr": None,
    "access": (c_int,), "create": (_NAME, c_uint, _INFO), "getlk": (_INFO, _LOCK),
    "setlk": (_INFO, _LOCK, c_int), "bmap": None, "ioctl": None, "poll": None, "write_buf": None,
    "retrieve_reply": None, "forget_multi": None, "flock": (_INFO, c_int),
    "fallocate": (c_int, _OFFSET, _OFFSET, _INFO),
}  # fmt: skip
_library = ctypes.CDLL(mfusepy._libfuse_path)


def _function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.CFUNCTYPE(result, *arguments)((f"fuse_{name}", _library))


def _reply(name: str, *arguments: Any) -> Callable[..., int]:
    """Each frees its request. It returns other than 0 if the caller no longer waits."""
    return _function(f"reply_{name}", c_int, c_void_p, *arguments)


reply_error, reply_none = _reply("err", c_int), _reply("none")
reply_entry, reply_create = (
    _reply("entry", POINTER(EntryReply)),
    _reply("create", POINTER(EntryReply), _INFO),
)
reply_attr, reply_open = _reply("attr", POINTER(Stat), c_double), _reply("open", _INFO)
reply_bytes, reply_write = _reply("buf", c_char_p, _SIZE), _reply("write", _SIZE)
reply_readlink, reply_lock = _reply("readlink", _NAME), _reply("lock", _LOCK)
reply_statfs = _reply("statfs", POINTER(Statvfs))
is_interrupted = _function("req_interrupted", c_int, c_void_p)
caller_ids = _function("req_ctx", POINTER(c_uint), c_void_p)  # It starts with the uid and the gid.
add_entry = _function(
    "add_direntry", _SIZE, c_void_p, c_void_p, _SIZE, _NAME, POINTER(Stat), _OFFSET
)
_invalidate = _function("lowlevel_notify_inval_inode", c_int, c_void_p, _NODE, _OFFSET, _OFFSET)


class _Arguments(ctypes.Structure):
    _fields_ = (("argc", c_int), ("argv", POINTER(c_char_p)), ("allocated", c_int))


class Connection:
    """The kernel's end of one mount."""

    def serve(self, fd: int, server: object) -> None:
        """Call the method of `server` that bears each request's name, until the mount has gone."""
        callbacks = [
            None if rest is None else _callback(name, rest, getattr(server, name))
            for name, rest in _OPERATIONS.items()
        ]
        table = (c_void_p * len(callbacks))(*(c and ctypes.cast(c, c_void_p) for c in callbacks))
        arguments = _Arguments(1, (c_char_p * 2)(b"pinfold"), 0)
        new = _function("session_new", c_void_p, c_void_p, c_void_p, _SIZE, c_void_p)
        self._session = new(byref(arguments), table, ctypes.sizeof(table), None)
        # libfuse takes this name to mean a descriptor that has been mounted already.
        mount = _function("session_mount", c_int, c_void_p, _NAME)
        if not self._session or mount(self._session, b"/dev/fd/%d" % fd):
            raise SystemExit(f"pinfold: libfuse cannot serve descriptor {fd}.")
        _function("session_loop", c_int, c_void_p)(self._session)

    def expire_attributes(self, node: int) -> None:
        """This leaves the node's pages alone, so it never waits for a request of this server's."""
        _invalidate(self._session, node, -1, 0)

    def expire_content(self, nodes: list[int]) -> None:
        """This may wait for a request of this server's, so it needs a thread of its own."""
        for node in nodes:
            _invalidate(self._session, node, 0, 0)


def answer(method: Callable[..., int | None], request: Request, *arguments: Any) -> None:
    """A method replies itself and returns a number, or returns None for plain success."""
    try:
        if method(request, *arguments) is None:
            reply_error(request, 0)
    except OSError as error:
        reply_error(request, error.errno or errno.EIO)
    except Exception:  # Without a reply, the caller would wait for ever.
        traceback.print_exc()
        reply_error(request, errno.EIO)


def _callback(name: str, rest: tuple[Any, ...], method: Callable[..., int | None]) -> Any:
    first = _NAME if name == "symlink" else _NODE
    return ctypes.CFUNCTYPE(None, c_void_p, first, *rest)(partial(answer, method))
