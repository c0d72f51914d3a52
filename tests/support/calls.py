"""A script that makes sequences of file calls, each in a fresh folder, and prints the results.

It reads one JSON list of calls a line. The same script runs inside the sandbox and outside.
"""

import ctypes
import errno
import fcntl
import json
import os
import resource
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile

libc = ctypes.CDLL(None, use_errno=True)
FILES = resource.getrlimit(resource.RLIMIT_NOFILE)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


class Calls:
    """A name that begins with `@` is relative to a descriptor, and one with `/` is absolute."""

    def __init__(self, top):
        self.top, self.fds = top, [os.open(top, os.O_RDONLY)]
        self.folder = self.fds[0]

    def at(self, name):
        if name.startswith("@"):
            return name[1:], self.folder
        if name.startswith("#"):
            return f"/proc/self/fd/{self.fds[-1]}{name[1:]}", None
        return (self.top + name if name.startswith("/") else name), None

    def open(self, name, flags, mode, resolve=None):
        """Through the C library, since Python would repeat a call that a signal has failed."""
        path, folder = self.at(name)
        how = sum({getattr(os, f"O_{flag}") for flag in flags}) | os.O_NONBLOCK
        where = (-100 if folder is None else folder, path.encode())
        if resolve is None:
            fd = checked(libc.openat(*where, how, mode))
        else:
            mode = mode if {"CREAT", "TMPFILE"} & {*flags} else 0
            packed = struct.pack("QQQ", how, mode, resolve)
            fd = checked(libc.syscall(437, *where, packed, ctypes.c_size_t(len(packed))))
        self.fds.append(fd)
        if how & os.O_ACCMODE and stat.S_ISREG(os.fstat(fd).st_mode):
            os.write(fd, b"text")
        return fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW, os.fstat(fd).st_mode

    def one(self, call, name, *arguments):
        path, folder = self.at(name)
        getattr(os, call)(path, *arguments, dir_fd=folder)

    def symlink(self, target, name):
        path, folder = self.at(name)
        os.symlink(self.at(target)[0], path, dir_fd=folder)

    def two(self, call, old, new, flags):
        both = (self.at(old), self.at(new))
        (a, at_a), (b, at_b) = ((path.encode(), -100 if fd is None else fd) for path, fd in both)
        checked(getattr(libc, call)(at_a, a, at_b, b, flags))

    def truncate(self, name, length):
        os.truncate(self.at(name)[0], length)

    def fchmod(self, mode):
        os.fchmod(self.fds[-1], mode)

    def chown(self, name, owner, group, follows):
        path, folder = self.at(name)
        ids = (
            {"own": own, "none": -1}[each]
            for each, own in ((owner, os.getuid()), (group, os.getgid()))
        )
        os.chown(path, *ids, dir_fd=folder, follow_symlinks=follows)

    def xattr(self, call, name, follows, *arguments):
        values = (each.encode() if isinstance(each, str) else each for each in arguments)
        getattr(os, call)(self.at(name)[0], *values, follow_symlinks=follows)

    def limit(self, free):
        """Leave this many descriptors free."""
        resource.setrlimit(resource.RLIMIT_NOFILE, FILES)
        os.close(lowest := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest + free, FILES[1]))

    def chdir(self, name):
        os.chdir(self.at(name)[0])

    def pin(self, name):
        self.fds.append(os.open(self.at(name)[0], os.O_RDONLY | os.O_NONBLOCK))
        self.folder = self.fds[-1]

    def umask(self, mask):
        os.umask(mask)

    def bind(self, name):
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(self.at(name)[0])


def tree(folder):
    found = {}
    for name in sorted(os.listdir(folder)):
        status = os.lstat(path := f"{folder}/{name}")
        facts = [status.st_mode, status.st_nlink]
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.path.basename(os.readlink(path)).strip("0123456789"))
        elif stat.S_ISDIR(status.st_mode):
            os.chmod(path, 0o700)
            facts.append(tree(path))
        elif stat.S_ISREG(status.st_mode):
            os.chmod(path, status.st_mode | 0o400)
            facts += [
                status.st_size,
                {key: len(os.getxattr(path, key)) for key in os.listxattr(path)},
            ]
            os.chmod(path, status.st_mode)
        found[name] = facts
    return found


def run(sequence, base):
    """Deep enough that no `..` leads out."""
    outer = tempfile.mkdtemp(dir=base)
    os.umask(0o022)
    os.makedirs(top := outer + "/u" * 4)
    os.chdir(top)
    calls, results = Calls(top), []
    # The timer's handler lacks SA_RESTART, and none of these calls is one that it may fail.
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0007, 0.0007)
    for name, *arguments in sequence:
        try:
            results.append(getattr(calls, name)(*arguments))
        except OSError as error:
            # Kernels differ on which of these two faults they find first.
            is_either = error.errno == errno.EMFILE and arguments[:1] == [""]
            results.append("ENOENT" if is_either else errno.errorcode.get(error.errno))
    signal.setitimer(signal.ITIMER_REAL, 0)
    resource.setrlimit(resource.RLIMIT_NOFILE, FILES)
    os.chdir(base)
    for fd in calls.fds:
        os.close(fd)
    results.append(tree(outer))
    subprocess.run(["rm", "-rf", outer], check=True)
    return results


if __name__ == "__main__":
    base = os.getcwd()
    for line in sys.stdin:
        print(json.dumps(run(json.loads(line), base)), flush=True)
